"""The stage that runs a folded model in float32, and lists the nodes that cannot be narrowed to float16."""

from collections.abc import Collection, Iterable
from contextlib import suppress

import onnx

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime import CannotRunHere, ModelError
from modelmake.runtime.tensors import Values
from modelmake.stage_args.quantize import AnalyzeFloat16Args
from modelmake.stages.onnx.sessions import extract
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.quantize.float16.channels import OutputChannels
from modelmake.stages.quantize.float16.choose import float32_nodes
from modelmake.stages.quantize.float16.divisors import magnified
from modelmake.stages.quantize.float16.flow import Flow
from modelmake.stages.quantize.float16.magnitudes import Meter
from modelmake.stages.samples import Sample
from modelmake.stages.verify.cases import Cases, has_nan
from modelmake.stages.verify.feeds import SAMPLE_REMEDY, Samples, Style, seeded
from modelmake.stages.verify.generation.loop import is_looped, looped_runs
from modelmake.stages.verify.interface import Interface
from modelmake.stages.verify.onnx_graph import GraphAnalysis

FLOAT32_NODES = "float32_nodes"
"""The key, in a result and a manifest, of the nodes that stay in float32. They are listed by reason."""

_FURTHER_STYLES = (Style(floats="positive", padded=False), Style(floats="negative"))


def run(job: Job, args: AnalyzeFloat16Args) -> Outputs:
    path = extract(job, args.model)
    flow = runnable = Flow(onnx.load(path, load_external_data=False), path.parent)
    if args.without_plugins:
        path = extract(job, args.without_plugins)
        runnable = Flow(onnx.load(path, load_external_data=False), path.parent)
    graph = Graph.load(job.store, args.graph)
    interface = GraphAnalysis(graph).interface()
    real = Samples.first(job.store, args.samples, args.calibration, inherited=args.inherited)
    try:
        if not all(spec.is_tensor for spec in interface.inputs):
            raise CannotRunHere("it has an input that is not a tensor")
        meter = Meter(runnable, path, {name for n in runnable.nodes if (name := magnified(runnable, n))})
        channels = OutputChannels(runnable)
        runs: Iterable[Values]
        if real and is_looped(graph.model, interface, real):
            runs = (results for *_, results in looped_runs(graph.model, interface, real, meter.run))
        elif real:
            runs = _sample_runs(job, meter, real.fitted(interface))
        else:
            runs = _seeded_runs(meter, interface)
        for results in runs:
            meter.note(results)
            channels.note(results)
        unreached = meter.unreached
        reasons = float32_nodes(flow, meter.seen, unreached, channels.vanishing())
        _warn_of_unreached(job, flow, unreached, reasons)
    except (ModelError, CannotRunHere) as error:
        job.warn(
            "only the constants were checked against the range of float16, since the model cannot be run "
            f"here. Check it on its device, and exclude what overflows. {str(error).splitlines()[0]}"
        )
        reasons = float32_nodes(flow, {}, (), ())
    kept: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        print(f'"{name}" stays in float32: {reason}')
        kept.setdefault(reason, []).append(name)
    return {"kept": Bundle(data={FLOAT32_NODES: dict(sorted(kept.items()))})}


def kept_nodes(kept: Bundle) -> set[str]:
    return {name for names in kept.data[FLOAT32_NODES].values() for name in names}


def _warn_of_unreached(job: Job, flow: Flow, unreached: set[str], kept: Collection[str]) -> None:
    layers = [
        node.name for node in flow.nodes if unreached.intersection(node.output) and node.name not in kept
    ]
    if layers:
        job.warn(
            f'no input reached the branch of "{layers[0]}", so its layers with weights were not checked '
            "against the range of float16. Give samples that take it"
        )


def _sample_runs(job: Job, meter: Meter, samples: Iterable[Sample]) -> Iterable[Values]:
    for number, (label, feeds) in enumerate(samples, 1):
        job.progress(f"sample {number}")
        try:
            yield meter.run(feeds)
        except CannotRunHere:
            raise
        except ModelError as error:
            raise StageError(
                f"the model cannot run on the sample {label}:\n  {error}\n{SAMPLE_REMEDY}"
            ) from error


def _seeded_runs(meter: Meter, interface: Interface) -> Iterable[Values]:
    try:
        first = Cases(meter.run, interface, None, "the model").one()
    except StageError as error:
        raise CannotRunHere("It refuses seeded inputs, so give it `samples`") from error
    runs = [first.expected]
    shapes = {name: array.shape for name, array in first.feeds.items()}
    for style in _FURTHER_STYLES:
        with suppress(ModelError):
            runs.append(meter.run(seeded(interface, shapes, style)))
    # Inputs that the model is not meant for, as negative ones under a root, say nothing of its range.
    return [results for results in runs if not any(map(has_nan, results.values()))] or runs
