"""The benchmark's own instruments: a figure is only as good as they are."""

import shutil
import sys

import numpy as np
import pytest

from benchmarks import report, tables
from benchmarks.harness import REPOSITORY, BenchError, require, run
from benchmarks.judge import verdict
from benchmarks.results import Results

# The parent fills 100 MB that its two children share, and each child fills 100 MB of its own.
FAMILY = """
import os, time
shared = b"x" * 100_000_000
for _ in range(2):
    if os.fork() == 0:
        own = b"y" * 100_000_000
        time.sleep(1.5)
        os._exit(0)
os.wait(), os.wait()
"""
SCORES, LABELS = np.array([[0.5, 0.2]]), np.array([[3, 7]])
REFERENCES = {"old": (SCORES, LABELS), "new": (100 * SCORES, LABELS)}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells each process's share of a page")
def test_peak_memory_is_the_whole_trees_with_shared_pages_once(tmp_path):
    assert 300e6 < run(tmp_path, "python", "-c", FAMILY).peak < 400e6


def test_a_failed_command_gives_no_figure(tmp_path):
    with pytest.raises(BenchError, match="no such step"):
        run(tmp_path, "sh", "-c", "echo no such step >&2; exit 3")


@pytest.mark.parametrize(
    ("ran", "expect"), [([], {"link"}), (["link"], set()), (["trace", "link"], {"link"})]
)
def test_a_build_that_did_other_work_gives_no_figure(ran, expect):
    document = {"targets": {"net": {"actions": [{"kind": kind, "status": "ran"} for kind in ran]}}}
    with pytest.raises(BenchError, match="expected"):
        require(document, expect)


@pytest.mark.parametrize(
    ("factor", "int8", "expected"),
    [
        (100, False, "right"),
        (1, False, "stale"),
        (101, False, "wrong"),
        (70, True, "right"),
        (1.4, True, "stale"),
        (5000, True, "wrong"),
    ],
)
def test_a_result_is_right_stale_or_wrong(factor, int8, expected):
    assert verdict((factor * SCORES, LABELS), REFERENCES, "new", int8=int8) == expected


def test_the_page_is_written_from_the_saved_results(tmp_path):
    results = Results(tmp_path / "results.json")
    for tool, seconds, judged in (("modelmake", 2, "right"), ("doit", 8, "right"), ("dvc", 2.5, "stale")):
        results.add(f"cold/{tool}", seconds, 10**8, judged)
    results.add("small/modelmake", 2, 10**8)
    results.add("small/scripts", 8, 10**8)
    page = shutil.copy(REPOSITORY / "docs/benchmarks.md", tmp_path / "benchmarks.md")
    report.write(Results(tmp_path / "results.json"), page)

    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in page.read_text().splitlines()]
    assert ["cold", "2 s (once), 100 MB", "8 s (once), 100 MB", "2.5 s (once), 100 MB, **stale**"] in rows
    assert ["12 small exports, cold", "2 s (once), 100 MB", "4× as fast"] in [r[:2] + r[-1:] for r in rows]
    assert "2.5 s, stale" in page.with_suffix(".svg").read_text()


def test_the_page_shows_the_committed_results():
    page = (REPOSITORY / "docs/benchmarks.md").read_text()
    for table in tables.TABLES.values():
        assert table(Results(report.PUBLISHED)) in page, "run `python -m benchmarks.report`"


def test_olive_has_our_versions_of_the_libraries():
    ours, olives = (
        dict(line.split("==") for line in (REPOSITORY / name).read_text().splitlines() if "==" in line)
        for name in ("constraints.txt", "benchmarks/peers/olive.txt")
    )
    for library in ("torch", "transformers", "onnx", "onnxruntime"):
        assert olives[library] == ours[library]
