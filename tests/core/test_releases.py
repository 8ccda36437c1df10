"""What a new release of modelmake runs again. Each test edits a copy of the package, and builds with that."""

import json
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from modelmake.core.inputs.module_paths import OWN_FOLDER
from tests.projects import search
from tests.stored_formats.regenerate import SOURCES, serving

STEPS = """
    def plain(out):
        (out / "v").write_text("plain")

    def asks_version(out):
        import modelmake
        (out / "v").write_text(modelmake.__version__)

    def forks(out):
        import multiprocessing
        def child():
            from modelmake.core.base.version import __version__
            (out / "v").write_text(__version__)
        multiprocessing.get_context("fork").Process(target=child).start()

    def uses_preloaded(out):
        from modelmake.core.base import text
        (out / "v").write_text(getattr(text, "ADDED", "absent"))
"""


class Release:
    """A copy of the package."""

    def __init__(self, folder):
        self.package = Path(shutil.copytree(OWN_FOLDER, folder / "modelmake"))
        self.variables = {"PYTHONPATH": search(folder)}

    def add(self, name, text="\n_CHANGED = 1\n"):
        with open(self.package / name, "a") as file:
            file.write(text)

    def replace(self, name, old, new):
        text = (self.package / name).read_text()
        assert old in text
        (self.package / name).write_text(text.replace(old, new))

    def renumber(self):
        self.add("core/base/version.py", '__version__ = "99.0.0"\n')

    def build(self, project, *arguments, **variables):
        return project.compile_json(*arguments, **self.variables, **variables)

    def run(self, project, program):
        """What a Python program prints as JSON."""
        command, environment = [sys.executable, "-c", textwrap.dedent(program)], self.variables
        printed = subprocess.check_output(command, cwd=project.root, env=project.environment(**environment))
        return json.loads(printed)


@pytest.fixture
def release(tmp_path, project):
    project.write("steps.py", STEPS)
    return Release(tmp_path / "release")


def test_steps_and_downloads_outlive_a_release_that_changes_every_file(project, release, tmp_path):
    remote = {"MODELMAKE_REMOTE": str(tmp_path / "remote")}
    with serving(SOURCES / "served") as port:
        project.rules(f"""
            custom("plain", "steps.py:plain")
            command("copy", ["cp", "{{f}}", "{{out}}"], inputs={{"f": "http://127.0.0.1:{port}/labels.txt"}})
        """)
        assert release.build(project, **remote).ran() == ["copy:command", "copy:download", "plain:custom"]
    for path in release.package.rglob("*.py"):
        release.add(path)
    release.renumber()
    assert release.build(project, **remote).ran() == []
    assert project.manifest("plain")["tools"]["modelmake"] == "99.0.0"
    assert set(release.build(project, **remote).statuses.values()) == {"fresh"}
    colleague = project.clone(share_store=False)
    assert release.build(colleague, **remote).ran() == []
    assert colleague.output("copy") == project.output("copy")


def test_a_new_contract_runs_its_stage_again(project, release):
    project.rules('custom("a", "steps.py:plain"); command("b", ["touch", "{out}/f"])')
    release.build(project)
    release.add("stage_args/custom.py", "CustomArgs.contract += 1\n")
    report = release.build(project)
    assert report.ran() == ["a:custom"]
    assert report.reason("a", "custom") == "this release of modelmake runs it in another way"
    release.add("core/inputs/keys.py", "ENGINE_CONTRACT += 1\n")
    assert release.build(project).ran() == ["a:custom", "b:command"]


