"""The results as Markdown tables."""

from collections.abc import Iterable, Sequence
from statistics import median

from benchmarks.harness import Ran
from benchmarks.pipeline import SCENARIOS, same_as_cold
from benchmarks.ratios import RATIOS, Ratio
from benchmarks.results import Results, Series
from benchmarks.tools import TOOLS

NOT_MEASURED = "Not measured yet."


def seconds(value: float) -> str:
    return f"{value * 1000:.3g} ms" if abs(value) < 0.1 else f"{value:.3g} s"


def megabytes(value: float) -> str:
    return f"{value / 1e6:,.0f} MB"


def timed(samples: Sequence[float]) -> str:
    """The median time, half the range of the samples, and their number."""
    middle, reach = median(samples), (max(samples) - min(samples)) / 2
    spread = "once" if len(samples) == 1 else f"±{reach / middle:.0%} of {len(samples)}"
    return f"{seconds(middle)} ({spread})"


def cost(runs: Sequence[Ran]) -> str:
    """The time of some runs, and their highest peak of memory."""
    return f"{timed([ran.seconds for ran in runs])}, {megabytes(max(ran.peak for ran in runs))}"


def times_as_long(runs: Sequence[Ran], others: Sequence[Ran]) -> float:
    return median(ran.seconds for ran in runs) / median(ran.seconds for ran in others)


def fault(series: Series) -> str | None:
    return next((verdict for verdict in ("wrong", "stale") if verdict in series.verdicts), None)


def mark(results: Results, series: Series) -> str:
    """Daggers for a figure that is not from the main machine."""
    return "†" * results.machines().index(series.machine)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Padded, so that it reads in a terminal too."""
    rows = [header, *rows]
    if len(rows) == 1:
        return NOT_MEASURED
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def pipeline(results: Results) -> str:
    def cell(scenario: str, tool: str) -> str:
        if same_as_cold(tool, scenario):
            return "as cold"
        if not (series := results.series.get(f"{scenario}/{tool}")):
            return "not run"
        figures = f"{timed(series.values)}, {megabytes(max(series.peaks))}"
        figures += mark(results, series)
        return f"{figures}, **{fault(series)}**" if fault(series) else figures

    tools = [tool for tool in TOOLS if f"cold/{tool}" in results.series]
    rows = [
        [title, *(cell(name, tool) for tool in tools)] for name, (title, *_) in SCENARIOS.items() if tools
    ]
    return table(["scenario", *(TOOLS[tool].title for tool in tools)], rows)


def ratio_row(ratio: Ratio, results: Results) -> list[str]:
    sides = [[results.series[name] for name in names] for names in (ratio.ours, ratio.theirs)]
    ours, theirs = (
        figure(*(series.median for series in side))
        for figure, side in zip((ratio.our_figure, ratio.their_figure), sides, strict=True)
    )

    def shown(value: float, side: list[Series]) -> str:
        if ratio.unit != "seconds":
            return megabytes(value) if ratio.unit else f"{value:.4g}"
        if len(side) > 1:
            return seconds(value)
        return timed(side[0].values) + (f", {megabytes(max(side[0].peaks))}" if side[0].peaks else "")

    reached = f"{theirs / ours:.3g}× as fast" if ratio.is_speedup else f"{ours / theirs:.2f}× as much"
    if len({series.run for side in sides for series in side}) > 1:
        reached += ", in two runs"
    if faults := [fault(series) for series in sides[0] if fault(series)]:
        reached += f", **{faults[0]}**"
    scenario = ratio.scenario + mark(results, sides[0][0])
    return [scenario, shown(ours, sides[0]), ratio.peer, shown(theirs, sides[1]), reached]


def ratios(results: Results) -> str:
    measured = [ratio for ratio in RATIOS if {*ratio.ours, *ratio.theirs} <= results.series.keys()]
    header = ["scenario", "modelmake", "against", "which takes", "ratio"]
    text = table(header, [ratio_row(ratio, results) for ratio in measured])
    if measured and len(measured) < len(RATIOS):
        text += f"\n\n{len(RATIOS) - len(measured)} more have not been measured."
    return text


def trivial(results: Results) -> str:
    if not (series := results.series.get("trivial/action")):
        return NOT_MEASURED
    return f"A trivial `custom` action costs {timed(series.values)}.{mark(results, series)}"


def machine(results: Results) -> str:
    lines = [f"{'†' * n} Measured on {name}.".lstrip() for n, name in enumerate(results.machines())]
    return "\n\n".join(lines) or NOT_MEASURED


TABLES = {"machine": machine, "pipeline": pipeline, "ratios": ratios, "trivial": trivial}
