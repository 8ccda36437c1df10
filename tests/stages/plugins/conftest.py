import pytest

from tests.stages.plugins.plugin_folders import PluginFolder


@pytest.fixture
def plugins(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return PluginFolder(job)
