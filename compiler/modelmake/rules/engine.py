"""The rule that compiles a model into a runtime's own format."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Unpack

from modelmake.core.graph.action import Machine, Memory, Output
from modelmake.rules.actions.link import link
from modelmake.rules.actions.native_artifact import native_artifact
from modelmake.rules.actions.quantization import fold, narrow, survey, unquantized
from modelmake.rules.actions.verify import Checker, Reference, eager_reference
from modelmake.rules.base import preload
from modelmake.rules.base.keyword_checker import as_list
from modelmake.rules.base.rule import Artifact, Data, Rule, Source, Target, TargetFile
from modelmake.rules.inputs.data import data_input, data_label
from modelmake.rules.inputs.download import is_remote
from modelmake.rules.inputs.onnx_source import onnx_source, source_label
from modelmake.rules.keywords.limits import checked_limits
from modelmake.rules.keywords.options import ModelOptions

_PRECISIONS = {
    "onnxruntime": ("fp32",),
    "tensorrt": ("fp32", "tf32", "fp16"),
    "openvino": ("fp32", "fp16"),
    "executorch": ("fp32",),
}
_LOWER_PRECISION = {
    "tensorrt": 'Use "fp16", or start from a model with symmetric int8 QuantizeLinear nodes.',
    "executorch": 'Give its export dtype="float16".',
}
# Spelled out so that the planning process need not import the runtime. A test compares the two.
TENSORRT_PACKAGES = ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings")
_HALVING = {"mode": "fp16", "per_channel": False, "exclude": [], "must_change": False}
_MEMORY = Memory(600 << 20, per_input_byte=4.0)


def engine(
    name: str,
    source: Source,
    *,
    backend: Literal["onnxruntime", "tensorrt", "openvino", "executorch"] = "onnxruntime",
    ranges: Mapping[str, int | Sequence[int]] | None = None,
    precision: Literal["fp32", "tf32", "fp16"] = "fp32",
    plugins: Data | Sequence[Data] = (),
    architectures: str | Sequence[str] = (),
    min_cosine: float | None = None,
    min_agreement: float | None = None,
    min_channel_cosine: float | None = None,
    judge: str | Sequence[str] | None = None,
    **options: Unpack[ModelOptions],
) -> Target:
    """Compile a model for one runtime, and check it there. What cannot run here is reported as not run.

    Args:
        name: The target's name.
        source: A target, a target's name, or the location of an ONNX file. For "executorch", an `export`.
        backend: "onnxruntime" makes `model.ort`; "tensorrt", `model.engine`; "openvino", `model.xml` and
            `model.bin`; "executorch", `model.pte`.
        ranges: For each dynamic dimension, `(lowest, highest)`, `(lowest, usual, highest)` or one size.
            By default the source's. TensorRT and ExecuTorch need a highest size for every one.
        precision: "fp32" computes as the source does. "fp16" is for TensorRT and OpenVINO, and "tf32" for
            TensorRT. Inputs and outputs keep their types.
        plugins: Shared libraries of custom operators. For TensorRT, also Python files that register plugins.
        architectures: The GPUs to build for with TensorRT-RTX, such as "sm_89". By default this machine's.
        min_cosine: Takes the place of the tolerances. It is 0.99 for a lower precision or a quantized source.
        min_agreement: The least share of choices that must equal the source's: integer and boolean outputs,
            and a classifier's best class. By default 0.8.
        min_channel_cosine: The least cosine of each channel, over all samples and without its mean.
        judge: The outputs that these limits apply to, as names or globs. The others must only be finite.
            By default, all but key-value caches.
    """
    rule = Rule(engine, name, options, ModelOptions)
    label = source_label(rule, source)
    rule.choice("backend", backend, _PRECISIONS)
    if precision not in _PRECISIONS[backend] and str(precision).startswith(("int", "fp16")):
        remedy = _LOWER_PRECISION.get(backend, "Build it from a quantize().")
        raise rule.error(f'the "{backend}" backend has no precision "{precision}".\n{remedy}')
    rule.choice("precision", precision, _PRECISIONS[backend])
    bounds = _ranges(rule, ranges)
    plugin_files = _plugin_files(rule, backend, plugins)
    gpus = _architectures(rule, backend, architectures)
    limits = checked_limits(
        rule,
        min_cosine=min_cosine,
        min_agreement=min_agreement,
        min_channel_cosine=min_channel_cosine,
        judge=judge,
    )

    def build(args: Mapping[str, Any], modules: tuple[str, ...] = preload.ONNX) -> Output:
        args = {**args, "ranges": bounds, "system": Machine("system")}
        return rule.action("engine", f"engines.{backend}:run", args, preload=modules, memory=_MEMORY)["model"]

    def checker(**args: Any) -> Checker:
        running = {"processor": Machine("processor"), "limits": limits, **args}
        return Checker("engines.verify:run_full", "engines.verify:run_quick", {"engine": running})

    def from_torch() -> Artifact:
        rule.require("executorch", "executorch")
        if (model := rule.torch_model(source)) is None:
            raise rule.error(
                f'ExecuTorch starts from a PyTorch model, and "{label}" is not an export() target.\n'
                "Give it one, or choose a backend that takes ONNX."
            )
        files = build({"model": model.source, "call": model.call}, model.preload)
        return native_artifact(rule, files, eager_reference(model), samples=model.samples, checker=checker())

    def from_onnx() -> Artifact:
        model = onnx_source(rule, source)
        kernels = [_plugin_input(rule, file) for file in plugin_files]
        graph, weights = model.graph, model.weights
        building: dict[str, Any] = {"plugins": kernels, "precision": precision}
        running: dict[str, Any] = {"plugins": kernels}
        folded = None
        if backend == "openvino":
            rule.require("openvino", "openvino")
            if precision == "fp16":
                folded = fold(rule, model, "fp16")
                graph, weights = folded.graph, (folded.weights,)
                building["kept"] = survey(rule, model, folded)
        elif backend == "tensorrt":
            running |= {"package": _tensorrt_package(rule), "gpu": Machine("gpu")}
            gpu = "" if gpus else running["gpu"]
            building |= {"package": running["package"], "architectures": gpus, "gpu": gpu}
            if precision == "fp16":  # Its networks are strongly typed: the graph says what is in float16.
                halved = narrow(rule, model, _HALVING)
                graph, weights, building["kept"] = halved.graph, (halved.weights,), halved.kept
                folded = halved.folded
        linked = link(rule, graph, weights, metadata=model.metadata)["model"]
        files = build({"graph": model.graph, "model": linked, **building})
        origin = model.without_plugins or model
        libraries = kernels if backend == "onnxruntime" else []
        reference = Reference(
            "verify.reference:ModelReference", {"model": origin.linked, "libraries": libraries}
        )
        if folded:
            args = {**unquantized(model, folded).args, "model": origin.linked, "kept": building["kept"]}
            reference = Reference("onnx.quantize.half.losses:EngineSource", args)
        artifact = native_artifact(
            rule, files, reference, samples=model.samples, origin=origin, checker=checker(**running)
        )
        return replace(artifact, plugins=tuple(_plugin_path(rule, file) for file in plugin_files))

    return rule.declare(from_torch if backend == "executorch" else from_onnx)


def _ranges(rule: Rule, ranges: Mapping[str, int | Sequence[int]] | None) -> dict[str, list[int | None]]:
    """Each as [lowest, usual, highest], where the usual size may be None."""
    bounds: dict[str, list[int | None]] = {}
    for name, value in (
        rule.expect("ranges", ranges, Mapping, 'a dict like {"batch": (1, 8)}') or {}
    ).items():
        sizes: list[Any] = list(value) if isinstance(value, list | tuple) else [value, value]
        are_sizes = all(type(size) is int and 0 <= size < 1 << 31 for size in sizes)
        if not isinstance(name, str) or len(sizes) not in (2, 3) or not are_sizes:
            raise rule.error(
                f"ranges[{name!r}] must be (lowest, highest), (lowest, usual, highest) or one size, "
                f"such as (1, 8), not {value!r}."
            )
        if sizes != sorted(sizes) or not sizes[-1]:
            raise rule.error(f"ranges[{name!r}] is {value!r}, but its sizes must rise, to 1 or more.")
        bounds[name] = [sizes[0], sizes[1] if len(sizes) == 3 else None, sizes[-1]]
    return dict(sorted(bounds.items()))


def _architectures(rule: Rule, backend: str, architectures: str | Sequence[str]) -> list[str]:
    listed = as_list(architectures)
    if listed and backend != "tensorrt":
        raise rule.error('architectures is for backend="tensorrt". Leave it out.')
    matches = [re.fullmatch(r"(?:sm_?)?([0-9]+)\.?([0-9])", str(entry).lower()) for entry in listed]
    if not all(matches):
        raise rule.error(f'architectures must be a list such as ["sm_86", "sm_89"], not {architectures!r}.')
    return sorted({f"sm_{match[1]}{match[2]}" for match in matches if match})


def _plugin_files(rule: Rule, backend: str, plugins: Data | Sequence[Data]) -> list[Data]:
    files: list[Data] = as_list(plugins)
    if files and backend == "executorch":
        raise rule.error("ExecuTorch takes no plugins: its kernels are linked into the app. Leave them out.")
    for file in files:
        if is_remote(file):
            raise rule.error("plugins are run as code, so they must be files of the project or of a target.")
        if _is_python(label := data_label(rule, "plugins", file)) and backend != "tensorrt":
            raise rule.error(f'only TensorRT has plugins in Python, and "{backend}" cannot load {label}.')
    return files


def _plugin_input(rule: Rule, file: Data) -> object:
    """A Python file counts as code, so that its comments do not, and its imports do."""
    if isinstance(file, TargetFile) or not _is_python(rule.path("plugins", file)):
        return data_input(rule, "plugins", file)
    return rule.script("plugins", file)


def _plugin_path(rule: Rule, file: Data) -> str | TargetFile:
    return file if isinstance(file, TargetFile) else rule.path("plugins", file)


def _is_python(path: str) -> bool:
    return path.lower().endswith(".py")


def _tensorrt_package(rule: Rule) -> str:
    """It is in the key, since installing a preferred one changes nothing that an earlier run has read."""
    package = next(filter(rule.is_installed, TENSORRT_PACKAGES), None)
    if package is None:
        rule.require("tensorrt", "tensorrt")
    return package or ""
