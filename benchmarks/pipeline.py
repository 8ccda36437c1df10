"""The ResNet-50 pipeline beside a plain script and plain doit, and what the engine itself costs.

python -m benchmarks.pipeline [--rounds 3]

Every figure is the wall time of a whole command. Each round runs ours and the peer in turn.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file, save_file

REPOSITORY = Path(__file__).parent.parent
PROGRAMS = Path(sys.executable).parent
TRIVIAL_ACTIONS = 100

SIX_TASKS = """
def task_step():
    for n in range(6):
        yield dict(name=str(n), actions=[f"cp {n} {n + 1}"], file_dep=[str(n)], targets=[str(n + 1)])
"""

# Python imports this in each process that it starts, so the workers run their stages unwatched.
UNTRACKED = """
import contextlib
from modelmake.core.worker import run
run.watch = lambda tracker: None
run.Tracker.tracking = lambda tracker: contextlib.nullcontext()
"""


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.environment = os.environ | {"MODELMAKE_CACHE_DIR": str(folder / "store")}
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)
        self.rng = np.random.default_rng(0)
        shutil.copytree(REPOSITORY / "models", folder / "resnet/models")
        hub = snapshot_download("microsoft/resnet-50", allow_patterns=["*.json", "*.safetensors"])
        shutil.copytree(hub, folder / "resnet/checkpoint")
        rules = (REPOSITORY / "rules/resnet.py").read_text()
        self.write("resnet/rules/resnet.py", rules.replace("hf://microsoft/resnet-50", "./checkpoint"))

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def time(self, project: str, *argv: str | Path, **variables: str) -> tuple[float, str]:
        environment = self.environment | variables
        start = time.perf_counter()
        done = subprocess.run(
            argv, cwd=self.folder / project, env=environment, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        return time.perf_counter() - start, done.stdout

    def build(self, *arguments: str, expect: set[str], project: str = "resnet", **variables: str) -> float:
        """`expect` names kinds of action that must run. A trace that is not among them must not."""
        seconds, output = self.time(project, PROGRAMS / "compile", "build", "--json", *arguments, **variables)
        actions = [
            action for target in json.loads(output)["targets"].values() for action in target["actions"]
        ]
        ran = {action["kind"] for action in actions if action["status"] == "ran"}
        if not (expect <= ran and ("trace" in ran) == ("trace" in expect) and bool(ran) == bool(expect)):
            sys.exit(f"expected {expect} to run, but {ran} did")
        return seconds

    def script(self) -> float:
        script = REPOSITORY / "benchmarks/plain_script.py"
        return self.time("resnet", sys.executable, script, "checkpoint", PYTHONPATH=".")[0]

    def relink(self, level: str) -> float:
        """Every float tensor changes, as after more training."""
        path = self.folder / "resnet/checkpoint/model.safetensors"
        tensors = {
            name: value * np.float32(1 + self.rng.normal() * 1e-3) if value.dtype == np.float32 else value
            for name, value in load_file(path).items()
        }
        save_file(tensors, path, metadata={"format": "pt"})
        return self.build("resnet", "--verify", level, expect={"link", "verify"})

    def cold(self, target: str, project: str = "resnet", kind: str = "trace", **variables: str) -> float:
        shutil.rmtree(self.folder / "store", ignore_errors=True)
        shutil.rmtree(self.folder / project / "build", ignore_errors=True)
        return self.build(target, expect={kind}, project=project, **variables)


def medians(rounds: int, *contenders: Callable[[], float]) -> list[float]:
    times = [[contender() for contender in contenders] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def show(scenario: str, ours: float, peer: str, theirs: float) -> None:
    print(f"{scenario:<28} {ours:7.3f} s   {peer:<22} {theirs:7.3f} s   {theirs / ours:5.2f} times as fast")


def edit_loop(bench: Bench, rounds: int) -> None:
    script, cold, full, quick = medians(
        rounds,
        bench.script,
        lambda: bench.cold("resnet"),
        lambda: bench.relink("full"),
        lambda: bench.relink("quick"),
    )
    show("cold build", cold, "plain script", script)
    show("new weights, --verify full", full, "plain script", script)
    show("new weights, --verify quick", quick, "plain script", script)

    bench.build("resnet", expect={"verify"})
    bench.write("doit/dodo.py", SIX_TASKS)
    bench.write("doit/0", "data")
    bench.time("doit", PROGRAMS / "doit")
    ours, doit = medians(
        7 * rounds,
        lambda: bench.build("resnet", expect=set()),
        lambda: bench.time("doit", PROGRAMS / "doit")[0],
    )
    show("no-op", ours, "plain doit, six tasks", doit)


def engine_costs(bench: Bench, rounds: int) -> None:
    hooks = bench.write("hooks/sitecustomize.py", UNTRACKED).parent
    path = os.pathsep.join(filter(None, [str(hooks), os.environ.get("PYTHONPATH")]))
    tracked, untracked = medians(
        rounds, lambda: bench.cold("resnet-net"), lambda: bench.cold("resnet-net", PYTHONPATH=path)
    )
    print(
        f"tracking adds {tracked / untracked - 1:+.1%} to a cold export ({tracked:.2f} s, {untracked:.2f} s)"
    )

    bench.write("trivial/step.py", "def step(out, n): (out / 'n').write_text(str(n))")
    declaration = 'modelmake.custom(f"t{n}", "step.py:step", params={"n": n})'
    bench.write("trivial/rules/all.py", f"import modelmake\nfor n in range({TRIVIAL_ACTIONS}): {declaration}")
    (seconds,) = medians(rounds, lambda: bench.cold("-j1", "trivial", "custom"))
    print(f"a trivial custom action costs {seconds / TRIVIAL_ACTIONS * 1000:.1f} ms, with start-up")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        edit_loop(bench, rounds)
        engine_costs(bench, rounds)


if __name__ == "__main__":
    main()
