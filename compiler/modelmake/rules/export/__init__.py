"""The rule that exports a PyTorch model to ONNX."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from modelmake.core.graph.action import Consulted, Memory, Output
from modelmake.core.store.bundle import Bundle
from modelmake.rules.actions.adapter import with_adapter
from modelmake.rules.actions.link import link
from modelmake.rules.actions.onnx_artifact import onnx_artifact
from modelmake.rules.actions.verify import eager_reference
from modelmake.rules.base import preload
from modelmake.rules.base.rule import Artifact, Data, Rule, Target
from modelmake.rules.export.call import CallParser
from modelmake.rules.inputs.samples import has_row_samples, own_samples
from modelmake.rules.inputs.torch_source import TorchSource
from modelmake.rules.keywords.options import OnnxOptions
from modelmake.rules.keywords.versions import version_in
from modelmake.stage_args.export import (
    CACHED_TASKS,
    EXPORTERS,
    Call,
    PretrainedSource,
    SampleSignatureArgs,
    TraceArgs,
)
from modelmake.stage_args.onnx import OPSETS, ConvertArgs

_DEFAULT_OPSET = 20
# It is the first with an Attention operator, which decodes much faster than its formula does.
_GENERATIVE_OPSET = 23
# Outside this range, the exporter ignores the opset or writes a wrong model, with only a line in its log.
_OLDEST_TRACED, _NEWEST_TRACED = 18, 25
_EXPORTER = "modelmake.stages.export.trace"


def export(
    name: str,
    *,
    model: Data | None = None,
    config: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    weights: Data | None = None,
    adapter: Data | None = None,
    inputs: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    ranges: Mapping[str, tuple[int | None, int | None]] | None = None,
    opset: int | None = None,
    exporter: str = "auto",
    task: str | None = None,
    weights_key: str | None = None,
    strict: bool = True,
    dtype: str | None = None,
    method: str = "forward",
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    dynamic_shapes: Mapping[str, Any] | Sequence[Any] | None = None,
    opset_version: int | None = None,
    custom_translation_table: str | None = None,
    export_params: bool = True,
    keep_initializers_as_inputs: bool = False,
    optimize: bool = True,
    report: bool = False,
    profile: bool = False,
    dump_exported_program: bool = False,
    trust_pickle: bool = False,
    trust_remote_code: bool = False,
    **options: Unpack[OnnxOptions],
) -> Target:
    """Export a PyTorch model to ONNX, and check the result against the eager model.

    New weights of the same shapes are linked into the graph without tracing again.

    Args:
        name: The target's name.
        model: "file.py:Name" or "package.module:Name" (a class, a factory or an instance),
            "hf://owner/name[@revision]", a `save_pretrained` folder, or a `.pt2` or TorchScript file.
        config: The factory's keyword arguments: a dict, or the location of a YAML, JSON or TOML file.
        weights: A checkpoint. Without one, the model keeps what its factory gave it, under a fixed seed.
        adapter: A LoRA adapter's folder or "hf://owner/name", which is merged into the weights. An adapter's
            folder as `model` finds its own base.
        inputs: Each input's "dtype[dims]", such as `{"ids": "int64[batch,seq=16]"}`. A name makes a
            dimension dynamic. Leave it out if the model describes itself, or to go by `samples`.
        outputs: Names for all the outputs in order, or some of the keys that the model returns.
        ranges: The lowest and highest size of dynamic dimensions, such as `{"seq": (1, 512)}`.
        opset: The version of the standard operators, from 11 to 28. By default 20, or 23 with a cache.
        exporter: "dynamo" or "torchscript". "auto" tries the second where the first refuses the model.
        task: The head of a transformers model, such as "fill-mask". By default the checkpoint's own.
        weights_key: The part of the checkpoint to load, such as "ema", if several fit the model.
        strict: False allows missing and unexpected tensors.
        dtype: Casts the model's floating-point weights, such as to "float16".
        method: The method to export.
        kwargs: Constant arguments of that method.
        input_names: New names for the first inputs.
        output_names: New names for the first outputs.
        dynamic_axes: Dynamic dimensions by input name, as for `torch.onnx.export`.
        dynamic_shapes: Dynamic dimensions by argument, as for `torch.onnx.export`.
        opset_version: torch's name for `opset`.
        custom_translation_table: "file.py:TABLE", a dict from torch operators to onnxscript functions.
        export_params: False makes the weights inputs of the graph, and leaves their values out.
        keep_initializers_as_inputs: Lists the weights as inputs too, so that a caller can override them.
        optimize: False leaves the graph as the exporter wrote it.
        report: Writes the exporter's report beside the log.
        profile: Writes a profile of the export beside the log.
        dump_exported_program: Writes the traced program beside the log, as a `.pt2` file.
        trust_pickle: Lets a checkpoint run its pickled code.
        trust_remote_code: Lets a transformers model run the code that comes with it.
    """
    rule = Rule(export, name, options, OnnxOptions)
    source = TorchSource(
        rule=rule,
        model=model,
        config=config,
        weights=weights,
        weights_key=weights_key,
        adapter=adapter,
        strict=strict,
        dtype=dtype,
        task=task,
        trust_pickle=trust_pickle,
        trust_remote_code=trust_remote_code,
    )
    for ours, torchs, both in (
        ("opset", "opset_version", (opset, opset_version)),
        ("outputs", "output_names", (outputs, output_names)),
        ("dynamic_shapes", "dynamic_axes", (dynamic_shapes, dynamic_axes)),
    ):
        if None not in both:
            raise rule.error(f"{ours} and {torchs} say the same thing. Give one of them.")
    wanted = version_in(rule, "opset", opset_version if opset is None else opset, OPSETS) or _DEFAULT_OPSET
    traced = min(max(wanted, _OLDEST_TRACED), _NEWEST_TRACED)

    parser = CallParser(rule)
    call = Call(
        method=rule.expect("method", method, str, "a method's name") or "forward",
        inputs=parser.inputs(inputs),
        kwargs=rule.plain("kwargs", rule.expect("kwargs", kwargs, Mapping, "a dict") or {}),
        input_names=parser.names("input_names", input_names),
        outputs=parser.names("outputs", outputs),
        output_names=parser.names("output_names", output_names),
        dynamic_axes=parser.dynamic_axes(dynamic_axes),
        dynamic_shapes=parser.dynamic_shapes(dynamic_shapes),
        examples=parser.examples,
        ranges=parser.ranges,
    )
    parser.add_ranges(ranges, all_are_known=inputs is not None and not dynamic_axes and not dynamic_shapes)
    if twice := sorted(call.kwargs.keys() & (inputs or {}).keys()):
        raise rule.error(f'"{twice[0]}" is in both inputs and kwargs. Keep it in one of them.')
    if twice := sorted({*call.outputs, *call.output_names} & set(call.input_names or inputs or ())):
        raise rule.error(f'"{twice[0]}" names both an input and an output. Rename one of them.')

    export_params = rule.flag("export_params", export_params, default=True)
    keep_initializers_as_inputs = rule.flag("keep_initializers_as_inputs", keep_initializers_as_inputs)
    optimize = rule.flag("optimize", optimize, default=True)
    report = rule.flag("report", report)
    profile = rule.flag("profile", profile)
    dump_exported_program = rule.flag("dump_exported_program", dump_exported_program)
    if rule.choice("exporter", exporter, EXPORTERS) == "torchscript":
        for keyword, value in (
            ("custom_translation_table", custom_translation_table),
            ("report", report),
            ("dump_exported_program", dump_exported_program),
        ):
            if value:
                raise rule.error(
                    f'{keyword} has no effect with exporter="torchscript". Leave one of them out.'
                )
    translations = None
    if custom_translation_table is not None:
        translations = rule.code("custom_translation_table", custom_translation_table).arg

    def converted(graph: Output) -> Output:
        if wanted == traced:
            return graph
        args = ConvertArgs(graph=graph.arg, opset=wanted, ir_version=None)
        return rule.action("convert", args, preload=preload.ONNX)["graph"]

    def plan() -> Artifact:
        module = source.declare(call)
        if inputs is None:
            module = replace(module, call=call.replace(sampled=_sampled_signature(rule)))
        args = TraceArgs(
            # An adapter is merged into the graph of its base model.
            model=module.source.replace(adapter=None),
            call=module.call,
            opset=traced,
            generative_opset=_GENERATIVE_OPSET if opset is None and opset_version is None else None,
            export_params=export_params,
            keep_initializers_as_inputs=keep_initializers_as_inputs,
            optimize=optimize,
            report=report,
            profile=profile,
            dump_exported_program=dump_exported_program,
            custom_translation_table=translations,
            exporter=exporter,
        )
        trace = rule.action(
            "trace",
            args,
            preload=_with_exporter(module.preload, task in CACHED_TASKS or has_row_samples(rule)),
            memory=Memory(700 << 20, per_input_byte=2.0),
        )
        graph, tables = with_adapter(rule, module, trace)
        reference = eager_reference(module, trace["boundaries"])
        reference = replace(reference, arg=reference.arg.replace(trace_notes=trace["notes"].arg))
        extras = module.companions.get("")
        artifact = onnx_artifact(
            rule,
            converted(graph),
            tables,
            reference,
            extras=extras,
            described=trace["exporter"],
            may_be_narrow=isinstance(module.source, PretrainedSource),
        )
        assert artifact.onnx
        inherited = replace(artifact.onnx.inherited, companions=module.companions)
        exported = replace(artifact.onnx, inherited=inherited)
        artifact = replace(
            artifact, onnx=exported, torch=replace(module, samples=inherited.samples, graph=graph)
        )
        if export_params:
            return artifact
        # Verification still runs on the model with its weights, since random weights would prove little.
        bare = converted(trace["bare"])
        files = link(
            rule, bare, tables, metadata=inherited.metadata, extras=extras, described=trace["exporter"]
        )
        return replace(artifact, files=files, onnx=replace(exported, graph=bare, linked=files))

    return rule.declare(plan)


def _with_exporter(modules: tuple[str, ...], are_shared: bool) -> tuple[str, ...]:
    """The preload of a trace. The exporter comes early, so that models of every kind share it.

    But it comes last if the model's `modules` `are_shared` with other actions, since those take longer.
    """
    first = modules if are_shared else preload.TORCH
    return (*first, _EXPORTER, *modules[len(first) :])


def _sampled_signature(rule: Rule) -> Bundle | None:
    """Declare the action that infers the inputs from the samples, if there are any."""
    samples = own_samples(rule, None)
    if samples is None:
        return None
    action = rule.action("signature", SampleSignatureArgs(samples=samples.arg), preload=preload.ONNX)
    return Consulted(action["signature"]).arg
