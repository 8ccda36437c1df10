"""What the sections of one run share."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.harness import BenchError, Checkout, Ran
from benchmarks.results import Results, Verdict
from benchmarks.sources import MODELS, lay_out, pretrained, stand_in


@dataclass(frozen=True)
class Bench:
    scratch: Path
    kept: Path
    """Holds what later runs reuse: the peers' virtual environments, and the stand-in models."""
    results: Results
    tools: list[str]
    rounds: int
    tiny: bool
    failures: list[str] = field(default_factory=list)

    def checkpoint(self, model: str) -> Path:
        return stand_in(model, self.kept / "stand-ins") if self.tiny else pretrained(model)

    def checkout(self, project: str, name: str) -> Checkout:
        """Checkouts of one project share a store."""
        checkpoint = self.checkpoint(project) if project in MODELS else None
        folder = lay_out(project, self.scratch / f"{project}-{name}", checkpoint)
        return Checkout(folder, self.scratch / f"{project}-store")

    def empty_checkout(self, name: str) -> Checkout:
        return Checkout(self.scratch / name, self.scratch / f"{name}-store")

    def record(self, name: str, ran: Ran, verdict: Verdict | None = None) -> None:
        self.results.add(name, ran.seconds, ran.peak, verdict)
        print(f"{name:36}{ran.seconds:9.3f} s{ran.peak / 1e6:7.0f} MB  {verdict or ''}", file=sys.stderr)

    def note(self, name: str, value: float, verdict: Verdict | None = None) -> None:
        """A figure that is not the time of a whole command."""
        self.results.add(name, value, verdict=verdict)
        print(f"{name:36}{value:9.4g}  {verdict or ''}", file=sys.stderr)

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """A run is long, so it goes on after a failure."""
        try:
            yield
        except Exception as error:
            self.failures.append(name)
            detail = error if isinstance(error, BenchError) else traceback.format_exc()
            print(f"error: {name}: {detail}", file=sys.stderr)
