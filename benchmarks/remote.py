"""The ResNet-50 pipeline through an HTTP cache: a restore beside a cold build, and what a fine-tune moves.

python -m benchmarks.remote [--rounds 3] [--signed]

It needs nginx. Times are those of whole commands, and bytes are counted by the server, headers included.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from safetensors.numpy import load_file, save_file

from benchmarks.pipeline import PROGRAMS, Bench, show
from tests.servers import nginx

WEIGHTS = "checkpoint/model.safetensors"

# A child's peak starts from its parent's, so a small process stands between this one and the build.
MEASURED = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
report = json.loads(subprocess.check_output(sys.argv[1:]))
seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
ran = [a["kind"] for t in report["targets"].values() for a in t["actions"] if a["status"] != "cached"]
print(json.dumps([seconds, peak * (1 if sys.platform == "darwin" else 1024), ran]))
"""


class Team:
    """Machines that each have a clone and a store of their own, and share one remote."""

    def __init__(self, bench: Bench, variables: dict[str, str]) -> None:
        self._bench = bench
        self._variables = variables
        self._log = bench.folder / "nginx/access.log"

    def clone(self, machine: str) -> None:
        folder = self._bench.folder
        for old in (machine, f"{machine}-store"):
            shutil.rmtree(folder / old, ignore_errors=True)
        shutil.copytree(folder / "resnet", folder / machine, ignore=shutil.ignore_patterns("build"))

    def build(self, machine: str, *, restores: bool) -> tuple[float, int]:
        """Its seconds, and its peak memory."""
        self._log.write_text("")
        argv = [PROGRAMS / "compile", "build", "resnet", "--json", "--require-remote"]
        variables = self._variables | {"MODELMAKE_CACHE_DIR": str(self._bench.folder / f"{machine}-store")}
        _, output = self._bench.time(machine, sys.executable, "-c", MEASURED, *argv, **variables)
        seconds, peak, ran = json.loads(output)
        if bool(ran) == restores:
            sys.exit(f"on {machine}, {ran or 'nothing'} ran")
        return seconds, peak

    def traffic(self, title: str, model_size: int) -> None:
        """Of the last build."""
        requests = [line.split() for line in self._log.read_text().splitlines()]
        up, down = (sum(int(request[column]) for request in requests) for column in (1, 2))
        shares = f"{up / model_size:6.1%} of the model up, {down / model_size:6.1%} down"
        print(f"{title:<42} {shares}, in {len(requests)} requests")


def fine_tune(path: Path) -> None:
    tensors = load_file(path)
    last = {name: value * 1.01 for name, value in tensors.items() if name.startswith("classifier.")}
    save_file(tensors | last, path, metadata={"format": "pt"})


def measure(bench: Bench, team: Team, rounds: int) -> None:
    team.clone("author")
    team.build("author", restores=False)
    size = (bench.folder / "author/build/resnet/model.onnx").stat().st_size
    team.traffic("first build", size)

    colds, restores = [], []
    for _ in range(rounds):
        colds.append(bench.cold("resnet"))
        team.clone("runner")
        restores.append(team.build("runner", restores=True))
    team.traffic("restore in a fresh clone", size)
    show("restore", statistics.median(s for s, _ in restores), "cold build", statistics.median(colds))
    print(f"a restore's peak memory is {max(peak for _, peak in restores) / 1e6:.0f} MB")

    fine_tune(bench.folder / "author" / WEIGHTS)
    team.build("author", restores=False)
    team.traffic("last layer fine-tuned", size)
    shutil.copy(bench.folder / "author" / WEIGHTS, bench.folder / "runner" / WEIGHTS)
    team.build("runner", restores=True)
    team.traffic("restore where the old version is", size)
    team.clone("newcomer")
    fine_tune(bench.folder / "newcomer" / WEIGHTS)
    fine_tune(bench.folder / "newcomer" / WEIGHTS)
    team.build("newcomer", restores=False)
    team.traffic("fine-tuned again, with an empty store", size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--signed", action="store_true", help="sign entries, and name blobs by SHA-256")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, nginx(Path(folder) / "nginx") as address:
        bench = Bench(Path(folder))
        bench.environment.pop("MODELMAKE_REMOTE", None)
        variables = {"MODELMAKE_REMOTE": address, "MODELMAKE_REMOTE_KEY": "a key" if arguments.signed else ""}
        measure(bench, Team(bench, variables), arguments.rounds)


if __name__ == "__main__":
    main()
