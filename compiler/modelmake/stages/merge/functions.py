"""Joins the parts' local functions. One name may stand for different things in different parts."""

from collections.abc import Sequence

import onnx

from modelmake.stages.onnx.protos import FunctionId, callee, local_functions
from modelmake.stages.onnx.scopes import Names, model_nodes


def join_functions(models: Sequence[onnx.ModelProto]) -> list[onnx.FunctionProto]:
    """Rename functions and their calls in `models` where they clash, and return each function once."""
    kernels = {key for model in models for key in _calls(model) - local_functions(model).keys()}
    names = Names(key[1] for model in models for key in (*_calls(model), *local_functions(model)))
    joined: dict[FunctionId, onnx.FunctionProto] = {}
    for model in models:
        own = local_functions(model)
        for function in own.values():
            # A function's types are only hints, and its symbolic dimensions would be every caller's.
            function.ClearField("value_info")
        # Equal functions may call unequal ones, so a part shares either all that it can or nothing.
        if any(key in kernels or joined.get(key, function) != function for key, function in own.items()):
            renamed = {key: names.fresh(key[1]) for key in own if key in joined or key in kernels}
            for node in model_nodes(model):
                node.op_type = renamed.get(callee(node), node.op_type)
            for key, name in renamed.items():
                own[key].name = name
        joined |= local_functions(model)
    return list(joined.values())


def _calls(model: onnx.ModelProto) -> set[FunctionId]:
    return {callee(node) for node in model_nodes(model)}
