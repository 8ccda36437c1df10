"""Run a whole command, and take its wall time and the peak memory of its process tree."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import psutil

REPOSITORY = Path(__file__).parent.parent
PROGRAMS = Path(sys.executable).parent
RUSAGE_UNIT = 1 if sys.platform == "darwin" else 1024
PATIENCE = 1800
_SAMPLE_EVERY = 0.25

_NO_TELEMETRY = {
    "CI": "1",  # Without it, Olive reports its start before it reads its own switch.
    "DVC_NO_ANALYTICS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OLIVE_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}

# A child's peak starts from its parent's, so a small process stands between this one and the command.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
seconds = time.perf_counter() - start
with open(sys.argv[1], "w") as file:
    print(seconds, usage.ru_maxrss, file=file)
sys.exit(bool(status))
"""


class BenchError(Exception):
    """A command failed, or did other work than the benchmark meant to time."""


class Ran(NamedTuple):
    seconds: float
    peak: int
    output: str = ""


def environment(**variables: str) -> dict[str, str]:
    """`python` is this interpreter for every tool, so that all of them use the same libraries."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name != "PYTHONDONTWRITEBYTECODE" and not name.startswith("MODELMAKE_")
    }
    path = os.pathsep.join([str(PROGRAMS), os.environ["PATH"]])
    return inherited | _NO_TELEMETRY | {"PATH": path} | variables


def run(folder: Path, *argv: str | Path, **variables: str) -> Ran:
    # Otherwise this command would pay for writing out the last one's files.
    os.sync()
    with tempfile.TemporaryDirectory() as temporary:
        cost, output, errors = (Path(temporary, name) for name in ("cost", "output", "errors"))
        with output.open("w") as out, errors.open("w") as err:
            launcher = psutil.Popen(
                [sys.executable, "-ISc", _LAUNCHER, cost, *argv],
                cwd=folder,
                env=environment(**variables),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )
        status, sampled = _follow(launcher)
        if status != 0:
            fate = f"took over {PATIENCE} s" if status is None else "failed"
            said = "\n".join(path.read_text(errors="replace")[-3000:] for path in (output, errors))
            raise BenchError(f"{' '.join(map(str, argv))} {fate} in {folder}:\n{said}")
        seconds, largest_process = cost.read_text().split()
        return Ran(float(seconds), max(sampled, int(largest_process) * RUSAGE_UNIT), output.read_text())


def _follow(launcher: psutil.Popen) -> tuple[int | None, int]:
    """The exit status, or None after too long, and the most memory seen."""
    peak = resident = before = 0
    try:
        for _ in range(int(PATIENCE / _SAMPLE_EVERY)):
            with suppress(psutil.TimeoutExpired):
                return launcher.wait(_SAMPLE_EVERY), peak
            tree = launcher.children(recursive=True)
            # Counting shared pages once slows the processes down, so it waits for a new high in this sum.
            now = sum(info.rss for info in _ask(tree, "memory_info"))
            if now > resident * (1 if now == before else 1.03):
                resident, peak = now, max(peak, memory_of(tree))
            before = now
        return None, peak
    finally:
        if launcher.is_running():
            list(_ask([*launcher.children(recursive=True), launcher], "kill"))


def memory_of(processes: list[psutil.Process]) -> int:
    """A page that several of them share counts once. macOS can tell only their private pages."""
    return sum(getattr(info, "pss", info.uss) for info in _ask(processes, "memory_full_info"))


def _ask(processes: list[psutil.Process], method: str) -> Iterator[Any]:
    for process in processes:
        with suppress(psutil.Error):
            yield getattr(process, method)()


def kinds_run(report: dict[str, Any]) -> set[str]:
    """Of a document that `--json` printed."""
    actions = (action for target in report["targets"].values() for action in target["actions"])
    return {action["kind"] for action in actions if action["status"] == "ran"}


def require(report: dict[str, Any], expect: Set[str]) -> None:
    """These kinds of action must have run, and no unexpected trace. With none given, nothing may have."""
    ran = kinds_run(report)
    if not expect <= ran or "trace" in ran - expect or (ran and not expect):
        raise BenchError(f"expected {sorted(expect) or 'nothing'} to run, but {sorted(ran) or 'nothing'} did")


@dataclass(frozen=True)
class Checkout:
    """A modelmake project, and the store that it uses."""

    folder: Path
    store: Path

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def compile(self, *arguments: str, **variables: str) -> Ran:
        return run(
            self.folder, PROGRAMS / "compile", *arguments, MODELMAKE_CACHE_DIR=str(self.store), **variables
        )

    def build(self, *arguments: str, expect: Set[str], **variables: str) -> Ran:
        ran = self.compile("build", "--json", *arguments, **variables)
        require(json.loads(ran.output), expect)
        return ran

    def cold(self, *arguments: str, kind: str = "trace", **variables: str) -> Ran:
        for folder in (self.store, self.folder / "build"):
            shutil.rmtree(folder, ignore_errors=True)
        return self.build(*arguments, expect={kind}, **variables)
