"""No-op builds of a large workspace, beside plain doit: `python -m benchmarks.monorepo`.

Every target reads a file of its own, and nine in ten also read the target before them. doit's tasks have
the same inputs and outputs. Each workspace is really built first, which takes minutes; with `--folder`,
a later run reuses that work.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

PROGRAMS = Path(sys.executable).parent
PER_PROJECT = 100

STEP = """
def make(out, data, previous=None):
    (out / "text").write_text(data.read_text() + (previous.read_text() if previous else ""))
"""
RULES = """
from modelmake import custom

for n in range({count}):
    previous = {{"previous": target.file("text")}} if n % 10 else {{}}
    target = custom(f"t{{n}}", "step.py:make", inputs={{"data": f"data/{{n}}.txt", **previous}})
"""
DODO = """
from pathlib import Path

def make(dependencies, targets):
    Path(targets[0]).write_text("".join(Path(name).read_text() for name in sorted(dependencies)))

def task_t():
    for n in range({count}):
        inputs = [f"data/{{n}}.txt", *([f"out/{{n - 1}}.txt"] if n % 10 else [])]
        yield {{"name": str(n), "actions": [make], "file_dep": inputs, "targets": [f"out/{{n}}.txt"]}}
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


@dataclass(frozen=True)
class Command:
    folder: Path
    words: tuple[str, ...]

    def run(self) -> Cost:
        environment = os.environ | {"MODELMAKE_CACHE_DIR": str(self.folder.parent / "store")}
        for name in ("PYTHONDONTWRITEBYTECODE", "MODELMAKE_REMOTE"):
            environment.pop(name, None)
        start = time.perf_counter()
        argv = [PROGRAMS / self.words[0], *self.words[1:]]
        process = subprocess.Popen(argv, cwd=self.folder, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{' '.join(self.words)} failed in {self.folder}")
        unit = 1 if sys.platform == "darwin" else 1024
        return Cost(time.perf_counter() - start, usage.ru_maxrss * unit / 1e6)


def write(path: Path, text: str) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def write_data(folder: Path, count: int) -> None:
    for n in range(count):
        write(folder / f"data/{n}.txt", f"{folder.name} {n}\n")


def workspace(parent: Path, targets: int) -> Command:
    root = parent / f"modelmake-{targets}"
    write(root / "pyproject.toml", '[tool.modelmake]\nprojects = ["services/*"]\n')
    for first in range(0, targets, PER_PROJECT):
        project, count = root / f"services/p{first // PER_PROJECT}", min(PER_PROJECT, targets - first)
        write(project / "step.py", STEP)
        write(project / "rules/main.py", RULES.format(count=count))
        write_data(project, count)
    return built(Command(root, ("compile", "build")))


def plain_doit(parent: Path, tasks: int) -> Command:
    root = parent / f"doit-{tasks}"
    write(root / "dodo.py", DODO.format(count=tasks))
    write_data(root, tasks)
    (root / "out").mkdir(exist_ok=True)
    return built(Command(root, ("doit",)))


def built(command: Command) -> Command:
    print(f"{command.folder.name}: built in {command.run().seconds:.1f} s", file=sys.stderr)
    return command


def compare(title: str, ours: Command, other: Command, runs: int) -> None:
    """The runs alternate, so that a busy moment weighs on both sides."""
    pairs = [(ours.run(), other.run()) for _ in range(runs)]
    print(title)
    for field, unit in (("seconds", "s"), ("megabytes", "MB")):
        first, second = (
            statistics.median(getattr(c, field) for c in side) for side in zip(*pairs, strict=True)
        )
        print(f"  {first:8.2f} {unit:2} against {second:8.2f} {unit:2}  {first / second:5.2f}×", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", type=int, default=10_000, help="a multiple of 1,000")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--folder", type=Path, help="keep the workspaces here")
    arguments = parser.parse_args()
    count, runs = arguments.targets, arguments.runs
    with tempfile.TemporaryDirectory() as temporary:
        parent = (arguments.folder or Path(temporary)).resolve()
        small, single, tenth, whole = (workspace(parent, n) for n in (6, PER_PROJECT, count // 10, count))
        one = ("compile", "build", "services/p0/t9")
        compare("6 targets, against doit", small, plain_doit(parent, 6), runs)
        compare(f"{count:,} targets, against doit", whole, plain_doit(parent, count), runs)
        compare(
            f"one target of {count:,}, against a workspace of one project",
            Command(whole.folder, one),
            Command(single.folder, one),
            runs,
        )
        compare(f"{count:,} targets, against {count // 10:,}", whole, tenth, runs)


if __name__ == "__main__":
    main()
