"""The parts of a model, such as an encoder and its decoder, which share their weights.

Until it is linked, a model is one slot graph that holds its parts side by side. So a graph stage needs to
know nothing of them, and rewrites a shared weight once. The metadata lists the parts, and each input and
output is called "<part>/<name>". A graph without that list is a model of one part, "model".
"""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

import onnx

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle
from modelmake.stages.onnx.protos import keep
from modelmake.stages.onnx.scopes import all_graphs, declared_values
from modelmake.stages.onnx.unused import drop_unused_nodes

PARTS = "modelmake.parts"
"""The entry of the metadata that lists the parts, with commas between them."""


def part_names(model: onnx.ModelProto) -> list[str]:
    return next((entry.value for entry in model.metadata_props if entry.key == PARTS), "model").split(",")


def split(model: onnx.ModelProto) -> dict[str, onnx.ModelProto]:
    """Each part as a graph of its own, by name. A model of one part is returned as it is."""
    names = part_names(model)
    return {names[0]: model} if len(names) == 1 else {name: _part(model, name) for name in names}


def require_one_part(model: onnx.ModelProto, label: str) -> None:
    if len(names := part_names(model)) > 1:
        raise StageError(
            f"{label} has several graphs ({', '.join(names)}), and this rule takes one.\n"
            f'Choose it, as in target.part("{names[0]}").'
        )


def with_parts(described: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """A manifest's entries, from those for each part's file: the first part's, and `parts`."""
    parts = {
        PurePosixPath(file).stem: {"file": file}
        | {k: entries[k] for k in ("inputs", "outputs", "dimensions") if k in entries}
        for file, entries in described.items()
    }
    return {**next(iter(described.values())), "parts": parts}


def files_of(model: Bundle, part: str) -> Bundle:
    """The files of one part of a linked model or an engine, with its entries as the data."""
    if len(parts := model.data.get("parts", {})) < 2:
        return model
    return Bundle({name: f for name, f in model.files.items() if name.startswith(f"{part}.")}, parts[part])


def _part(model: onnx.ModelProto, name: str) -> onnx.ModelProto:
    part, prefix = onnx.ModelProto(), f"{name}/"
    part.CopyFrom(model)
    graph = part.graph
    keep(part.metadata_props, lambda entry: entry.key != PARTS)
    keep(graph.output, lambda value: value.name.startswith(prefix))
    needed = drop_unused_nodes(graph)
    keep(graph.initializer, lambda tensor: tensor.name in needed)
    keep(graph.value_info, lambda value: value.name in needed)
    keep(graph.input, lambda value: value.name in needed or value.name.startswith(prefix))
    # Weights may be inputs too, and have no prefix.
    prefixes = tuple(f"{other}/" for other in part_names(model))
    edges = [value.name for value in (*graph.input, *graph.output) if value.name.startswith(prefixes)]
    if stray := [edge for edge in edges if not edge.startswith(prefix)]:
        raise StageError(
            f'the part "{name}" has come to need "{stray[0]}".\nWork on each with target.part().'
        )
    plain = {edge: edge.removeprefix(prefix) for edge in edges}
    # An inner value that has one of the plain names takes the long one.
    _rename(graph, {short: long for long, short in plain.items()} | plain)
    return part


def _rename(main: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for graph in all_graphs(main):
        for value in (*declared_values(graph), *graph.initializer):
            value.name = names.get(value.name, value.name)
        for node in graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
