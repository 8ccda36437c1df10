"""The rule that compiles a model into a runtime's own format."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

from modelmake.rules.base.keyword_checker import as_list
from modelmake.rules.base.rule import Artifact, Data, Rule, Source, Target
from modelmake.rules.engine.backends import EngineBuilder, is_python
from modelmake.rules.inputs.data import data_label
from modelmake.rules.inputs.download import is_remote
from modelmake.rules.inputs.onnx_source import onnx_source, source_label
from modelmake.rules.keywords.limits import checked_limits
from modelmake.rules.keywords.options import ModelOptions
from modelmake.stage_args.engines import Ranges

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
    max_kl: float | None = None,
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
        max_kl: For a language model, in place of those: the most that its distribution of the next token may
            diverge from the source's, on average. By default 1.0.
        judge: The outputs that these limits apply to, as names or globs. The others must only be finite.
            By default, all but key-value caches.
    """
    rule = Rule(engine, name, options, ModelOptions)
    source_label(rule, source)
    rule.choice("backend", backend, _PRECISIONS)
    if precision not in _PRECISIONS[backend] and str(precision).startswith(("int", "fp16")):
        remedy = _LOWER_PRECISION.get(backend, "Build it from a quantize().")
        raise rule.error(f'the "{backend}" backend has no precision "{precision}".\n{remedy}')
    rule.choice("precision", precision, _PRECISIONS[backend])
    bounds = _ranges(rule, ranges)
    plugin_files = _plugin_files(rule, backend, plugins)
    gpus = _architectures(rule, backend, architectures)
    limits = checked_limits(rule, min_cosine, min_agreement, min_channel_cosine, judge, max_kl)

    builder = EngineBuilder(
        rule=rule, ranges=bounds, precision=precision, plugins=plugin_files, limits=limits
    )

    def plan() -> Artifact:
        if backend == "executorch":
            return builder.executorch(source)
        model = onnx_source(rule, source)
        if backend == "tensorrt":
            return builder.tensorrt(model, gpus)
        if backend == "openvino":
            return builder.openvino(model)
        return builder.onnxruntime(model)

    return rule.declare(plan, source=source)


def _ranges(rule: Rule, ranges: Mapping[str, int | Sequence[int]] | None) -> Ranges:
    bounds: dict[str, tuple[int, int | None, int]] = {}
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
        bounds[name] = (sizes[0], sizes[1] if len(sizes) == 3 else None, sizes[-1])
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
        if is_python(label := data_label(rule, "plugins", file)) and backend != "tensorrt":
            raise rule.error(f'only TensorRT has plugins in Python, and "{backend}" cannot load {label}.')
    return files
