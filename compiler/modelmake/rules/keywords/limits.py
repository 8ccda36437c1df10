"""The keywords that limit what a lossy target may lose: `min_cosine` and its kin."""

from collections.abc import Sequence
from typing import Any

from modelmake.rules.base.keyword_checker import as_list
from modelmake.rules.base.rule import Rule


def checked_limits(
    rule: Rule,
    *,
    min_cosine: float | None,
    min_agreement: float | None,
    min_channel_cosine: float | None,
    judge: str | Sequence[str] | None,
) -> dict[str, Any]:
    """The fields of the check's `Limits` that the rule sets. The check has the defaults for the others."""
    limits: dict[str, Any] = {}
    for keyword, value, lowest, example in (
        ("min_cosine", min_cosine, -1, 0.99),
        ("min_agreement", min_agreement, 0, 0.8),
        ("min_channel_cosine", min_channel_cosine, -1, 0.9),
    ):
        if value is None:
            continue
        if not lowest <= rule.expect(keyword, value, (int, float), "a number") <= 1:
            raise rule.error(
                f"{keyword} must be a number from {lowest} to 1, such as {example}, not {value!r}."
            )
        limits[keyword] = float(value)
    if judge is not None:
        patterns = list(judge) if isinstance(judge, set) else as_list(judge)
        if not patterns or not all(isinstance(pattern, str) and pattern for pattern in patterns):
            raise rule.error(
                f'judge must be the name of an output, a glob, or a list of them, such as ["logits"], '
                f"not {judge!r}."
            )
        limits["judge"] = sorted(patterns)
    return limits
