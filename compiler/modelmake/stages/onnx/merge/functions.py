"""Joins the parts' local functions. One name may stand for different things in different parts."""

from collections.abc import Sequence
from typing import TypeAlias

import onnx

from modelmake.stages.onnx.scopes import Names, model_nodes

Key: TypeAlias = tuple[str, str, str]


def join_functions(models: Sequence[onnx.ModelProto]) -> list[onnx.FunctionProto]:
    """Rename functions and their calls in `models` where they clash, and return each function once."""
    kernels = {key for model in models for key in _calls(model) - _defined(model).keys()}
    names = Names(key[1] for model in models for key in (*_calls(model), *_defined(model)))
    joined: dict[Key, onnx.FunctionProto] = {}
    for model in models:
        own = _defined(model)
        for function in own.values():
            # These are only hints, and their symbolic dimensions would be those of every caller.
            function.ClearField("value_info")
        # Equal functions may call unequal ones, so a part shares either all that it can or nothing.
        if any(key in kernels or joined.get(key, function) != function for key, function in own.items()):
            renamed = {key: names.fresh(key[1]) for key in own if key in joined or key in kernels}
            for node in model_nodes(model):
                node.op_type = renamed.get((node.domain, node.op_type, node.overload), node.op_type)
            for key, name in renamed.items():
                own[key].name = name
        joined |= _defined(model)
    return list(joined.values())


def _defined(model: onnx.ModelProto) -> dict[Key, onnx.FunctionProto]:
    return {(function.domain, function.name, function.overload): function for function in model.functions}


def _calls(model: onnx.ModelProto) -> set[Key]:
    return {(node.domain, node.op_type, node.overload) for node in model_nodes(model)}
