"""The keywords `opset` and `ir_version`."""

from modelmake.rules.base.rule import Rule


def version_in(rule: Rule, keyword: str, version: int | None, known: range) -> int | None:
    """Return `version` if it is None or among the `known`."""
    expected = f"a whole number from {known[0]} to {known[-1]}"
    if rule.expect(keyword, version, int, expected) is not None and version not in known:
        raise rule.error(f"{keyword} must be {expected}, not {version}.")
    return version
