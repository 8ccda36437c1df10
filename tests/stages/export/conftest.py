import pytest

from tests.stages.export.exports import Exports


@pytest.fixture
def exports(project):
    return Exports(project)
