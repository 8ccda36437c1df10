"""A scratch project that tests edit and build."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from modelmake.core.settings.options import BuildOptions
from modelmake.workspace.run_build import run_build
from modelmake.workspace.workspace import Workspace

REPOSITORY = Path(__file__).parent.parent
PROGRAMS = Path(sys.executable).parent


@dataclass
class Report:
    """The `--json` document of one build."""

    document: dict

    @property
    def ok(self):
        return self.document["ok"]

    @property
    def targets(self):
        return self.document["targets"]

    @property
    def statuses(self):
        return {name: target["status"] for name, target in self.targets.items()}

    @property
    def warnings(self):
        return {name: target["warnings"] for name, target in self.targets.items()}

    @property
    def error(self):
        """Every error message, joined."""
        errors = [self.document["error"], *(target["error"] for target in self.targets.values())]
        return "\n".join(filter(None, errors))

    def ran(self, kind=None):
        """The targets in which an action of that kind ran. With no kind, all that ran, as "target:kind"."""
        actions = [
            (name, a) for name, t in self.targets.items() for a in t["actions"] if a["status"] == "ran"
        ]
        if kind is None:
            return sorted(f"{name}:{action['kind']}" for name, action in actions)
        return sorted(name for name, action in actions if action["kind"] == kind)

    def reason(self, target, kind):
        return next(a["reason"] for a in self.targets[target]["actions"] if a["kind"] == kind and a["reason"])


class Project:
    def __init__(self, root, store, pool):
        self.root = root.resolve()
        self.store = store
        self._pool = pool
        (self.root / "rules").mkdir(parents=True, exist_ok=True)

    def __truediv__(self, name):
        return self.root / name

    def write(self, name, content):
        """Text is dedented. Bytes are written as they are."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode()
        )
        return path

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def rules(self, text):
        """Write rules/main.py. Every rule is imported on line 1, so `text` starts on line 2."""
        self.write("rules/main.py", "from modelmake import *\n" + textwrap.dedent(text).lstrip("\n"))

    def attempt(self, *targets, **options):
        """Build with the real engine, in this process, on workers that stay warm from test to test.

        `options` are those of `core.build.BuildOptions`. A bad declaration raises UsageError.
        """
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MODELMAKE_CACHE_DIR", str(self.store))
            workspace = Workspace(self.root)
            nodes = workspace.targets.select(targets)
            with workspace.build(nodes, BuildOptions(**options), pool=self._pool) as build:
                return Report(run_build(build).to_json())

    def build(self, *targets, **options):
        """A build that must succeed."""
        report = self.attempt(*targets, **options)
        assert report.ok, report.error
        return report

    def failure(self, *targets, **options):
        """The error of a build that must fail."""
        report = self.attempt(*targets, **options)
        assert not report.ok
        return report.error

    def environment(self, **variables):
        environment = {
            **os.environ,
            "MODELMAKE_CACHE_DIR": str(self.store),
            "GITHUB_STEP_SUMMARY": "",
            **variables,
        }
        # With this set Python never uses a stale .pyc, and tests must show that we do not either.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        return environment

    def start(self, *arguments, program="compile", cwd=None, **variables):
        """Start the real command."""
        return subprocess.Popen(
            [PROGRAMS / program, *map(str, arguments)],
            cwd=cwd or self.root,
            env=self.environment(**variables),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def compile(self, *arguments, status=0, **keywords):
        """Run the real command, which must exit with `status`. Keywords in capitals go in its environment."""
        process = self.start(*arguments, **keywords)
        stdout, stderr = process.communicate()
        assert process.returncode == status, stdout + stderr
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    def compile_json(self, *arguments, **keywords):
        """`compile build --json`."""
        return Report(json.loads(self.compile("build", "--json", *arguments, **keywords).stdout))

    def path(self, target, name="model.onnx"):
        return self.root / "build" / target / name

    def output(self, target):
        """The bytes of each file in the target's folder, the manifest among them."""
        folder = self.root / "build" / target
        return {str(p.relative_to(folder)): p.read_bytes() for p in sorted(folder.rglob("*")) if p.is_file()}

    def manifest(self, target):
        return json.loads(self.path(target, "manifest.json").read_text())

    def clone(self, *, share_store):
        """A copy of the sources in another folder."""
        name = f"clone-{os.urandom(4).hex()}"
        root = self.root.with_name(name)
        shutil.copytree(self.root, root, symlinks=True, ignore=shutil.ignore_patterns("build", "__pycache__"))
        return Project(root, self.store if share_store else root.with_name(f"{name}-store"), self._pool)

    def clean_build(self, *targets, **options):
        """The same sources, built in another folder with an empty store."""
        clone = self.clone(share_store=False)
        clone.build(*targets, **options)
        return clone


def search(folder):
    """PYTHONPATH with `folder` in front."""
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result
