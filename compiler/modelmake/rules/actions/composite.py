"""Declares the actions that merge ONNX models into one."""

from collections.abc import Sequence

from modelmake.core.graph.action import Action, Label, optional_arg
from modelmake.rules.actions.companions import merged_companions
from modelmake.rules.actions.link import linked_model
from modelmake.rules.actions.onnx_artifact import onnx_artifact
from modelmake.rules.actions.verify import ReferenceInput
from modelmake.rules.base import preload
from modelmake.rules.base.models import Inherited, OnnxModel, Weights
from modelmake.rules.base.rule import Artifact, Data, Rule, Source, Target
from modelmake.rules.inputs.libraries import with_libraries
from modelmake.rules.inputs.onnx_source import onnx_source, source_label
from modelmake.stage_args.merge import ChosenOutput, Link, MergeArgs, MergeSamplesArgs, PartsReference


def composite(
    rule: Rule,
    sources: Sequence[Source],
    keys: Sequence[str],
    *,
    prefixes: Sequence[str],
    prefix_io: bool,
    order: Sequence[int],
    links: Sequence[Link],
    outputs: Sequence[ChosenOutput] | None,
    libraries: Sequence[Data] = (),
) -> Artifact:
    """Merge, link and verify `sources`, whose names are `keys`. Most keywords are those of `MergeArgs`."""
    # A file that comes twice is imported once, however it is spelled, so both share their weights.
    identities = [source if isinstance(source, Target) else source_label(rule, source) for source in sources]
    distinct = {
        key: onnx_source(rule, source) for key, source in dict(zip(identities, sources, strict=True)).items()
    }
    parts = [distinct[identity] for identity in identities]
    labels = [key if keys.count(key) == 1 else f"{key}[{index}]" for index, key in enumerate(keys)]

    def joined(models: Sequence[OnnxModel]) -> tuple[Action, list[Weights]]:
        weights = list(dict.fromkeys(table for part in models for table in part.weights))
        args = MergeArgs(
            parts=[part.graph.arg for part in models],
            labels=[Label(label).arg for label in labels],
            tables=[[weights.index(table) for table in part.weights] for part in models],
            prefixes=prefixes,
            prefix_io=prefix_io,
            order=order,
            links=links,
            outputs=outputs,
        )
        return rule.action(rule.kind, args, preload=preload.ONNX), weights

    merged, weights = joined(parts)
    graph, wiring = merged["graph"], merged["wiring"]
    samples = without_plugins = None
    if any(part.inherited.samples for part in parts):
        of_parts = [optional_arg(part.inherited.samples) for part in parts]
        joining = MergeSamplesArgs(graph=graph.arg, wiring=wiring.arg, samples=of_parts)
        samples = rule.action("samples", joining, preload=preload.ONNX)["samples"]
    if any(part.inherited.without_plugins for part in parts):
        plain, tables = joined([part.runnable for part in parts])
        without_plugins = linked_model(rule, plain["graph"], tables)
    reference = ReferenceInput(PartsReference(parts=[part.linked.arg for part in parts], wiring=wiring.arg))
    inherited = Inherited(
        samples=samples,
        metadata={key: value for part in parts for key, value in part.inherited.metadata.items()},
        companions=merged_companions(labels, parts),
        without_plugins=without_plugins,
        is_quantized_since=any(part.inherited.is_quantized_since for part in parts),
        libraries=tuple(rule.libraries),
    )
    inherited = with_libraries(rule, inherited, libraries)
    return onnx_artifact(rule, graph, weights, reference, inherited=inherited)
