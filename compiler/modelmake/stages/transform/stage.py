"""The `transform` stage: calls the user's function on each part of a model."""

import re
from contextlib import nullcontext
from copy import deepcopy
from typing import Any

import onnx

from modelmake.core.base.errors import DamageError, StageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.transform import TransformArgs
from modelmake.stages.onnx.link import add_metadata
from modelmake.stages.onnx.origins import with_same_origins
from modelmake.stages.onnx.parts import split
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.transform.functions import load_function
from modelmake.stages.transform.hidden_values import HiddenValues, hiding_values
from modelmake.stages.transform.inheritance import inherit
from modelmake.stages.transform.join import join_parts
from modelmake.stages.transform.validity import require_valid
from modelmake.stages.transform.weights import WITHOUT_VALUES, Table

# onnx and onnx-ir name the location or the folder of external data that they cannot find.
_NO_VALUES = re.compile(rf"#\d+/|base_dir|{HiddenValues.__name__}")
_TOO_LARGE = re.compile(r"2 ?Gi?B|Failed to serialize|too large", re.IGNORECASE)


def run(job: Job, args: TransformArgs) -> Outputs:
    """Give the new "graph", and the "slots" of the weights that the function has returned."""
    source = Graph.load(job.store, args.graph)
    add_metadata(source.model, args.metadata)
    function = load_function(args.function, "model", args.params)
    table = Table(job.store, args)
    results: dict[str, Graph] = {}
    parts = split(source.model)
    for name, part in parts.items():
        who = args.function if len(parts) == 1 else f'{args.function}, given the part "{name}",'
        model = _call(function, table.filled(part), args, who)
        model = table.emptied(model, part, who)
        require_valid(job, model, part, who)
        for entry in part.metadata_props:
            if all(entry.key != other.key for other in model.metadata_props):
                model.metadata_props.append(entry)
        results[name] = inherit(Graph(model), Graph(part, source.dimensions), is_whole=len(parts) == 1)
    graph = join_parts(results, parts, args.function) if len(parts) > 1 else next(iter(results.values()))
    return {"graph": with_same_origins(graph.save(job.store), args.graph), "slots": Bundle(table.values)}


def _call(function: Any, model: onnx.ModelProto, args: TransformArgs, who: str) -> onnx.ModelProto:
    try:
        with hiding_values() if args.weights is None else nullcontext():
            result = function(model, **deepcopy(args.params))
    except DamageError:
        raise
    except Exception as error:
        failure = f"{type(error).__name__}: {error}".strip()
        if args.weights is None and _NO_VALUES.search(failure):
            raise StageError(f"{who} tried to use the values of a weight.\n{WITHOUT_VALUES}") from error
        if args.weights is None:
            raise StageError(f"{who} raised {failure}\n{WITHOUT_VALUES}") from error
        if _TOO_LARGE.search(failure):
            raise StageError(
                f"{who} raised {failure}\nprotobuf cannot serialize a model of over 2 GiB, as the checker "
                "and shape inference do. Leave out that call, or set weights=False."
            ) from error
        raise
    if result is None:
        raise StageError(f"{who} returned None.\nEnd it with `return model`, also if it edits in place.")
    if not isinstance(result, onnx.ModelProto):
        kind = f"{type(result).__module__}.{type(result).__name__}".removeprefix("builtins.")
        raise StageError(f"{who} returned a {kind}.\nHave it return an onnx.ModelProto.")
    return result
