"""The ResNet-50 pipeline through an HTTP cache: a restore beside a cold build, and what a fine-tune moves.

python -m benchmarks.remote [--rounds 3] [--signed]

It needs nginx. Times are those of whole commands, and bytes are counted by the server, headers included.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from safetensors.numpy import load_file, save_file

from benchmarks.harness import Checkout, Ran, kinds_run
from benchmarks.sources import WEIGHTS, lay_out, pretrained
from benchmarks.tables import cost, times_as_long
from tests.servers import nginx


class Team:
    """Machines that each have a clone and a store of their own, and share one remote."""

    def __init__(self, folder: Path, variables: dict[str, str]) -> None:
        self._folder = folder
        self._variables = variables
        self._log = folder / "nginx/access.log"

    def clone(self, machine: str) -> None:
        folder = self._folder
        for old in (machine, f"{machine}-store"):
            shutil.rmtree(folder / old, ignore_errors=True)
        shutil.copytree(folder / "resnet", folder / machine, ignore=shutil.ignore_patterns("build"))

    def build(self, machine: str, *, restores: bool) -> Ran:
        self._log.write_text("")
        checkout = Checkout(self._folder / machine, self._folder / f"{machine}-store")
        arguments = ("build", "converted", "--json", "--require-remote")
        built = checkout.compile(*arguments, **self._variables)
        ran = kinds_run(json.loads(built.output))
        if bool(ran) == restores:
            sys.exit(f"on {machine}, {ran or 'nothing'} ran")
        return built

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


def measure(folder: Path, team: Team, rounds: int) -> None:
    team.clone("author")
    team.build("author", restores=False)
    size = (folder / "author/build/converted/model.onnx").stat().st_size
    team.traffic("first build", size)

    colds, restores = [], []
    for _ in range(rounds):
        colds.append(Checkout(folder / "resnet", folder / "store").cold("converted"))
        team.clone("runner")
        restores.append(team.build("runner", restores=True))
    team.traffic("restore in a fresh clone", size)
    print(f"a restore: {cost(restores)}; a cold build: {cost(colds)}: {times_as_long(colds, restores):.1f}×")

    fine_tune(folder / "author" / WEIGHTS)
    team.build("author", restores=False)
    team.traffic("last layer fine-tuned", size)
    shutil.copy(folder / "author" / WEIGHTS, folder / "runner" / WEIGHTS)
    team.build("runner", restores=True)
    team.traffic("restore where the old version is", size)
    team.clone("newcomer")
    fine_tune(folder / "newcomer" / WEIGHTS)
    fine_tune(folder / "newcomer" / WEIGHTS)
    team.build("newcomer", restores=False)
    team.traffic("fine-tuned again, with an empty store", size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--signed", action="store_true", help="sign entries, and name blobs by SHA-256")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, nginx(Path(folder) / "nginx") as address:
        lay_out("resnet", Path(folder) / "resnet", pretrained("resnet"))
        variables = {"MODELMAKE_REMOTE": address, "MODELMAKE_REMOTE_KEY": "a key" if arguments.signed else ""}
        measure(Path(folder), Team(Path(folder), variables), arguments.rounds)


if __name__ == "__main__":
    main()
