"""The rule that converts a model to TFLite, and quantizes it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, Unpack

from modelmake.core.graph.action import Memory, Output
from modelmake.rules.actions.part_names import part_labels
from modelmake.rules.actions.verify import Checker, QualityGate, Reference, checks
from modelmake.rules.base.rule import Artifact, Data, Rule, Source, Target
from modelmake.rules.inputs.onnx_source import source_label
from modelmake.rules.inputs.samples import CalibrationOptions, calibration_input, reading_for, samples_input
from modelmake.rules.keywords.limits import checked_limits
from modelmake.rules.keywords.options import ModelOptions
from modelmake.rules.keywords.shapes import checked_shapes
from modelmake.rules.tflite.source import LITERT, TfliteSource

MODES = ("fp16", "int8-dynamic", "int8", "int8x16")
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
    limits = checked_limits(
        rule,
        min_cosine=min_cosine,
        min_agreement=min_agreement,
        min_channel_cosine=min_channel_cosine,
        judge=judge,
    )
    for keyword, value in (
        ("strict_shapes", strict_shapes),
        ("fallback_to_float", fallback_to_float),
        ("trust_pickle", trust_pickle),
    ):
        rule.expect(keyword, value, bool, "True or False")
    fixing = {
        "shapes": checked_shapes(rule, shapes),
        "strict_shapes": strict_shapes is not False,
        "layout": None if layout is None else rule.choice("layout", str(layout).lower(), ["nhwc"]),
    }
    edges = {"inputs_dtype": inputs_dtype, "outputs_dtype": outputs_dtype}
    _check_mode(rule, quantize, calibration, edges)
    if quantize is None and (unused := sorted(limits.keys() - {"min_cosine"})):
        raise rule.error(f"{unused[0]} is for a quantized model.\nSet quantize=, or leave it out.")

    def plan() -> Artifact:
        rule.require("tflite", "ai_edge_litert", "ai_edge_quantizer")
        converted = TfliteSource(rule, source, fixing, task, trust_remote_code, trust_pickle).declare()
        model, described = converted.action["model"], {"interface": converted.action["interface"]}
        data = calibration_input(rule, calibration, described, model)
        samples = None
        if (own := options.get("samples")) is not None:
            samples = samples_input(rule, "samples", own, reading_for(rule, described, model))
        origin = converted.origin
        subject = {
            "graph": origin and origin.graph,
            "model": model,
            "samples": samples or converted.samples,
            "inherited": not samples and converted.samples is not None,
        }
        native = {"origin": origin and origin.linked, **described}
        checker = Checker("tflite.verify:run_full", "tflite.verify:run_quick", {"native": native})
        reports = checks(rule, subject, converted.reference, None, checker)
        if quantize:
            # The float model is held to the tolerances once. Then it stands for the source in every mode,
            # whose check so needs no framework.
            checked = {"model": model, **described, "report": reports.get("full")}
            names = {"graph": subject["graph"], "parts": part_labels(origin.graph) if origin else {}}
            reference = Reference("tflite.verify:FloatModel", checked | names, LITERT)
            ranges = None
            if quantize in STATIC_MODES:
                ranges = _on_model(
                    rule, "calibrate", {"model": model, **described, "samples": data}, "ranges"
                )
            settings = {"mode": quantize, "fallback_to_float": bool(fallback_to_float), **edges}
            model = _on_model(rule, "quantize", {"model": model, "ranges": ranges, **settings}, "model")
            checker = replace(checker, full="tflite.verify:run_quantized")
            gate = QualityGate(limits | {"in_16_bits": quantize == "fp16"}, data)
            reports = checks(rule, subject | {"model": model}, reference, gate, checker)
        if converted.companions:
            joined = {"model": model, "companions": converted.companions}
            model = rule.action("link", "tflite.companions:run", joined)["model"]
        return Artifact(model, reports, is_model=True)

    return rule.declare(plan)


def _on_model(rule: Rule, kind: str, args: Mapping[str, object], output: str) -> Output:
    memory = Memory(400 << 20, per_input_byte=4.0 if kind == "quantize" else 1.0)
    return rule.action(kind, f"tflite.{kind}:run", args, preload=LITERT, memory=memory)[output]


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
