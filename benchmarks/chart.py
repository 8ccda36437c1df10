"""The pipeline's times as an SVG. It has no background, and its colours hold on white and on black."""

import math

from benchmarks.pipeline import SCENARIOS, same_as_cold
from benchmarks.results import Results, Series
from benchmarks.tables import fault, seconds
from benchmarks.tools import TOOLS

INK = "#767d86"
COLOURS = dict(zip(TOOLS, ("#2f81f7", INK, "#1a9e77", "#a371f7", "#c98a00", "#e5534b"), strict=True))
WIDTH, LEFT, RIGHT, TOP = 720, 145, 90, 34
BAR, STEP, GAP = 8, 11, 12


def _text(x: float, y: float, text: str, anchor: str = "start", size: int = 13) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" font-size="{size}">{text}</text>'


def _box(x: float, y: float, width: float, colour: str, *, filled: bool = True) -> str:
    paint = f'fill="{colour}"' if filled else f'fill="none" stroke="{colour}"'
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR}" {paint}/>'


def chart(results: Results) -> str | None:
    tools = [tool for tool in TOOLS if f"cold/{tool}" in results.series]
    bars: dict[tuple[str, str], Series] = {
        (scenario, tool): series
        for scenario in SCENARIOS
        for tool in tools
        if (series := results.series.get(f"{'cold' if same_as_cold(tool, scenario) else scenario}/{tool}"))
    }
    if not bars:
        return None
    powers = [math.log10(series.median) for series in bars.values()]
    low, high = min(powers) - 0.3, max(powers)
    group = len(tools) * STEP + GAP
    bottom = TOP + len(SCENARIOS) * group - GAP

    def x_of(power: float) -> float:
        return LEFT + (power - low) / (high - low) * (WIDTH - LEFT - RIGHT)

    parts = []
    for power in range(math.ceil(low), math.floor(high) + 1):
        x = x_of(power)
        parts.append(f'<path d="M{x:.0f} {TOP - 4}V{bottom + 2}" stroke="{INK}" stroke-opacity="0.3"/>')
        parts.append(_text(x, bottom + 17, f"{10**power:g} s", "middle"))
    parts.append(_text(LEFT - 10, bottom + 17, "time, log scale", "end"))
    for place, tool in enumerate(tools):
        x = 50 + place * 112
        parts += [_box(x, 8, 12, COLOURS[tool]), _text(x + 17, 16, TOOLS[tool].title)]
    for row, (scenario, (title, *_)) in enumerate(SCENARIOS.items()):
        top = TOP + row * group
        parts.append(_text(LEFT - 10, top + (group - GAP) / 2 + 3, title, "end"))
        for place, tool in enumerate(tools):
            if series := bars.get((scenario, tool)):
                y, end = top + place * STEP, x_of(math.log10(series.median))
                label = ", ".join(filter(None, [seconds(series.median), fault(series)]))
                parts.append(_box(LEFT, y, end - LEFT, COLOURS[tool], filled=not fault(series)))
                parts.append(_text(end + 5, y + BAR, label, size=11))
    size = f'width="{WIDTH}" height="{bottom + 26}" viewBox="0 0 {WIDTH} {bottom + 26}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" fill="{INK}">'
    return "\n".join([head, "<title>The time of each tool in each scenario</title>", *parts, "</svg>", ""])
