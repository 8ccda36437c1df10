"""The figures, in a JSON file that is saved after every sample."""

import json
import os
import platform
import re
import statistics
import time
from collections import Counter
from importlib.metadata import version
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

Verdict = Literal["right", "stale", "wrong"]


class Series(NamedTuple):
    run: str
    values: list[float]
    peaks: list[int]
    verdicts: list[Verdict]
    machine: str

    @property
    def median(self) -> float:
        return statistics.median(self.values)


class Results:
    """A series is named "scenario/tool". Measuring one again replaces it, and leaves the others."""

    def __init__(self, path: Path) -> None:
        saved = json.loads(path.read_text()) if path.exists() else {"runs": {}, "series": {}}
        self.series = {
            name: Series(**fields, machine=saved["runs"][fields["run"]])
            for name, fields in saved["series"].items()
        }
        self._path = path
        self._run = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())

    def add(self, name: str, value: float, peak: int | None = None, verdict: Verdict | None = None) -> None:
        if name not in self.series or self.series[name].run != self._run:
            self.series[name] = Series(self._run, [], [], [], _machine())
        series = self.series[name]
        series.values.append(round(value, 6))
        series.peaks.extend([peak] if peak else [])
        series.verdicts.extend([verdict] if verdict else [])
        self._save()

    def machines(self) -> list[str]:
        """The machines that the figures come from, with the one that has most of them first."""
        return [name for name, _ in Counter(each.machine for each in self.series.values()).most_common()]

    def _save(self) -> None:
        saved = {name: series._asdict() for name, series in sorted(self.series.items())}
        runs = json.dumps({fields["run"]: fields.pop("machine") for fields in saved.values()}, indent=2)
        rows = ",\n".join(f"  {json.dumps(name)}: {json.dumps(fields)}" for name, fields in saved.items())
        new = self._path.with_suffix(".new")
        new.write_text(f'{{"runs": {runs}, "series": {{\n{rows}\n}}}}\n')
        new.replace(self._path)


def _machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "onnxruntime"))
    return (
        f"{os.cpu_count()} cores of {named[1] if named else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}, {libraries}"
    )