def test_a_step_depends_on_what_it_imports_of_modelmake_itself(project, release):
    names = ["asks_version", "forks", "plain", "uses_preloaded"]
    project.rules(f'for name in {names}: custom(name, f"steps.py:{{name}}")')
    release.build(project)
    release.renumber()
    assert release.build(project).ran("custom") == ["asks_version", "forks"]
    release.add("core/base/text.py", 'ADDED = "present"\n')
    report = release.build(project)
    assert report.ran("custom") == ["uses_preloaded"]
    assert report.reason("uses_preloaded", "custom") == "modelmake's core/base/text.py changed"
    assert [project.path(n, "v").read_text() for n in names] == ["99.0.0", "99.0.0", "plain", "present"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports what a subprocess reads")
def test_data_files_of_modelmake_and_its_code_in_a_subprocess_count_too(project, release):
    style = "cli/report/assets/page.css"
    project.write("x.py", f"import shutil\ndef make(out): shutil.copy('{release.package / style}', out)")
    script = "import sys, modelmake; open(sys.argv[1], 'w').write(modelmake.__version__)"
    project.rules(f"""
        custom("style", "x.py:make")
        command("version", [{sys.executable!r}, "-c", {script!r}, "{{out}}/v"])
    """)
    release.build(project)
    release.add(style, "p { color: red }")
    assert release.build(project).ran() == ["style:custom"]
    release.renumber()
    assert release.build(project).ran() == ["version:command"]
    assert project.path("version", "v").read_text() == "99.0.0"


def test_a_warm_server_is_replaced_when_modelmake_is(project, release):
    project.rules('custom("a", "steps.py:uses_preloaded")')
    program = """
        import json, pathlib, modelmake
        from modelmake.core.settings.options import BuildOptions
        from modelmake.core.worker.pool import Pool
        from modelmake.workspace.run_build import run_build
        from modelmake.workspace.workspace import Workspace

        def build():
            workspace = Workspace(pathlib.Path())
            with workspace.build(workspace.targets.select([]), BuildOptions(), pool=pool) as started:
                assert run_build(started).ok
            return pathlib.Path("build/a/v").read_text()

        pool = Pool()
        before = build()
        with open(modelmake.core.base.text.__file__, "a") as file:
            file.write('ADDED = "present"')
        print(json.dumps([before, build()]))
    """
    assert release.run(project, program) == ["absent", "present"]


def test_a_result_of_code_that_was_replaced_as_it_ran_is_thrown_away(project, release):
    project.write(
        "upgrade.py",
        """
        import os
        def make(out):
            from modelmake.core.base import text
            if not hasattr(text, "ADDED"):
                os.system(f"echo ADDED = 1 >> {text.__file__}")
            (out / "v").write_text(str(hasattr(text, "ADDED")))
        """,
    )
    project.rules('custom("a", "upgrade.py:make")')
    release.build(project)
    assert project.path("a", "v").read_text() == "True"


@pytest.mark.slow
def test_a_stage_runs_again_only_for_code_that_it_ran(project, release):
    from tests.stages.onnx.small_models import dense

    project.write("net.onnx", dense(0).SerializeToString())
    project.rules('convert("old", "net.onnx", opset=17)')
    everything = release.build(project).ran()
    assert {"old:convert", "old:link", "old:verify"} <= set(everything)

    release.renumber()
    release.add("cli/report/assets/page.css", "p { color: red }")
    # The fork server of every ONNX stage has imported the last of these.
    for name in ("cli/build.py", "rules/convert.py", "stages/custom.py", "stages/torch/checkpoint/stage.py"):
        release.add(name)
    assert release.build(project).ran() == []

    # It has imported this too, and only the check uses it.
    release.add("stages/verify/compare.py")
    assert release.build(project).ran() == ["old:verify"]

    release.add("stages/onnx/opset/adapters/reduction.py")
    report = release.build(project)
    assert report.ran() == ["old:convert"]
    assert report.reason("old", "convert") == "modelmake's stages/onnx/opset/adapters/reduction.py changed"

    # A module that is preloaded, and that a stage imports only as it runs.
    late = "def run(*given, run=run):\n    import modelmake.stages.verify.compare\n    return run(*given)"
    release.add("stages/onnx/convert.py", late)
    assert release.build(project).ran() == ["old:convert"]
    release.add("stages/verify/compare.py")
    assert release.build(project).ran() == ["old:convert", "old:verify"]

    release.add("core/worker/run_stage.py")
    assert release.build(project).ran() == everything


def test_the_package_is_not_walked_again_for_each_action(project, release):
    project.rules('for n in range(6): custom(f"t{n}", "steps.py:plain")')
    program = """
        import sys
        import modelmake

        walks = []
        folder = f"{modelmake.__path__[0]}/cli"
        sys.addaudithook(lambda event, args: event == "os.scandir" and args[0] == folder and walks.append(1))
        modelmake.build(%r, force=True)
        print(len(walks))
    """
    for_one, for_six = (release.run(project, program % [f"t{n}" for n in range(count)]) for count in (1, 6))
    assert 0 < for_six <= for_one
