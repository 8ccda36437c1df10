"""The rule that converts a model to TFLite, and quantizes it."""

from collections.abc import Mapping, Sequence
from typing import Literal, Unpack, get_args

from modelmake.core.graph.action import Memory, Output
from modelmake.rules.actions.companions import with_companions
from modelmake.rules.actions.part_names import part_labels
from modelmake.rules.actions.verify import QualityGate, ReferenceInput, checks
from modelmake.rules.base.rule import Artifact, Data, Rule, Source, Target
from modelmake.rules.inputs.onnx_source import source_label
from modelmake.rules.inputs.samples import CalibrationOptions, calibration_input, reading_for, samples_input
from modelmake.rules.keywords.limits import checked_limits
from modelmake.rules.keywords.options import ModelOptions
from modelmake.rules.keywords.shapes import checked_shapes
from modelmake.rules.tflite.source import LITERT, Converted, TfliteSource
from modelmake.stage_args.tflite import (
    FloatTfliteReference,
    InputSettings,
    QuantizedCheckArgs,
    TfliteCalibrateArgs,
    TfliteMode,
    TfliteQuantizeArgs,
    TfliteUnderTest,
)

MODES = get_args(TfliteMode)
STATIC_MODES = ("int8", "int8x16")
EDGE_DTYPES = ("int8", "uint8")


class TfliteOptions(ModelOptions, CalibrationOptions, total=False):
    """The keywords of every rule that makes a model, and those that say how to read `calibration`."""


def tflite(
    name: str,
    source: Source,
    *,
    shapes: Mapping[str, int | Sequence[int]] | None = None,
    strict_shapes: bool = True,
    layout: Literal["nhwc"] | None = None,
    quantize: Literal["fp16", "int8-dynamic", "int8", "int8x16"] | None = None,
    calibration: Data | Sequence[Data] | None = None,
    min_cosine: float = 0.99,
    min_agreement: float | None = None,
    min_channel_cosine: float | None = None,
    max_kl: float | None = None,
    judge: str | Sequence[str] | None = None,
    fallback_to_float: bool = False,
    inputs_dtype: Literal["int8", "uint8"] | None = None,
    outputs_dtype: Literal["int8", "uint8"] | None = None,
    task: str | None = None,
    trust_remote_code: bool = False,
    trust_pickle: bool = False,
    **options: Unpack[TfliteOptions],
) -> Target:
    """Convert a model to TFLite, with its source's names, order, dtypes and layout.

    Args:
        name: The target's name.
        source: An `export` target, "hf://owner/name" or a `save_pretrained` folder; a `.keras` or `.h5`
            file or a SavedModel folder; or any other ONNX target or file.
        shapes: A size for each dynamic dimension, as in `{"batch": 1}`, or the shapes of whole inputs.
        strict_shapes: False ignores the names in `shapes` that this model lacks.
        layout: "nhwc" makes image inputs channels-last. Outputs stay as they are.
        quantize: "fp16" or "int8-dynamic", which store the weights smaller; or "int8" or "int8x16", which
            also compute in integers, with 8-bit or 16-bit activations, and need `calibration`.
        calibration: Real inputs: `.npz` files, "file.py:fn", a folder of images, a CSV, TSV, JSON Lines or
            Parquet file, or the name or folder of a `datasets` data set.
        min_cosine: A quantized model fails if a float output is further than this from the source's.
        min_agreement: The least share of choices that must equal the source's: integer and boolean outputs,
            and a classifier's best class. By default 0.8.
        min_channel_cosine: The least cosine of each channel, over all samples and without its mean.
        max_kl: For a language model, in place of those: the most that its distribution of the next token may
            diverge from the source's, on average.
        judge: The outputs that these limits apply to, as names or globs. The others must only be finite.
            By default, all but key-value caches.
        fallback_to_float: Lets an operator that has no integer form run in float.
        inputs_dtype: Makes the float inputs quantized integers. The manifest has their scales.
        outputs_dtype: The same for the outputs.
        task: The head of a transformers model, such as "fill-mask". By default the checkpoint's own.
        trust_remote_code: Lets a transformers model run the code that comes with it.
        trust_pickle: Lets a checkpoint run its pickled code, and a Keras file its Lambda layers.
    """
    rule = Rule(tflite, name, options, TfliteOptions)
    source_label(rule, source)
    limits = checked_limits(rule, min_cosine, min_agreement, min_channel_cosine, judge, max_kl)
    strict_shapes = rule.flag("strict_shapes", strict_shapes, default=True)
    fallback_to_float = rule.flag("fallback_to_float", fallback_to_float)
    trust_pickle = rule.flag("trust_pickle", trust_pickle)
    inputs = InputSettings(
        shapes=checked_shapes(rule, shapes),
        strict_shapes=strict_shapes,
        layout=None if layout is None else rule.choice("layout", str(layout).lower(), ["nhwc"]),
    )
    edges = {"inputs_dtype": inputs_dtype, "outputs_dtype": outputs_dtype}
    _check_mode(rule, quantize, calibration, edges)
    if quantize is None and (unused := sorted(set(limits.keywords()) - {"min_cosine"})):
        raise rule.error(f"{unused[0]} is for a quantized model.\nSet quantize=, or leave it out.")

    def plan() -> Artifact:
        rule.require("tflite", "ai_edge_litert", "ai_edge_quantizer")
        converted = TfliteSource(rule, source, inputs, task, trust_remote_code, trust_pickle).declare()
        model, interface = converted.model, converted.interface
        data = calibration_input(rule, calibration, model, interface=interface)
        own = None
        if (given := options.get("samples")) is not None:
            own = samples_input(rule, "samples", given, reading_for(rule, model, interface=interface))
        samples, inherited = own or converted.samples, not own and converted.samples is not None
        artifact = _under_test(converted, model)
        reports = checks(rule, artifact, converted.reference, samples=samples, inherited=inherited)
        if quantize:
            args = TfliteQuantizeArgs(
                model=model.arg,
                ranges=_calibrate(rule, converted, data).arg if data and quantize in STATIC_MODES else None,
                mode=quantize,
                fallback_to_float=fallback_to_float,
                inputs_dtype=inputs_dtype,
                outputs_dtype=outputs_dtype,
            )
            memory = Memory(400 << 20, per_input_byte=4.0)
            model = rule.action("quantize", args, preload=LITERT, memory=memory)["model"]
            if reports:
                # The float model is compared with the source once, and each quantized model with the float
                # model. So the check of a quantized model needs no framework.
                reports = checks(
                    rule,
                    _under_test(converted, model),
                    _float_reference(converted, reports["full"]),
                    samples=samples,
                    inherited=inherited,
                    gate=QualityGate(limits.replace(in_16_bits=quantize == "fp16"), data),
                    full_check=QuantizedCheckArgs,
                )
        return Artifact(with_companions(rule, model, converted.companions), reports, is_model=True)

    return rule.declare(plan, source=source)


