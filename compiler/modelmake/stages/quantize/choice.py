"""Divides a folded graph's layers into those that a rule quantizes, and those that it leaves."""

from collections.abc import Collection

import onnx

from modelmake.core.base.errors import StageError
from modelmake.stage_args.quantize import QuantizeArgs
from modelmake.stages.quantize.layers import excluded_nodes, is_quantized, weighted_nodes

_WANTED = {"fp16": "no float32 layer", "int4": "no embedding or plain x @ W with float32 weights"}


def left_in_float32(graph: onnx.GraphProto, args: QuantizeArgs) -> set[str]:
    """The names of the nodes that `exclude` and `auto_exclude` leave as they are."""
    excluded = excluded_nodes(graph, args.layers.data, args.exclude, args.parts)
    if args.also_excluded:
        excluded.update(args.also_excluded.data["names"])
    return excluded


def chosen_layers(graph: onnx.GraphProto, args: QuantizeArgs, excluded: Collection[str]) -> set[str]:
    """The names of the nodes whose weights become integers. It is an error if there are none."""
    if chosen := {node.name for node in weighted_nodes(graph, args.scheme.mode, excluded)}:
        return chosen
    raise nothing_to_quantize(graph, args)


def nothing_to_quantize(graph: onnx.GraphProto, args: QuantizeArgs) -> StageError:
    mode = args.scheme.mode
    wanted = _WANTED.get(mode, "no Conv, embedding or plain x @ W with float32 weights")
    if is_quantized(graph):
        remedy = "It is quantized already. Start from the float32 model."
    elif args.exclude:
        remedy = "Exclude fewer layers."
    else:
        remedy = "If it is quantized already, start from the float32 model."
    return StageError(
        f'mode="{mode}" would quantize nothing: the model has {wanted}'
        f"{' that is not excluded' if args.exclude else ''}.\n{remedy}"
    )
