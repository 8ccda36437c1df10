import json
import os
import queue
import signal
import threading
import time

import numpy as np
import pytest
from safetensors.numpy import save

from tests.core import warned
from tests.projects import Report, search

pytestmark = pytest.mark.slow

COPY = """
    import words

    def copy(out, text):
        (out / "text").write_text(words.GREETING + text.read_text() + open("data/extra.txt").read())
"""


class Watching:
    def __init__(self, project, *arguments, **variables):
        self.process = project.start("watch", "--json", *arguments, **variables)
        self._lines = queue.Queue()
        threading.Thread(target=lambda: [*map(self._lines.put, self.process.stdout)], daemon=True).start()

    def build(self):
        return Report(json.loads(self._lines.get(timeout=120)))

    def is_quiet(self, seconds=1.5):
        time.sleep(seconds)
        return self._lines.empty()


@pytest.fixture
def watch(project):
    started = []

    def start(*arguments, **variables):
        started.append(Watching(project, *arguments, **variables))
        return started[-1]

    yield start
    for watching in started:
        watching.process.kill()
        watching.process.wait()


@pytest.fixture
def copying(project):
    project.write("steps.py", COPY)
    project.write("words.py", "GREETING = 'hello '")
    project.write("in.txt", "one")
    project.write("data/extra.txt", "!")
    project.rules('custom("a", "steps.py:copy", inputs={"text": "in.txt"})')
    return project


@pytest.mark.parametrize("built_before", [False, True])
def test_it_follows_declared_and_discovered_inputs_and_the_rules(copying, watch, built_before):
    if built_before:
        copying.build()
    watching = watch()
    assert watching.build().statuses == {"a": "fresh" if built_before else "built"}
    for name, text, expected in [
        ("data/extra.txt", "?", "hello one?"),
        ("in.txt", "two", "hello two?"),
        ("words.py", "GREETING = 'bye '", "bye two?"),
    ]:
        copying.write(name, text)
        assert watching.build().statuses == {"a": "built"}
        assert copying.path("a", "text").read_text() == expected

    copying.write("rules/more.py", "import modelmake\nmodelmake.command('b', ['touch', '{out}/b'])")
    assert watching.build().statuses == {"a": "fresh", "b": "built"}
    copying.write("notes.txt", "nothing reads this")
    assert watching.is_quiet()
    assert copying.output("a") == copying.clean_build().output("a")

    watching.process.send_signal(signal.SIGINT)
    assert watching.process.wait(10) == 130
    assert watching.is_quiet(0.1)


def test_it_survives_broken_edits(copying, watch):
    copying.write("list.json", "[")
    copying.edit("rules/main.py", "custom(", "import json\nfor name in json.load(open('list.json')): custom(")
    copying.edit("rules/main.py", '"a"', "name")
    watching = watch()
    assert "JSONDecodeError" in watching.build().error
    copying.write("list.json", '["a"]')
    assert watching.build().ok

    for name, broken, said in [
        ("words.py", "GREETING = (", "SyntaxError"),
        ("rules/main.py", "nonsense(", "rules/main.py:1"),
        ("pyproject.toml", "[tool.modelmake]\nbuild_dri = 'x'", "build_dir"),
        ("in.txt", None, "in.txt does not exist"),
        ("data/extra.txt", None, "FileNotFoundError"),
    ]:
        path = copying / name
        before = path.read_text() if path.exists() else ""
        path.write_text(broken) if broken else path.unlink()
        assert said in watching.build().error
        assert copying.path("a", "text").read_text() == "hello one!"
        path.write_text(before)
        assert watching.build().ok


@pytest.mark.parametrize("around", ["nothing", "settings", "another workspace"])
def test_it_survives_a_rules_folder_that_is_gone_for_a_while(copying, watch, around):
    if around == "settings":
        copying.write("pyproject.toml", "[tool.modelmake]")
    elif around == "another workspace":
        copying.write("../rules/main.py", "import modelmake\nmodelmake.command('b', ['touch', '{out}/b'])")
    watching = watch()
    assert watching.build().ok
    (copying / "rules").rename(copying / "away")
    assert "there is no project" in watching.build().error
    copying.write("in.txt", "two")
    (copying / "away").rename(copying / "rules")
    assert watching.build().statuses == {"a": "built"}
    assert copying.path("a", "text").read_text() == "hello two!"


def test_a_mistyped_target_ends_it(copying):
    assert 'Did you mean "a"' in copying.compile("watch", "aa", status=2).stderr