def _calibrate(rule: Rule, converted: Converted, data: Output) -> Output:
    """Declare the action that measures the range of each activation."""
    args = TfliteCalibrateArgs(model=converted.model.arg, interface=converted.interface.arg, samples=data.arg)
    memory = Memory(400 << 20, per_input_byte=1.0)
    return rule.action("calibrate", args, preload=LITERT, memory=memory)["ranges"]


def _under_test(converted: Converted, model: Output) -> TfliteUnderTest:
    origin = converted.origin
    return TfliteUnderTest(
        model=model.arg,
        graph=origin.graph.arg if origin else None,
        origin=origin.linked.arg if origin else None,
        interface=converted.interface.arg,
    )


def _float_reference(converted: Converted, report: Output) -> ReferenceInput:
    origin = converted.origin
    reference = FloatTfliteReference(
        model=converted.model.arg,
        interface=converted.interface.arg,
        report=report.arg,
        graph=origin.graph.arg if origin else None,
        parts=part_labels(origin.graph) if origin else {},
    )
    return ReferenceInput(reference, LITERT)


def _check_mode(rule: Rule, mode: str | None, calibration: object, edges: Mapping[str, str | None]) -> None:
    if mode is not None:
        rule.choice("quantize", mode, MODES)
    if mode in STATIC_MODES and calibration is None:
        raise rule.error(
            f'quantize="{mode}" needs calibration data, to find the range of each activation.\n'
            'Give calibration=, or use quantize="int8-dynamic", which needs none.'
        )
    if mode is None and calibration is not None:
        raise rule.error(
            "calibration is for a quantized model.\nSet quantize=, or give the data as samples=."
        )
    for keyword, dtype in edges.items():
        if dtype is not None:
            rule.choice(keyword, dtype, EDGE_DTYPES)
            if mode not in STATIC_MODES:
                raise rule.error(f'{keyword} needs quantize="int8" or "int8x16", which find its scale.')
