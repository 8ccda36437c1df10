"""The code that only a GPU reaches, against stand-ins for the driver and for the `tensorrt` package."""

import os
import shutil
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest

from modelmake.core.inputs import machine
from tests.projects import REPOSITORY, search
from tests.stages.onnx.small_models import floats, parse

pytest.importorskip("tensorrt_rtx_bindings", reason='needs the extra "tensorrt"')
pytestmark = [
    pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler"),
    pytest.mark.skipif(bool(machine.describe("gpu", os.environ)), reason="is for a machine without a GPU"),
]

SIMULATION = Path(__file__).with_name("simulation")
TEXT = """g (float[batch,4] x) => (float[batch,4] y, int64[4,batch] signs) {
    y = MatMul(x, w)
    s = Sign(x)
    t = Transpose(s)
    signs = Cast<to=7>(t)
}"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    argv = ["cc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", SIMULATION / "driver.c"]
    subprocess.run(argv, check=True)
    return {"LD_LIBRARY_PATH": str(folder)}


def python(project, code, **variables):
    argv = [sys.executable, "-c", textwrap.dedent(code)]
    subprocess.run(argv, cwd=project.root, env=project.environment(**variables), check=True)


def test_an_engine_is_verified_once_there_is_a_gpu(project, driver):
    project.write("net.onnx", parse(TEXT, w=floats(4, 4)).SerializeToString())
    project.rules('engine("trt", "net.onnx", backend="tensorrt", ranges={"batch": (1, 6)})')
    project.build()
    assert project.manifest("trt")["builder"].startswith("TensorRT-RTX")

    installed = {"PYTHONPATH": search(SIMULATION), **driver}
    assert "package" in project.compile_json(**installed).reason("trt", "engine")
    assert project.manifest("trt")["builder"] == "TensorRT 10.0.simulated"
    assert project.manifest("trt")["verification"]["status"] == "not run"

    gpu = installed | {"SIMULATED_SM": "89"}
    report = project.compile_json("--require-verified", **gpu)
    assert report.reason("trt", "engine") == "this machine's gpu: none → sm_89 Simulated, CUDA 13.0"
    manifest = project.manifest("trt")
    assert manifest["architectures"] == ["sm_89"]
    assert {1, 6} <= set(manifest["verification"]["sizes"]["batch"]) <= set(range(1, 7))
    assert project.compile_json(**gpu).statuses == {"trt": "fresh"}
    code = """
        import ctypes, modelmake, numpy as np, pytest
        from concurrent.futures import ThreadPoolExecutor
        model, x = modelmake.load("trt"), np.float32([[1, -2, 3, -4], [-5, 6, -7, -8]])
        assert model(x)[1].tolist() == [[1, -1], [-1, 1], [1, -1], [-1, -1]]
        assert ctypes.CDLL("libcuda.so.1").live_allocations() == 0
        batches = [np.full((1 + n % 6, 4), n % 3 - 1, np.float32) for n in range(300)]
        with ThreadPoolExecutor(4) as threads:
            signs = [results[1].T.tolist() for results in threads.map(model, batches)]
        assert signs == [batch.tolist() for batch in batches]
        with pytest.raises(ValueError, match="from 1 to 6"):
            model(np.zeros((7, 4), np.float32))
    """
    python(project, code, **gpu)

    wrong = project.compile("build", status=1, **installed, SIMULATED_SM="120", SIMULATED_FAULT="1")
    assert 'output "y" differs from the source' in wrong.stderr
    assert project.manifest("trt") == manifest


@pytest.mark.skipif(bool(find_spec("tensorrt")), reason="is about TensorRT-RTX")
def test_a_driver_that_tensorrt_cannot_use_is_no_fault_of_the_engine(project, driver):
    """The real TensorRT-RTX takes the stand-in for a driver that is too old."""
    project.write("net.onnx", parse(TEXT, w=floats(4, 4)).SerializeToString())
    project.rules('engine("trt", "net.onnx", backend="tensorrt", ranges={"batch": 2}, architectures="sm_86")')
    project.build()
    assert project.compile_json(**driver, SIMULATED_SM="86").ran() == ["trt:verify"]
    verification = project.manifest("trt")["verification"]
    assert verification["status"] == "not run"
    assert "CUDA driver" in verification["reason"]
    assert project.compile_json(**driver, SIMULATED_SM="86").ran() == ["trt:verify"]


@pytest.mark.parametrize("function", ["cuInit", "cuDevicePrimaryCtxRetain"])
def test_a_driver_error_is_not_cached_or_shared_but_having_no_gpu_is(project, driver, tmp_path, function):
    """The probe of the GPU meets the first error, and only the check meets the second."""
    project.write("net.onnx", parse(TEXT, w=floats(4, 4)).SerializeToString())
    project.rules('engine("trt", "net.onnx", backend="tensorrt", ranges={"batch": (1, 6)})')
    machine = {"PYTHONPATH": search(SIMULATION), "MODELMAKE_REMOTE": str(tmp_path / "remote"), **driver}
    assert project.compile_json(**machine).targets["trt"]["verification"]["status"] == "not run"
    assert project.compile_json(**machine).ran() == []

    machine |= {"SIMULATED_SM": "89", "SIMULATED_ERRORS": str(tmp_path)}
    (tmp_path / function).touch()
    assert "the next build will try verify again" in project.compile("build", **machine).stderr
    verification = project.manifest("trt")["verification"]
    assert verification["status"] == "not run" and "error 999" in verification["reason"]
    for checkout in (project, project.clone(share_store=True), project.clone(share_store=False)):
        assert checkout.compile_json(**machine).ran() == ["trt:verify"]
    assert "not run" in project.compile("show", "trt", **machine).stdout

    (tmp_path / function).unlink()
    project.compile("build", "--require-verified", **machine)
    assert project.compile_json(**machine).statuses == {"trt": "fresh"}


def test_the_demo_plugin_computes_what_its_pattern_replaces(project, driver):
    code = f"""
        import numpy as np
        from modelmake.runtime.cuda import Gpu
        from modelmake.runtime.tensorrt import TensorRt

        library, gpu = TensorRt(), Gpu()
        library.add_plugins(["{REPOSITORY}/models/plugins/normalize/tensorrt_plugin.py"])
        trt = library.module
        creator = trt.get_plugin_registry().get_creator("Normalize", "1", "demo")
        values = dict(std=np.float32([4]), mean=np.float32([2]))
        fields = [trt.PluginField(key, value, trt.PluginFieldType.FLOAT32) for key, value in values.items()]
        built = creator.create_plugin("n", trt.PluginFieldCollection(fields), trt.TensorRTPhase.BUILD)
        plugin = creator.create_plugin("n", built.get_fields_to_serialize(), trt.TensorRTPhase.RUNTIME)
        x, desc = np.float32([[2, 6, 10], [0, -2, 4]]), trt.PluginTensorDesc()
        desc.dims = trt.Dims(x.shape)
        # TensorRT calls each of these before or during a run, and the bindings implement none.
        for method in set(dir(trt.IPluginV3OneRuntime)) - set(dir(trt.IVersionedInterface)):
            assert method in vars(type(plugin)), method
        with gpu.in_use() as stack:
            y = gpu.allocate(stack, x.nbytes)
            plugin.enqueue([desc], [desc], [gpu.upload(stack, x)], [y], 0, 0)
            assert gpu.download(y, "float32", x.shape).tolist() == [[0, 1, 2], [-0.5, -1, 0.5]]
    """
    python(project, code, **driver, SIMULATED_SM="89")
