"""The rule that joins several ONNX models into one."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Unpack

from modelmake.core.base.errors import suggest
from modelmake.rules.actions.composite import composite
from modelmake.rules.base.rule import Artifact, Data, Rule, Source, Target
from modelmake.rules.inputs.libraries import checked_libraries
from modelmake.rules.inputs.onnx_source import source_label
from modelmake.rules.keywords.options import OnnxOptions
from modelmake.rules.merge.wiring import Wiring


def merge(
    name: str,
    parts: Sequence[Source] | Mapping[str, Source],
    *,
    io_maps: Sequence[Iterable[tuple[str, str]]] | None = None,
    connect: Mapping[str, str] | None = None,
    prefixes: Sequence[str] | Mapping[str, str] | None = None,
    prefix_io: bool = False,
    outputs: Sequence[str] | Mapping[str, str] | None = None,
    libraries: Data | Sequence[Data] = (),
    **options: Unpack[OnnxOptions],
) -> Target:
    """Make one ONNX model of several. With no wiring, each part's output feeds the next part's input.

    Args:
        name: The target's name.
        parts: Targets, their names or locations. As a dict, its keys name them in `connect` and `outputs`.
        io_maps: `io_maps[i]` lists the `(output, input)` pairs between parts `i` and `i + 1`.
        connect: Any wiring without a cycle, as `{"head.x": "trunk.features"}`. The source may be another
            part's input, which is then shared, or a name without a dot: a new input of the composite.
        prefixes: What the names inside each part start with. By default "K00-", "K01-" and so on.
        prefix_io: Prefix the composite's inputs and outputs too, and not only where their names clash.
        outputs: The composite's outputs, as `["trunk.features", "scores"]` or `{"new name": "head.y"}`.
            By default, those that feed no other part.
        libraries: Shared libraries of the ONNX Runtime custom operators that its parts use.
    """
    rule = Rule(merge, name, options, OnnxOptions)
    if not isinstance(parts, list | tuple | Mapping) or not parts:
        raise rule.error(f"parts must be a list or a dict of one or more models, not {parts!r}.")
    sources = list(parts.values() if isinstance(parts, Mapping) else parts)
    keys = [source_label(rule, source) for source in sources]
    if isinstance(parts, Mapping):
        keys = list(parts)
        if not all(isinstance(key, str) and key for key in keys):
            raise rule.error(f"the keys of parts must be names, not {keys!r}.")
    wiring = Wiring(rule, keys)
    links = wiring.links(io_maps, connect)
    part_prefixes = _prefixes(rule, keys, prefixes)
    prefix_io = rule.flag("prefix_io", prefix_io)
    order, chosen = wiring.order(links), wiring.outputs(outputs)
    library_files = checked_libraries(rule, libraries)

    def plan() -> Artifact:
        return composite(
            rule,
            sources,
            keys,
            prefixes=part_prefixes,
            prefix_io=prefix_io,
            order=order,
            links=links,
            outputs=chosen,
            libraries=library_files,
        )

    return rule.declare(plan)


def _prefixes(rule: Rule, keys: Sequence[str], given: Sequence[str] | Mapping[str, str] | None) -> list[str]:
    prefixes = [f"K{part:02d}-" for part in range(len(keys))]
    if isinstance(given, Mapping):
        for key in given:
            if key not in keys:
                raise rule.error(f'prefixes has "{key}", which is not a part.{suggest(str(key), keys)}')
        prefixes = [given.get(key, default) for key, default in zip(keys, prefixes, strict=True)]
    elif given is not None:
        prefixes = list(given) if isinstance(given, list | tuple) else []
    if len(prefixes) != len(keys) or not all(isinstance(entry, str) for entry in prefixes):
        raise rule.error(f"prefixes must be one string for each of the {len(keys)} parts, not {given!r}.")
    if len(set(prefixes)) < len(prefixes):
        raise rule.error(f"prefixes must differ from each other, unlike {prefixes!r}.")
    return prefixes
