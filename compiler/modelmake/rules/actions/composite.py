"""Declares the actions that merge ONNX models into one."""

from collections.abc import Sequence

from modelmake.core.graph.action import Label, optional_arg
from modelmake.rules.actions.onnx_artifact import onnx_artifact
from modelmake.rules.actions.verify import ReferenceInput
from modelmake.rules.base import preload
from modelmake.rules.base.rule import Artifact, Rule, Source, Target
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
) -> Artifact:
    """Merge, link and verify `sources`, whose names are `keys`. The keywords are those of `MergeArgs`."""
    # A file that comes twice is imported once, however it is spelled, so both share their weights.
    identities = [source if isinstance(source, Target) else source_label(rule, source) for source in sources]
    distinct = {
        key: onnx_source(rule, source) for key, source in dict(zip(identities, sources, strict=True)).items()
    }
    parts = [distinct[identity] for identity in identities]
    weights = list(dict.fromkeys(table for part in parts for table in part.weights))
    labels = [key if keys.count(key) == 1 else f"{key}[{index}]" for index, key in enumerate(keys)]
    args = MergeArgs(
        parts=[part.graph.arg for part in parts],
        labels=[Label(label).arg for label in labels],
        tables=[[weights.index(table) for table in part.weights] for part in parts],
        prefixes=prefixes,
        prefix_io=prefix_io,
        order=order,
        links=links,
        outputs=outputs,
    )
    merged = rule.action(rule.kind, args, preload=preload.ONNX)
    graph, wiring = merged["graph"], merged["wiring"]
    samples = None
    if any(part.samples for part in parts):
        of_parts = [optional_arg(part.samples) for part in parts]
        joining = MergeSamplesArgs(graph=graph.arg, wiring=wiring.arg, samples=of_parts)
        samples = rule.action("samples", joining, preload=preload.ONNX)["samples"]
    reference = ReferenceInput(PartsReference(parts=[part.linked.arg for part in parts], wiring=wiring.arg))
    metadata = {key: value for part in parts for key, value in part.metadata.items()}
    return onnx_artifact(rule, graph, weights, reference, samples=samples, metadata=metadata)
