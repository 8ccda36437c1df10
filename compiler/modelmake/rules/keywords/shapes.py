"""The keyword `shapes`, which fixes dynamic dimensions."""

from collections.abc import Mapping, Sequence

from modelmake.rules.base.rule import Rule
from modelmake.stage_args.onnx import FixedShapes


def checked_shapes(rule: Rule, shapes: Mapping[str, int | Sequence[int]] | None) -> FixedShapes:
    fixed: dict[str, int | list[int]] = {}
    for name, value in (rule.expect("shapes", shapes, Mapping, 'a dict, such as {"batch": 1}') or {}).items():
        sizes = list(value) if isinstance(value, list | tuple) else [value]
        if not isinstance(name, str) or not all(type(size) is int and 0 < size < 1 << 63 for size in sizes):
            raise rule.error(
                f"shapes[{name!r}] must be a size of 1 or more, or a list of sizes, not {value!r}."
            )
        fixed[name] = value if isinstance(value, int) else list(value)
    return dict(sorted(fixed.items()))
