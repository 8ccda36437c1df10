"""The rule that rewrites an ONNX model with the user's own function."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from modelmake.core.graph.action import Memory
from modelmake.rules.actions.inherited_samples import inherited_samples
from modelmake.rules.actions.link import weight_tables
from modelmake.rules.actions.onnx_artifact import onnx_artifact
from modelmake.rules.actions.verify import ReferenceInput
from modelmake.rules.base import preload
from modelmake.rules.base.models import Weights
from modelmake.rules.base.rule import Artifact, Data, Rule, Source, Target
from modelmake.rules.inputs.libraries import checked_libraries, with_libraries
from modelmake.rules.inputs.onnx_source import onnx_source, source_label
from modelmake.rules.keywords.options import OnnxOptions
from modelmake.rules.keywords.params import checked_params
from modelmake.stage_args.transform import FunctionReference, PairedReference, TransformArgs
from modelmake.stage_args.verify import Reference


def transform(
    name: str,
    source: Source,
    function: str,
    *,
    params: Mapping[str, Any] | None = None,
    reference: str | None = None,
    weights: bool = True,
    libraries: Data | Sequence[Data] = (),
    **options: Unpack[OnnxOptions],
) -> Target:
    """Rewrite an ONNX model with your own function, and verify the result against its source.

    Args:
        name: The target's name.
        source: A target, a target's name, or the location of an ONNX file.
        function: "file.py:fn". `fn(model, **params)` gets an `onnx.ModelProto`, and returns one. It is called
            for each part of a model of several graphs.
        params: Keyword arguments for the function, as plain data.
        reference: "file.py:fn", for a function that is meant to change the results.
            `fn(run_source, **inputs)` returns the expected outputs, as a list of arrays.
        weights: False hides the weights' values from the function, so that new weights do not rerun it.
        libraries: Shared libraries of the ONNX Runtime custom operators that the function adds.
    """
    rule = Rule(transform, name, options, OnnxOptions)
    source_label(rule, source)
    code = rule.code("function", function)
    expected = None if reference is None else rule.code("reference", reference)
    values = checked_params(rule, params)
    sees_weights = rule.flag("weights", weights, default=True)
    library_files = checked_libraries(rule, libraries)

    def plan() -> Artifact:
        model = onnx_source(rule, source)
        inherited = with_libraries(rule, model.inherited, library_files)
        kept = () if sees_weights else model.weights
        args = TransformArgs(
            graph=model.graph.arg,
            weights=weight_tables(model.weights) if sees_weights else None,
            table=len(kept),
            function=code.arg,
            params=values,
            metadata=dict(sorted(inherited.metadata.items())),
        )
        memory = Memory(300 << 20, per_input_byte=3.0)
        action = rule.action("transform", args, preload=preload.ONNX, memory=memory)
        graph = action["graph"]
        # The metadata is in the graph now, as the function left it.
        inherited = replace(inherited, metadata={}, samples=inherited_samples(rule, graph, model))
        compared: Reference = PairedReference(model=model.linked.arg, graph=graph.arg, is_transformed=True)
        if expected:
            compared = FunctionReference(model=model.linked.arg, graph=graph.arg, function=expected.arg)
            inherited = replace(inherited, without_plugins=None, is_quantized_since=False)
        if not rule.is_verified:
            rule.unverified[rule.name] = None
        tables = (*kept, Weights(action["slots"]))
        return onnx_artifact(rule, graph, tables, ReferenceInput(compared), inherited=inherited)

    return rule.declare(plan, source=source)
