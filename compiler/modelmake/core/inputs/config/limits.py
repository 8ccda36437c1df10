"""The limits on the size and depth of a config."""

MAX_BYTES = 16 << 20
MAX_DEPTH = 100
MAX_VALUES = 1_000_000

TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep.\nFlatten it."
TOO_MANY = (
    f"it holds more than {MAX_VALUES:,} values, with any aliases expanded.\n"
    "Move bulk data to a file that the model reads."
)


def check_limits(value: object) -> None:
    """Raise ValueError if a parsed value is too deep or too large, or holds a set."""
    level, count = [value], 0
    for _ in range(MAX_DEPTH + 1):
        below: list[object] = []
        for item in level:
            if isinstance(item, set):
                raise ValueError("it holds a set, whose order is not defined.\nUse a list.")
            if isinstance(item, (dict, list, tuple)):
                below += item.values() if isinstance(item, dict) else item
                if count + len(below) > MAX_VALUES:
                    raise ValueError(TOO_MANY)
        if not below:
            return
        level, count = below, count + len(below)
    raise ValueError(TOO_DEEP)
