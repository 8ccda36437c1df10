"""The limits of each kind of gate, and their verdicts. Planning judges by them, and so does `auto_exclude`.

Each `judge` takes the model's "figure", and the "baseline"'s if that is known.
"""

import math
from collections.abc import Mapping
from typing import Any

from modelmake.core.base.units import spell_size, spell_time
from modelmake.core.graph.action import StageArgs
from modelmake.core.graph.gate import GateStatus, Verdict
from modelmake.core.store.bundle import Bundle
from modelmake.stage_args.measure import NOT_RUN, MetricArgs


class MetricLimits(StageArgs):
    """The limits of a `Metric`."""

    name: str
    data: str
    baseline_name: str
    is_lower_better: bool
    at_least: float | None
    at_most: float | None
    max_drop: float | None
    is_drop_relative: bool

    def judge(self, figures: Mapping[str, Bundle]) -> Verdict:
        own, theirs = figures["figure"].data, figures.get("baseline", Bundle()).data
        value, baseline = own.get("value"), theirs.get("value")
        verdict = Verdict(kind="metric", name=self.name, status="not run", summary="", value=value)
        verdict["data"] = self.data
        if value is None:
            return verdict | {"summary": f"{self.name} cannot be measured here: {own[NOT_RUN]}"}
        bounds = [("at_least", self.at_least, 1, ""), ("at_most", self.at_most, -1, "")]
        if baseline is not None:
            verdict["baseline"] = {"name": self.baseline_name, "value": baseline}
            bounds += self._drop(baseline)
        given = [bound for bound in bounds if bound[1] is not None]
        digits = _digits(value, [baseline, *(limit for _, limit, _, _ in given)])
        missed = [
            f"{'below' if sign > 0 else 'above'} the limit of {limit:.{digits}g} ({said or keyword})"
            for keyword, limit, sign, said in given
            # The difference of two shares is seldom exact.
            if limit is not None
            and sign * (value - limit) < 0
            and not math.isclose(value, limit, rel_tol=1e-12)
        ]
        summary = f"{self.name} is {value:.{digits}g}" + "".join(f", {text}" for text in missed)
        status: GateStatus = "failed" if missed else "passed"
        if baseline is not None:
            summary += f"; the baseline, {self.baseline_name}, has {baseline:.{digits}g}"
        elif self.max_drop is not None and not missed:
            status = "not run"
            summary += f", but the baseline, {self.baseline_name}, cannot be measured here: {theirs[NOT_RUN]}"
        return verdict | {"status": status, "summary": summary}

    def _drop(self, baseline: float) -> list[tuple[str, float | None, int, str]]:
        if self.max_drop is None:
            return []
        sign = -1 if self.is_lower_better else 1
        drop = self.max_drop * abs(baseline) if self.is_drop_relative else self.max_drop
        said = f"{100 * self.max_drop:g}%" if self.is_drop_relative else f"{self.max_drop:g}"
        return [("max_drop", baseline - sign * drop, sign, f"max_drop={said}")]


class MetricGate(StageArgs):
    """A `Metric` as `auto_exclude` holds its trials to it. Each trial takes the place of the model."""

    limits: MetricLimits
    measuring: MetricArgs
    baseline: Bundle | None


class SizeLimits(StageArgs):
    """The limit of a `Size`. Its figures are the files themselves, and a source may have several bundles."""

    at_most: float | None
    is_share: bool
    source_size: int = 0
    """That of a source which is in no bundle, such as a Keras file."""

    def judge(self, figures: Mapping[str, Bundle]) -> Verdict:
        size = figures["files"].size
        verdict = Verdict(kind="size", name="size", status="passed", summary="", value=size)
        source = self.source_size + sum(bundle.size for name, bundle in figures.items() if name != "files")
        limit = self.at_most * source if self.at_most and self.is_share else self.at_most
        is_close = limit is not None and spell_size(limit) == spell_size(size)
        spell = "{:,.0f} B".format if is_close else spell_size
        summary = f"size is {spell(size)}"
        if limit is not None and size > limit:
            share = f"={100 * limit / source:g}%" if self.is_share and source else ""
            summary += f", above the limit of {spell(limit)} (at_most{share})"
            verdict["status"] = "failed"
        if source:
            verdict["baseline"] = {"name": "its source", "value": source}
            summary += f"; its source has {spell(source)}"
        return verdict | {"summary": summary}


class LatencyLimits(StageArgs):
    """The limits of a `Latency`. Times are in milliseconds. One figure has both sides."""

    baseline_name: str
    at_most: float | None
    min_speedup: float | None

    def judge(self, figures: Mapping[str, Bundle]) -> Verdict:
        own = figures["figure"].data
        verdict = Verdict(
            kind="latency", name="latency", status="not run", summary="", value=own.get("value")
        )
        if NOT_RUN in own:
            return verdict | {"summary": f"latency cannot be measured here: {own[NOT_RUN]}"}
        verdict["spread"] = low, high = own["spread"]
        summary, statuses = (
            f"latency is {spell_time(own['value'])} ({spell_time(low)[:-3]} to {spell_time(high)})",
            [],
        )
        if self.at_most is not None:
            statuses.append(_status(fails=low > self.at_most, passes=high <= self.at_most))
            summary += _against(statuses[-1], "above", f"{spell_time(self.at_most)} (at_most)")
        paired: Mapping[str, Any] = figures["baseline"].data if "baseline" in figures else own
        if "speedup" in paired:
            verdict["baseline"] = {"name": self.baseline_name, "value": paired["baseline"]}
            verdict["speedup"] = paired["speedup"]
            verdict["speedup_spread"] = low, high = paired["speedup_spread"]
            summary += (
                f"; the baseline, {self.baseline_name}, takes {spell_time(paired['baseline'])}, "
                f"so the speedup is {paired['speedup']:.3g} ({low:.3g} to {high:.3g})"
            )
            if self.min_speedup is not None:
                statuses.append(_status(fails=high < self.min_speedup, passes=low >= self.min_speedup))
                summary += _against(statuses[-1], "below", f"{self.min_speedup:g} (min_speedup)")
        elif self.min_speedup is not None:
            statuses.append("not run")
            summary += f", but the baseline, {self.baseline_name}, cannot run here: {own['baseline_not_run']}"
        worst_first: tuple[GateStatus, ...] = ("failed", "not run", "inconclusive")
        worst: GateStatus = next((status for status in worst_first if status in statuses), "passed")
        return verdict | {"status": worst, "summary": summary}


def _status(*, fails: bool, passes: bool) -> GateStatus:
    return "failed" if fails else "passed" if passes else "inconclusive"


def _against(status: GateStatus, side: str, limit: str) -> str:
    words = {
        "failed": f", {side} the limit of {limit}",
        "inconclusive": f", and the limit of {limit} lies within that",
    }
    return words.get(status, "")


def _digits(value: float, others: list[float | None]) -> int:
    """The fewest digits, from 4 up, at which `value` looks unlike the numbers that differ from it."""
    differing = [other for other in others if other is not None and not math.isclose(other, value)]
    return next((n for n in range(4, 10) if all(f"{value:.{n}g}" != f"{o:.{n}g}" for o in differing)), 10)
