"""The check of a package finds damage in the packaged files, whose source is sound."""

import pytest

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle
from modelmake.stage_args.onnx import ImportArgs, WeightTable
from modelmake.stage_args.package import OnnxPackageSource, PackageArgs, PackageCheckArgs
from modelmake.stage_args.verify import OnnxUnderTest
from modelmake.stages.archive import packed
from modelmake.stages.onnx import split
from modelmake.stages.package import stage, verify
from tests.rules.test_package import save_layer

DATA = "net/1/model.onnx/model.onnx.data"


@pytest.fixture
def check(job, tmp_path):
    """Packages a model, replaces its weights by `change(weights)`, and checks that."""
    save_layer(tmp_path / "net.onnx")
    model = split.run(job, ImportArgs(path=tmp_path / "net.onnx", label="net", sha256=None))
    graph, linked, weights = model["graph"], model["original"], [WeightTable(slots=model["slots"])]
    source = OnnxPackageSource(
        label="net", files=linked, graph=graph, weights=weights, metadata={}, linked=linked
    )
    args = PackageArgs(name="net", sources=[source], format="triton", archive=None, external_data=True)
    package = stage.run(job, args)["package"]

    def run(change, level="full", archive=None):
        files = {**package.files, DATA: job.store.put(change(job.store.read(package.files[DATA])))}
        if archive:
            files = {f"net.{archive}": packed(job.store, files, archive)}
        changed = Bundle(files, {**package.data, "archive": archive})
        sources = [OnnxUnderTest(model=linked, graph=graph)]
        args = PackageCheckArgs(level=level, package=changed, sources=sources, samples=[None])
        return verify.run(job, args)["report"].data

    return run


@pytest.mark.parametrize("archive", [None, "zip", "tar.gz"])
def test_two_swapped_weights_fail(check, archive):
    assert check(bytes, archive=archive)["status"] == "passed"
    with pytest.raises(StageError, match=r'net/1/model.onnx/model.onnx: output "y" differs'):
        check(lambda data: data[4:8] + data[:4] + data[8:], archive=archive)


@pytest.mark.parametrize("level", ["full", "quick"])
def test_a_data_file_that_is_cut_short_fails(check, level):
    with pytest.raises(StageError, match=r"cannot load model\.onnx"):
        check(lambda data: data[:100], level)
