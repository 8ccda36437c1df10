import onnx
import pytest

from tests.stages.download.server import serving
from tests.stages.onnx.small_models import dense


@pytest.fixture
def server():
    with serving() as server:
        yield server


@pytest.fixture
def model_files(tmp_path):
    """The content of a model and of its external data, by name."""
    (folder := tmp_path / "saved").mkdir()
    onnx.save(dense(1), folder / "net.onnx", save_as_external_data=True, location="net.onnx_data")
    return {name: (folder / name).read_bytes() for name in ("net.onnx", "net.onnx_data")}
