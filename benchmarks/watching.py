"""A running `compile watch`, and the time from an edit to its report."""

import json
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Set
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness import (
    PATIENCE,
    PROGRAMS,
    BenchError,
    Checkout,
    environment,
    kinds_run,
    memory_of,
    require,
)


class Watch:
    def __init__(self, process: subprocess.Popen[str], log: Path) -> None:
        self._process = process
        self._log = log
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def next_build(self) -> dict[str, Any]:
        try:
            line = self._lines.get(timeout=PATIENCE)
        except queue.Empty:
            raise BenchError(f"compile watch reported no build in {PATIENCE} s") from None
        if line is None or not (report := json.loads(line))["ok"]:
            raise BenchError(f"compile watch failed:\n{line or ''}{self._log.read_text()}")
        return report

    def rebuild(self, expect: Set[str]) -> float:
        """The seconds from now, just after an edit, until a build that did some work is reported."""
        start = time.perf_counter()
        while not kinds_run(report := self.next_build()):
            pass
        seconds = time.perf_counter() - start
        require(report, expect)
        return seconds

    def memory(self) -> int:
        """Once it is idle: just after a report, it is still tidying up."""
        time.sleep(1)
        process = psutil.Process(self._process.pid)
        return memory_of([process, *process.children(recursive=True)])

    def _read(self) -> None:
        for line in self._process.stdout or ():
            self._lines.put(line)
        self._lines.put(None)


@contextmanager
def watching(checkout: Checkout, *targets: str) -> Iterator[Watch]:
    """It is entered once the first build is done."""
    log = checkout.folder.with_suffix(".log")
    with log.open("w") as errors:
        process = subprocess.Popen(
            [PROGRAMS / "compile", "watch", *targets, "--json"],
            cwd=checkout.folder,
            env=environment(MODELMAKE_CACHE_DIR=str(checkout.store)),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        )
    try:
        watch = Watch(process, log)
        watch.next_build()
        yield watch
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            print("warning: compile watch did not end on SIGTERM, and was killed", file=sys.stderr)
            process.kill()
            process.wait()
