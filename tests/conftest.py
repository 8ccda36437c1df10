import os

import pytest

from modelmake.core.inputs.module_paths import base_path
from modelmake.core.store.blobs import Store
from modelmake.core.worker.job import Job
from modelmake.core.worker.pool import Pool
from tests.projects import Project

# It is cached from here on. ONNX Runtime's tools, which tests import, add their own folders to sys.path.
base_path()


@pytest.fixture
def job(tmp_path):
    """For calling a stage with no engine around it."""
    folders = [tmp_path / name for name in ("scratch", "log")]
    for folder in folders:
        folder.mkdir()
    return Job(Store(tmp_path / "job-store"), *folders)


@pytest.fixture(scope="session")
def pool():
    pool = Pool()
    yield pool
    pool.close()


@pytest.fixture
def project(tmp_path, pool, monkeypatch):
    # Tests must never reach the remote cache of whoever runs them.
    for name in [name for name in os.environ if name.startswith("MODELMAKE_REMOTE")]:
        monkeypatch.delenv(name)
    project = Project(tmp_path / "project", tmp_path / "store", pool)
    monkeypatch.setenv("MODELMAKE_CACHE_DIR", str(project.store))
    return project
