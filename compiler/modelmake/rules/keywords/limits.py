"""The keywords that limit what a lossy target may lose, such as `min_cosine`."""

import math
from collections.abc import Sequence

from modelmake.rules.base.keyword_checker import as_unordered_list
from modelmake.rules.base.rule import Rule
from modelmake.stage_args.verify import QualityLimits


def checked_limits(
    rule: Rule,
    min_cosine: float | None,
    min_agreement: float | None,
    min_channel_cosine: float | None,
    judge: str | Sequence[str] | None,
    max_kl: float | None = None,
) -> QualityLimits:
    """Check the keywords, and gather them as the full check takes them."""
    if max_kl is not None and not 0 <= rule.expect("max_kl", max_kl, (int, float), "a number") < math.inf:
        raise rule.error(f"max_kl must be zero or more, such as 0.5, not {max_kl!r}.")
    return QualityLimits(
        min_cosine=_limit(rule, "min_cosine", min_cosine, lowest=-1, example=0.99),
        min_agreement=_limit(rule, "min_agreement", min_agreement, lowest=0, example=0.8),
        min_channel_cosine=_limit(rule, "min_channel_cosine", min_channel_cosine, lowest=-1, example=0.9),
        max_kl=None if max_kl is None else float(max_kl),
        judge=_judged_outputs(rule, judge),
    )


def _limit(rule: Rule, keyword: str, value: float | None, *, lowest: int, example: float) -> float | None:
    if value is None:
        return None
    if not lowest <= rule.expect(keyword, value, (int, float), "a number") <= 1:
        raise rule.error(f"{keyword} must be a number from {lowest} to 1, such as {example}, not {value!r}.")
    return float(value)


def _judged_outputs(rule: Rule, judge: str | Sequence[str] | None) -> list[str] | None:
    if judge is None:
        return None
    patterns = as_unordered_list(judge)
    if not patterns or not all(isinstance(pattern, str) and pattern for pattern in patterns):
        raise rule.error(
            f'judge must be the name of an output, a glob, or a list of them, such as ["logits"], '
            f"not {judge!r}."
        )
    return sorted(patterns)