@pytest.mark.parametrize("stays_open", [False, True])
def test_it_waits_for_a_checkpoint_that_is_being_written(project, watch, stays_open):
    name = "weights.any" if stays_open else "weights.safetensors"
    project.write(name, save({"w": np.zeros(1000)}))
    project.rules(f'command("a", ["cp", "{{weights}}", "{{out}}/copy"], inputs={{"weights": "{name}"}})')
    watching = watch()
    assert watching.build().ok

    new = save({"w": np.ones(1000)})
    with open(project / name, "wb", buffering=0) as file:
        file.write(new[:4000])
        if not stays_open:
            file.close()
        assert watching.is_quiet()
        with open(project / name, "ab") as rest:
            rest.write(new[4000:])
    assert watching.build().statuses == {"a": "built"}
    assert project.path("a", "copy").read_bytes() == new


def test_an_edit_during_a_build_is_not_lost(copying, watch):
    copying.write(
        "slow.py",
        """
        import subprocess

        def meddle(out, a):
            subprocess.run("printf '?' > data/extra.txt", shell=True)
            (out / "done").touch()
        """,
    )
    copying.write(
        "rules/more.py", "import modelmake\nmodelmake.custom('b', 'slow.py:meddle', inputs={'a': '//a'})"
    )
    watching = watch()
    assert watching.build().ok
    assert watching.build().ran("custom") == ["a", "b"]
    assert copying.path("a", "text").read_text() == "hello one?"


def test_what_a_build_itself_writes_starts_no_other(project, watch):
    project.write("count.txt", "")
    project.write(
        "steps.py",
        """
        import os

        def count(out):
            seen = open("count.txt").read()
            open("count.txt", "w").write(seen + "x")
            (out / "flag").write_text(os.environ.get("FLAG", "unset"))
        """,
    )
    project.rules("""
        import os
        os.environ["FLAG"] = "set by the rules"
        open("made.txt", "w").write("x")
        custom("a", "steps.py:count")
    """)
    watching = watch()
    assert watching.build().ok
    assert watching.is_quiet()
    project.write("count.txt", "y")
    assert watching.build().ok
    assert project.output("a") == project.clean_build().output("a")


def test_an_upgraded_package_is_not_served_from_memory(project, watch, tmp_path):
    site = tmp_path / "site-packages"

    def install(version):
        for old in site.glob("*.dist-info"):
            old.rename(tmp_path / old.name)
        (site / f"team-{version}.dist-info").mkdir(parents=True)
        (site / f"team-{version}.dist-info/METADATA").write_text(f"Version: {version}\n")
        (site / "team.py").write_text(f"NAME = 'v{version}'")

    install("1")
    project.rules("import team\ncommand(team.NAME, ['touch', '{out}/x'])")
    watching = watch(PYTHONPATH=search(site))
    assert watching.build().statuses == {"v1": "built"}
    install("22")
    assert list(watching.build().statuses) == ["v22"]


def test_new_weights_reuse_the_warm_workers(project, watch):
    project.write(
        "net.py",
        """
        import psutil, torch

        def net():
            print("forked from", psutil.Process().parent().ppid())
            return torch.nn.Linear(4, 2, bias=False)
        """,
    )
    project.write("net.safetensors", save({"weight": np.ones((2, 4), "float32")}))
    project.rules('export("net", model="net.py:net", weights="net.safetensors", inputs={"x": "float32[4]"})')
    watching = watch("net")
    log = project / "build/.modelmake/logs/net/verify/log.txt"
    assert watching.build().ran("trace") == ["net"]
    first = log.read_text()

    project.write("new", save({"weight": np.full((2, 4), 3, "float32")}))
    os.replace(project / "new", project / "net.safetensors")
    assert watching.build().ran() == ["net:checkpoint", "net:link", "net:verify"]
    assert log.read_text() == first != ""
    assert project.output("net") == project.clean_build().output("net")


def test_each_build_has_its_warnings_and_tries_again_what_met_a_fault(project, watch):
    warned.declare(project).write("in.txt", "one")
    project.edit(
        "steps.py", "    if fail:", "    if 'faulty' in inputs: job().do_not_cache('no luck')\n    if fail:"
    )
    project.rules("""
        custom("base", "steps.py:step", params={"warn": ["too salty"]})
        custom("faulty", "steps.py:step", params={"faulty": True})
        custom("edited", "steps.py:step", inputs={"text": "in.txt"})
    """)
    watching = watch()
    assert watching.build().warnings["base"] == ["too salty"]
    assert watching.is_quiet()
    project.write("in.txt", "two")
    report = watching.build()
    assert (report.ran("custom"), report.warnings["base"]) == (["edited", "faulty"], ["too salty"])
