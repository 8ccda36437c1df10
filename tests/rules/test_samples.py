import numpy as np
import pytest

from modelmake import UsageError
from tests.stages.onnx.small_models import floats, unary

TOOLS = """
    import numpy as np

    def rows():
        for count in (5, 11):
            yield {"input": np.ones((count, 3))}

    def write(out):
        np.savez(out / "made.npz", input=np.ones((13, 3), np.float32))

    def arrays():
        yield np.ones((1, 3))

    def nothing():
        return []
"""


@pytest.fixture
def project(project):
    project.write("net.onnx", unary("Relu").SerializeToString())
    project.write("tools.py", TOOLS)
    return project


def batch_sizes(project):
    return set(project.manifest("net")["verification"]["sizes"]["batch"])


def test_samples_come_from_files_globs_functions_and_targets(project):
    (project / "data").mkdir()
    np.savez(project / "data/a.npz", input=floats(21, 3), label=np.array(1))
    project.rules("""
        made = custom("made", "tools.py:write")
        onnx_file("net", "net.onnx", samples=["data/*.npz", "tools.py:rows", made.file("made.npz")])
    """)
    project.build()
    assert {21, 5, 11, 13} <= batch_sizes(project)

    np.savez(project / "data/b.npz", input=floats(29, 3))
    project.edit("tools.py", "(5, 11)", "(5, 17)")
    assert project.build().ran("link") == []
    assert {29, 17} <= batch_sizes(project)


def test_a_later_full_build_does_only_the_missing_check(project):
    project.rules('onnx_file("net", "net.onnx", samples="tools.py:rows")')
    project.build(verify="quick")
    assert project.manifest("net")["verification"]["level"] == "quick"
    assert project.build().ran() == ["net:verify"]


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ("cut.npz", "cut.npz is damaged"),
        ("pickled.npz", "more than plain arrays"),
        ("pointer.npz", "Git LFS pointer"),
        ("one.npy", "one array with no name"),
        ("tools.py:arrays", "must yield a dict"),
        ("tools.py:nothing", "gives no samples"),
    ],
)
def test_bad_samples_are_explained(project, samples, message):
    np.savez(project / "pickled.npz", input=np.array([{}]))
    np.save(project / "one.npy", floats(1, 3))
    project.write("cut.npz", (project / "pickled.npz").read_bytes()[:60])
    project.write("pointer.npz", "version https://git-lfs.github.com/spec/v1\n")
    project.rules(f'onnx_file("net", "net.onnx", samples="{samples}")')
    assert message in project.failure()


@pytest.mark.parametrize(
    ("samples", "message"), [("none/*.npz", "no file matches"), ("tools.py", "name a function")]
)
def test_samples_that_name_nothing_are_refused(project, samples, message):
    project.rules(f'onnx_file("net", "net.onnx", samples="{samples}")')
    with pytest.raises(UsageError, match=message):
        project.attempt()
