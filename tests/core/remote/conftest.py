import pytest

from tests.servers import Server

STEPS = """
    import os, random
    from pathlib import Path

    def make(out, source, size):
        seed = source.read_text() + Path("seasoning.txt").read_text()
        (out / "large").write_bytes(random.Random(seed).randbytes(size))
        (out / "small").write_text(seed)
        (out / "empty").write_text("")

    def shout(out, text):
        (out / "loud").write_text(text.read_text().upper())

    def environment(out):
        inherited = Path("/proc/self/environ")
        at_start = inherited.read_bytes().split(b"\\0") if inherited.exists() else []
        names = [entry.partition(b"=")[0].decode() for entry in at_start]
        (out / "names").write_text(" ".join([*names, *os.environ]))
"""


@pytest.fixture
def chain(project):
    """`loud` takes one small file of `base`, which has a large one too."""
    project.write("steps.py", STEPS)
    project.write("dodo.py", "from modelmake.dodo import DOIT_CONFIG, task_targets")
    project.write("source.txt", "salt")
    project.write("seasoning.txt", ", pepper")
    project.rules("""
        base = custom("base", "steps.py:make", inputs={"source": "source.txt"}, params={"size": 600_000})
        custom("loud", "steps.py:shout", inputs={"text": base.file("small")})
    """)
    return project


@pytest.fixture
def server(project, monkeypatch):
    with Server() as server:
        monkeypatch.setenv("MODELMAKE_REMOTE", f"{server.url}/cache")
        yield server
