import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import modelmake
from modelmake.runtime import CannotRunHere, InputError, Model, TensorSpec
from tests.stages.onnx.small_models import floats, parse, unary

A, B = floats(2, 3), floats(2, 3, seed=1)


@pytest.fixture
def path(tmp_path):
    model = parse(
        "g (float[n,3] a, float[n,3] b) => (float[n,3] less, float[n,3] more)"
        "{ less = Sub(a, b)\n more = Add(a, b) }"
    )
    onnx.helper.set_model_props(model, {"author": "me"})
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_a_model_is_called_by_position_or_by_name(path):
    model = modelmake.load(path.parent)
    for outputs in (model(A, B), model(A, b=B), model(b=B.astype(np.float64), a=A.tolist())):
        assert isinstance(outputs, list)
        np.testing.assert_array_equal(outputs, [A - B, A + B])
    assert model.inputs == [TensorSpec(name, "float32", ("n", 3)) for name in "ab"]
    assert [spec.name for spec in model.outputs] == ["less", "more"]
    assert model.metadata == {"author": "me"}


@pytest.mark.parametrize(
    ("arrays", "named", "message"),
    [
        ([A], {}, 'input "b" is missing'),
        ([A, B, A], {}, "3 inputs were given"),
        ([A, B], {"a": A}, "given twice"),
        ([A], {"bb": B}, 'Did you mean "b"'),
        ([A, B.T], {}, r"must be float32\[n,3\], not float32\[3,2\]"),
        ([A, B.astype(np.uint8)], {}, "not uint8"),
    ],
)
def test_arguments_that_do_not_fit_are_explained(path, arrays, named, message):
    with pytest.raises(InputError, match=message):
        modelmake.load(path)(*arrays, **named)


def test_the_session_can_be_configured_read_and_replaced(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = modelmake.load(str(path), providers=["CPUExecutionProvider"], session_options=options).as_cpu()
    assert model.session.get_session_options().intra_op_num_threads == 1
    model.session = onnxruntime.InferenceSession(unary("Neg").SerializeToString())
    np.testing.assert_array_equal(model(input=A), [-A])


@pytest.mark.skipif(
    {"CUDAExecutionProvider", "OpenVINOExecutionProvider"} & set(onnxruntime.get_available_providers())
    != set(),
    reason="needs an onnxruntime that lacks these providers",
)
def test_a_provider_that_is_not_there_is_an_error(path):
    model = modelmake.load(path)
    for move in (model.as_cuda, model.as_tensorrt, model.as_openvino):
        with pytest.raises(CannotRunHere, match=r"is not available.*Install onnxruntime-"):
            move()
    with pytest.raises(CannotRunHere, match="CUDAExecutionProvider"):
        modelmake.load(path, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    np.testing.assert_array_equal(model(A, B)[0], A - B)


def test_the_cuda_libraries_are_loaded_before_a_gpu_provider_starts(path, monkeypatch, capsys):
    """The CPU package stands in for the GPU's, which drops a provider in the same way if it cannot start."""
    calls = []
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: calls.append(print("Failed to load")))
    model = modelmake.load(path)
    assert calls == []
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *_, **__: calls and model.session)
    with pytest.raises(CannotRunHere, match="CUDAExecutionProvider did not start"):
        model.as_cuda()
    assert capsys.readouterr().out == ""


def test_another_format_says_that_it_has_no_providers(tmp_path):
    class Other(Model):
        path, inputs, outputs, metadata, run = tmp_path / "model.pte", (), (), None, None

    assert not hasattr(Other(), "session")
    with pytest.raises(modelmake.UsageError, match=r"model\.pte cannot change its provider"):
        Other().as_cuda()


def test_a_file_that_is_no_model_is_explained(path):
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(modelmake.ModelmakeError, match=r"cannot load model\.onnx"):
        modelmake.load(path)
    with pytest.raises(modelmake.UsageError, match="does not exist"):
        modelmake.load(path.with_name("other.onnx"))


def test_loading_imports_neither_torch_nor_onnx(path):
    code = (
        f"import sys, modelmake; modelmake.load({str(path)!r}); print({{'torch', 'onnx'}} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
