"""Checks the limits that a gate is given, and puts them in the units that it is judged in."""

import math
import re

from modelmake.core.base.units import parse_size
from modelmake.rules.base.rule import Rule
from modelmake.rules.keywords.gates import Latency, Metric, Size
from modelmake.stage_args.gate_limits import LatencyLimits, MetricLimits, SizeLimits
from modelmake.stage_args.measure import LOWER_IS_BETTER

_NUMBER = r"\s*(\d+(?:\.\d*)?|\.\d+)\s*"
_MILLISECONDS = {"s": 1e3, "ms": 1.0, "us": 1e-3, "µs": 1e-3, "μs": 1e-3}


def metric_limits(rule: Rule, gate: Metric, name: str, data: str, baseline_name: str) -> MetricLimits:
    at_least, at_most = (_bound(rule, gate, keyword) for keyword in ("at_least", "at_most"))
    if at_least is not None and at_most is not None and at_least > at_most:
        raise rule.error(f"no {name} is at least {at_least:g} and at most {at_most:g}. Swap the two.")
    share = _share(gate.max_drop)
    drop = share if share is not None else _number(rule, "max_drop", gate.max_drop, 'a number, or like "5%"')
    if drop is not None and drop < 0:
        raise rule.error(f"max_drop must be zero or more, not {gate.max_drop!r}.")
    if gate.name in ("accuracy", "top5") and drop is not None and drop >= 1:
        raise rule.error(
            f"max_drop={gate.max_drop!r} lets any model pass, since {gate.name} runs from 0 to 1.\n"
            "For one point, write 0.01."
        )
    return MetricLimits(
        name=name,
        data=data,
        baseline_name=baseline_name,
        is_lower_better=gate.name in LOWER_IS_BETTER,
        at_least=at_least,
        at_most=at_most,
        max_drop=drop,
        is_drop_relative=share is not None,
    )


def size_limits(rule: Rule, gate: Size) -> SizeLimits:
    given, share = gate.at_most, _share(gate.at_most)
    size = parse_size(given) if isinstance(given, str) else given
    is_size = isinstance(size, int | float) and not isinstance(size, bool) and 1 <= size < math.inf
    if given is not None and not (share or is_size):
        raise rule.error(f'at_most of Size must be like "30MB", or like "30%" of the source, not {given!r}.')
    return SizeLimits(at_most=share or size, is_share=bool(share))


def latency_limits(rule: Rule, gate: Latency, baseline_name: str) -> LatencyLimits:
    match = re.fullmatch(rf"{_NUMBER}({'|'.join(_MILLISECONDS)})\s*", str(gate.at_most).lower())
    if gate.at_most is not None and not (match and float(match[1])):
        raise rule.error(f'at_most of Latency must be a time such as "20ms" or "1.5s", not {gate.at_most!r}.')
    return LatencyLimits(
        baseline_name=baseline_name,
        at_most=float(match[1]) * _MILLISECONDS[match[2]] if match else None,
        min_speedup=rule.positive("min_speedup", gate.min_speedup),
    )


def _bound(rule: Rule, gate: Metric, keyword: str) -> float | None:
    given = getattr(gate, keyword)
    if (bound := _share(given) if gate.name != "perplexity" else None) is None:
        bound = _number(rule, keyword, given, "a number")
    if gate.name in ("accuracy", "top5") and bound is not None and not 0 <= bound <= 1:
        raise rule.error(f'{gate.name} runs from 0 to 1, so {keyword} is like 0.95 or "95%", not {given!r}.')
    return bound


def _number(rule: Rule, keyword: str, value: float | str | None, example: str) -> float | None:
    rule.expect(keyword, value, (int, float), example)
    if value is not None and not math.isfinite(float(value)):
        raise rule.error(f"{keyword} must be {example}, not {value!r}.")
    return None if value is None else float(value)


def _share(value: object) -> float | None:
    match = re.fullmatch(rf"{_NUMBER}%\s*", value) if isinstance(value, str) else None
    return float(match[1]) / 100 if match else None
