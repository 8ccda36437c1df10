import pytest

from modelmake.core.job import Job
from modelmake.core.store import Store


@pytest.fixture
def job(tmp_path):
    """For calling a stage with no engine around it."""
    folders = [tmp_path / name for name in ("scratch", "log")]
    for folder in folders:
        folder.mkdir()
    return Job(Store(tmp_path / "job-store"), *folders)
