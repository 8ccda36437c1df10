"""Searches for few layers to leave in float32, such that a quantized model meets its limits and gates.

Each trial is made and checked by the same stages as the target itself.
"""

import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pkgutil import resolve_name

import numpy as np

from modelmake.core.base.errors import DamageError, StageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs, thread_share
from modelmake.runtime.tensors import Values, is_float
from modelmake.stage_args.measure import METRICS
from modelmake.stage_args.onnx import LinkArgs, WeightTable
from modelmake.stage_args.quantize import AutoExcludeArgs, NarrowArgs, UnquantizedReference
from modelmake.stage_args.recipes import DeriveArgs, RecipeKeysArgs
from modelmake.stage_args.verify import OnnxReference
from modelmake.stages.measure import metric
from modelmake.stages.measure.examples import Examples
from modelmake.stages.measure.feeds import fitted
from modelmake.stages.measure.loading import load
from modelmake.stages.onnx import link
from modelmake.stages.onnx.in_place import in_place
from modelmake.stages.onnx.sessions import open_model
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.quantize.choice import left_in_float32
from modelmake.stages.quantize.layer_loss import layer_loss
from modelmake.stages.quantize.layers import layer_name, weighted_nodes
from modelmake.stages.recipes import derive, keys
from modelmake.stages.samples import bundled
from modelmake.stages.verify import full
from modelmake.stages.verify.feeds import Samples
from modelmake.stages.verify.generation.loop import is_looped, looped_runs
from modelmake.stages.verify.onnx_graph import GraphAnalysis
from modelmake.stages.verify.reference import ModelReference

AUTO_EXCLUDED = "auto_excluded"
"""The key, in a manifest, of the layers that the search has left in float32."""

_RANKING_SAMPLES = 8


def run(job: Job, args: AutoExcludeArgs) -> Outputs:
    quantizing, trials = args.quantizing, _Trials(job, args)
    graph = Graph.load(job.store, quantizing.graph).model.graph
    given = left_in_float32(graph, quantizing)
    layers = {node.name: node for node in weighted_nodes(graph, quantizing.scheme.mode, given)}
    excluded: list[str] = []
    if len(layers) > 1 and not trials.passes([]):
        excluded = _fewest(trials, trials.ranked(list(layers)))
    names = sorted(
        {layer_name(layers[name], quantizing.layers.data, quantizing.parts or {}) for name in excluded}
    )
    kept = quantizing.kept.data if isinstance(quantizing, NarrowArgs) and quantizing.kept else {}
    listed = Bundle(data={**kept, AUTO_EXCLUDED: names})
    return {"nodes": Bundle(data={"names": sorted(excluded)}), "layers": listed}


def _fewest(trials: "_Trials", ranked: list[str]) -> list[str]:
    """Find the shortest start of the list that suffices, and then drop from it what is not needed."""
    failing, passing = 0, len(ranked) - 1
    untried = len(ranked)
    while not trials.passes(ranked[:passing]):
        untried -= 1
        if not trials.missed or not untried:
            raise StageError(
                "auto_exclude: the limits are missed even if only the layer that loses least is quantized"
                f"{': ' if trials.missed else ''}{trials.missed}.\n"
                "Lower the limits, or use a wider mode. "
                "Without auto_exclude, the check says which are missed."
            )
        # A layer that hardly moves the outputs may still decide a metric.
        ranked = [ranked[-1], *ranked[:-1]]
    while passing - failing > 1:
        middle = (failing + passing) // 2
        if trials.passes(ranked[:middle]):
            passing = middle
        else:
            failing = middle
    excluded = ranked[:passing]
    for name in reversed(ranked[: passing - 1]):
        if trials.passes(fewer := [other for other in excluded if other != name]):
            excluded = fewer
    return excluded


