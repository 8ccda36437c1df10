"""Checks the keywords of `export` that say how the model is called, and turns them into plain data."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from modelmake.core.base.errors import suggest
from modelmake.rules.base.keyword_checker import as_list
from modelmake.rules.base.rule import Rule
from modelmake.rules.inputs.torch_source import FLOATS
from modelmake.rules.keywords.ranges import checked_ranges
from modelmake.stage_args.dimensions import is_formula, names_of, solving_order, subtracts_a_name
from modelmake.stage_args.export import DeclaredInput

_DTYPES = (*FLOATS, "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool")
_TORCH_SPELLINGS = {"float": "float32", "half": "float16", "double": "float64", "long": "int64"}
_SPEC = re.compile(r"\s*([\w.]+)\s*\[(.*)\]\s*")
_NAME = re.compile(r"\b([^\W\d]\w*)(?:\s*=\s*([0-9]+)\b)?")
_EXAMPLE = '"float32[batch,3,224,224]"'


class CallParser:
    """Parses those keywords, and collects the example sizes and the ranges that they state."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self.examples: dict[str, int] = {}
        self.ranges: dict[str, list[int | None]] = {}
        self._dimensions: set[str] = set()

    def inputs(self, inputs: Mapping[str, Any] | None) -> list[DeclaredInput] | None:
        if self._rule.expect("inputs", inputs, Mapping, f'a dict like {{"x": {_EXAMPLE}}}') is None:
            return None
        declared = list(self._leaves(inputs, ()))
        dims = [dim for entry in declared for dim in entry["dims"] if isinstance(dim, str)]
        known = dict(solving_order(dims))
        for dim in dims:
            if unknown := [f'"{name}"' for name in names_of(dim) if name not in known]:
                raise self._rule.error(
                    f'the shapes of the inputs do not tell {" and ".join(unknown)} from "{dim}".\n'
                    "Give such a name an axis of its own, or use one name for the whole."
                )
        return declared

    def names(self, keyword: str, names: Sequence[str] | str | None) -> list[str]:
        self._rule.expect(keyword, names, (list, tuple, str), "a list of names")
        listed = as_list(names)
        for position, name in enumerate(listed):
            if not isinstance(name, str) or not name:
                raise self._rule.error(f"{keyword} must be a list of names, but has {name!r}.")
            if name in listed[:position]:
                raise self._rule.error(f'{keyword} has "{name}" twice.')
        return listed

    def dynamic_axes(self, axes_by_name: Mapping[str, Any] | None) -> dict[str, list[tuple[int, str | None]]]:
        example = 'a dict like {"x": {0: "batch"}} or {"x": [0]}'
        spelled = {}
        for name, axes in (self._rule.expect("dynamic_axes", axes_by_name, Mapping, example) or {}).items():
            self._rule.expect("dynamic_axes", axes, (Mapping, list, tuple), example)
            labels = axes if isinstance(axes, Mapping) else dict.fromkeys(axes or ())
            for axis, label in labels.items():
                self._rule.expect("dynamic_axes", axis, int, example)
                self._rule.expect("dynamic_axes", label, str, example)
            spelled[name] = list(labels.items())
        return spelled

    def dynamic_shapes(self, shapes: Any) -> Any:
        """Replace each `torch.export.Dim` with its name, and note its range. `Dim.DYNAMIC` has no name.

        A derived one, such as `2 * Dim("n")`, becomes `{"formula": "2*n"}`.
        """
        if isinstance(shapes, Mapping):
            return {key: self.dynamic_shapes(entry) for key, entry in shapes.items()}
        if isinstance(shapes, list | tuple):
            return [self.dynamic_shapes(entry) for entry in shapes]
        if not type(shapes).__module__.startswith("torch.export"):
            return self._rule.plain("dynamic_shapes", shapes)
        if hasattr(shapes, "type"):
            return None if shapes.type.name == "STATIC" else ""
        if hasattr(shapes, "root"):
            root = self.dynamic_shapes(shapes.root)
            return root if shapes.__name__ == root else {"formula": shapes.__name__}
        self.ranges[shapes.__name__] = [
            n if type(n) is int and n > 0 else None for n in (shapes.min, shapes.max)
        ]
        return shapes.__name__

    def add_ranges(self, ranges: Mapping[str, Any] | None, *, all_are_known: bool) -> None:
        """Check and add `ranges`. Without `all_are_known`, the stage checks their names instead."""
        rule = self._rule
        for name, (low, high) in checked_ranges(rule, ranges).items():
            if all_are_known and name not in self._dimensions:
                hint = suggest(name, self._dimensions)
                raise rule.error(f'ranges has "{name}", which is no dimension of the inputs.{hint}')
            example = self.examples.get(name)
            if example is not None and not (low or 0) <= example <= (high or example):
                raise rule.error(
                    f'the example size of "{name}", {example}, is outside its range {(low, high)}.'
                )
            self.ranges[name] = [low, high]

    def _leaves(self, value: Any, place: tuple[str | int, ...]) -> Iterator[DeclaredInput]:
        where = "inputs" + "".join(f"[{key!r}]" for key in place)
        if isinstance(value, Mapping):
            for key, item in value.items():
                if not isinstance(key, str) or not key:
                    raise self._rule.error(f"the keys of {where} must be names, not {key!r}.")
                yield from self._leaves(item, (*place, key))
        elif isinstance(value, list | tuple) and not any(isinstance(item, int) for item in value):
            for index, item in enumerate(value):
                yield from self._leaves(item, (*place, index))
        elif value is None:
            yield {"place": list(place), "dtype": None, "dims": []}
        elif isinstance(value, str) and (spec := _SPEC.fullmatch(value)):
            dtype = spec[1].lower().removeprefix("torch.")
            dtype = self._rule.choice(f"the dtype of {where}", _TORCH_SPELLINGS.get(dtype, dtype), _DTYPES)
            dims = [self._dim(where, dim.strip()) for dim in spec[2].split(",")] if spec[2].strip() else []
            yield {"place": list(place), "dtype": dtype, "dims": dims}
        else:
            raise self._rule.error(f'{where} must be "dtype[dims]", such as {_EXAMPLE}, not {value!r}.')

    def _dim(self, where: str, text: str) -> int | str:
        if text.isascii() and text.isdigit():
            return int(text)
        dim = _NAME.sub(r"\1", text)
        if not _NAME.fullmatch(text) and (not is_formula(dim) or subtracts_a_name(dim)):
            raise self._rule.error(
                f'{where} has the dimension "{text}".\n'
                'Write a size, or a name for a dynamic one, with an example size if you like: "seq=16". '
                'Names can be added and multiplied: "past+seq", "2*n-1".'
            )
        for name, example in _NAME.findall(text):
            self._dimensions.add(name)
            if example and self.examples.setdefault(name, int(example)) != int(example):
                raise self._rule.error(
                    f'"{name}" has two example sizes, {self.examples[name]} and {example}.\n'
                    "One name stands for one size, so rename one of them."
                )
        return re.sub(r"\((\w+)\)", r"\1", dim)
