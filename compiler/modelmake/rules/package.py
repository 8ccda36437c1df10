"""The rule that lays out a model as a client loads it."""

from collections.abc import Sequence
from typing import Unpack, get_args

from modelmake.core.graph.action import Label, Machine, Memory, Output, actions_for, optional_arg
from modelmake.core.settings.options import Level
from modelmake.rules.actions.companions import with_companions
from modelmake.rules.actions.link import weight_tables
from modelmake.rules.base import preload
from modelmake.rules.base.keyword_checker import as_list
from modelmake.rules.base.models import OnnxModel
from modelmake.rules.base.rule import (
    Artifact,
    Data,
    Rule,
    RuleOptions,
    Source,
    Target,
    is_target,
)
from modelmake.rules.inputs.libraries import plugin_inputs
from modelmake.rules.inputs.onnx_source import onnx_source, source_label
from modelmake.rules.inputs.samples import own_samples
from modelmake.rules.keywords.gates import Gates
from modelmake.stage_args.engines import TENSORRT_PACKAGES, EngineUnderTest
from modelmake.stage_args.package import (
    Archive,
    Format,
    OnnxPackageSource,
    PackageArgs,
    PackageCheckArgs,
    PackageSource,
)
from modelmake.stage_args.verify import OnnxUnderTest, QualityLimits

_LEVELS: tuple[Level, ...] = ("full", "quick")


class PackageOptions(RuleOptions, total=False):
    """The keywords of `package` that concern its check."""

    samples: Data | Sequence[Data] | None
    """Real inputs to verify with. By default those of each ONNX source."""
    verify: bool
    """False publishes the package unchecked."""
    gates: Gates
    """Limits on its size, and on the metrics and the latency of its first variant."""


def package(
    name: str,
    sources: Source | Sequence[Source],
    *,
    format: Format,
    archive: Archive | None = None,
    external_data: bool | None = None,
    **options: Unpack[PackageOptions],
) -> Target:
    """Lay out a model, or its variants, as a client loads it. The packaged files are run as a check.

    Args:
        name: The target's name. It also names an archive, and a model in Triton.
        sources: An ONNX model, or a list of its variants in different precisions. "triton" also takes
            TensorRT and OpenVINO engines.
        format: "optimum", "transformers.js", "onnxruntime-genai" or "triton".
        archive: "tar.gz" or "zip" gives one reproducible file in place of the folder.
        external_data: Put the weights of each graph in a file beside it. By default as its source does.
    """
    rule = Rule(package, name, options, PackageOptions)
    listed = as_list(sources)
    if not listed:
        raise rule.error("there is nothing to package.\nGive a model, or a list of its variants.")
    labels = [source_label(rule, source) for source in listed]
    rule.choice("format", format, get_args(Format))
    if archive is not None:
        rule.choice("archive", archive, get_args(Archive))
    rule.expect("external_data", external_data, bool, "True or False")
    is_checked = rule.is_verified

    def plan() -> Artifact:
        planned = [_planned(rule, source, format) for source in listed]
        packaged = [
            _package_source(label, artifact, has_siblings=len(planned) > 1)
            for label, artifact in zip(labels, planned, strict=True)
        ]
        args = PackageArgs(
            name=name, sources=packaged, format=format, archive=archive, external_data=external_data
        )
        if rule.libraries:
            rule.warn("its model needs libraries of custom operators, which are not in the package")
        files = rule.action("package", args, preload=preload.ONNX, memory=Memory(200 << 20))["package"]
        return Artifact(files, _checks(rule, files, planned) if is_checked else {}, is_model=True)

    return rule.declare(plan, source=listed[0])


def _planned(rule: Rule, source: Source, format: Format) -> Artifact:
    """The outputs of a source. Unless it has `onnx`, it is an engine."""
    if not is_target(source):
        model = onnx_source(rule, source)
        return Artifact(with_companions(rule, model.linked, model.inherited.companions), onnx=model)
    artifact = rule.artifact(source)
    if format == "triton" and artifact.is_model and not artifact.onnx:
        return artifact
    return Artifact(artifact.files, onnx=onnx_source(rule, source))


def _package_source(label: str, artifact: Artifact, *, has_siblings: bool) -> PackageSource:
    upstream = actions_for([artifact.files]) if has_siblings else []
    checkpoints = [action["tensors"].arg for action in upstream if action.kind == "checkpoint"]
    if (model := artifact.onnx) is None:
        return PackageSource(label=Label(label).arg, files=artifact.files.arg, checkpoints=checkpoints)
    return OnnxPackageSource(
        label=Label(label).arg,
        files=artifact.files.arg,
        checkpoints=checkpoints,
        graph=model.graph.arg,
        weights=weight_tables(model.weights),
        metadata=dict(sorted(model.inherited.metadata.items())),
        linked=model.linked.arg,
    )


def _checks(rule: Rule, files: Output, planned: Sequence[Artifact]) -> dict[Level, Output]:
    models = [artifact.onnx for artifact in planned]
    own = own_samples(rule, next((model.graph for model in models if model), None))
    samples = [optional_arg(own or (model.inherited.samples if model else None)) for model in models]
    sources = [_onnx(artifact.onnx) if artifact.onnx else _engine(rule, artifact) for artifact in planned]
    return {
        level: rule.action(
            "verify",
            PackageCheckArgs(
                level=level, package=files.arg, sources=sources, samples=samples, inherited=not own
            ),
            preload=preload.ONNX,
            memory=Memory(300 << 20, per_input_byte=1.0),
        )["report"]
        for level in _LEVELS
    }


def _onnx(model: OnnxModel) -> OnnxUnderTest:
    return OnnxUnderTest(model=model.linked.arg, graph=model.graph.arg)


def _engine(rule: Rule, artifact: Artifact) -> EngineUnderTest:
    if artifact.plugins:
        rule.warn("its engine needs plugins, which are not in the package. Have Triton load them")
    return EngineUnderTest(
        model=artifact.files.arg,
        processor=Machine("processor").arg,
        limits=QualityLimits(),
        plugins=plugin_inputs(rule, artifact),
        package=next(filter(rule.is_installed, TENSORRT_PACKAGES), TENSORRT_PACKAGES[0]),
        gpu=Machine("gpu").arg,
    )