class _Trials:
    """Quantizes the model with different layers left in float32, and checks each result."""

    def __init__(self, job: Job, args: AutoExcludeArgs) -> None:
        self._job, self._args = job, args
        self.missed = ""
        """What a gate said of the last trial, if it failed one."""

    def passes(self, excluded: Collection[str]) -> bool:
        self._job.progress(f"trying with {len(excluded)} layers in float32")
        self.missed = ""
        with self._quiet_job() as job:
            model, graph = self._quantized(job, excluded)
            check = self._args.check
            try:
                full.run(job, check.replace(artifact=check.artifact.replace(model=model, graph=graph)))
            except DamageError:
                raise
            except StageError as error:
                print(f"with {len(excluded)} layers in float32: {str(error).splitlines()[0]}")
                return False
            for gate in self._args.gates:
                trial = gate.measuring.replace(model=gate.measuring.model.replace(files=model, graph=graph))
                figures = dict(metric.run(job, trial))
                if gate.baseline:
                    figures["baseline"] = gate.baseline
                if (verdict := gate.limits.judge(figures))["status"] == "failed":
                    print(f"with {len(excluded)} layers in float32: {verdict['summary']}")
                    self.missed = verdict["summary"]
                    return False
        return True

    def ranked(self, layers: Sequence[str]) -> list[str]:
        """The layers by what the outputs lose when each alone is quantized, the worst first."""
        check, store = self._args.check, self._job.store
        graph = Graph.load(store, self._args.quantizing.graph)
        interface = GraphAnalysis(graph).interface()
        samples = Samples.first(store, check.samples, check.calibration, inherited=check.inherited)
        samples = samples or self._examples()
        assert isinstance(check.reference, UnquantizedReference)
        source = ModelReference(self._job, OnnxReference(model=check.reference.folded))
        runs: Iterator[tuple[Values, Values]] = ((f, source(f)) for _, f in samples.fitted(interface))
        if is_looped(graph.model, interface, samples):
            logits = next(value.name for value in graph.model.graph.output if value.name.endswith("logits"))
            steps = looped_runs(graph.model, interface, samples, source)
            runs = ((feeds, {logits: outputs[logits]}) for _, feeds, outputs in steps)
        inputs, expected = zip(*islice(runs, _RANKING_SAMPLES), strict=True)
        losses = {}
        for number, layer in enumerate(layers, 1):
            self._job.progress(f"measuring layer {number} of {len(layers)}")
            with self._quiet_job() as job:
                model, _ = self._quantized(job, set(layers) - {layer}, in_parts=False)
                actual = map(
                    open_model(in_place(job, model), as_deployed=True, may_overflow=True, prepacks=True).run,
                    inputs,
                )
                losses[layer] = sum(map(_loss, inputs, actual, expected))
        return sorted(layers, key=lambda layer: -losses[layer])

    def _examples(self) -> Samples:
        """The first examples of a built-in metric, as samples."""
        measuring = next(gate.measuring for gate in self._args.gates if gate.measuring.metric in METRICS)
        loaded = load(self._job, measuring.model, thread_share())
        inputs = [spec for spec in loaded.interface.inputs if not loaded.model.generates]
        first = islice(Examples(self._job, measuring, loaded), _RANKING_SAMPLES)
        arrays = ((e.place, fitted(inputs, e.arrays) if inputs else dict(e.arrays)) for e in first)
        return Samples(self._job.store, bundled(self._job.store, arrays), inherited=True)

    def _quantized(
        self, job: Job, excluded: Collection[str], *, in_parts: bool = True
    ) -> tuple[Bundle, Bundle]:
        """The linked model, and its graph."""
        quantizing = self._args.quantizing.replace(also_excluded=Bundle(data={"names": sorted(excluded)}))
        outputs, weights = resolve_name(quantizing.stage)(job, quantizing), self._args.weights
        if recipes := outputs.get("recipes"):
            named = keys.run(job, RecipeKeysArgs(recipes=recipes, weights=weights))["keys"]
            derived = derive.run(job, DeriveArgs(keys=named, recipes=recipes, weights=weights))["slots"]
            weights = [*weights, WeightTable(slots=derived)]
        else:
            weights = [WeightTable(slots=outputs["slots"])]
        linking = LinkArgs(graph=outputs["graph"], weights=weights, in_parts=in_parts)
        return link.run(job, linking)["model"], outputs["graph"]

    @contextmanager
    def _quiet_job(self) -> Iterator[Job]:
        """A job whose warnings and files are thrown away."""
        folder = self._job.scratch / "trial"
        (scratch := folder / "scratch").mkdir(parents=True)
        yield Job(self._job.store, scratch, folder)
        shutil.rmtree(folder)


def _loss(feeds: Values, actual: Values, expected: Values) -> float:
    total = 0.0
    for name, theirs in expected.items():
        if not isinstance(theirs, np.ndarray) or not theirs.size:
            continue
        if actual[name].shape != theirs.shape:
            total += 1
        elif is_float(theirs.dtype):
            total += layer_loss(feeds, name, actual[name], theirs)
        else:
            total += float(np.mean(actual[name] != theirs))
    return total
