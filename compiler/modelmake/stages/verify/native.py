"""Checks an artifact in a runtime's own format, such as an engine."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job
from modelmake.runtime import CannotRunHere, Model, ModelError, TensorSpec, load_model
from modelmake.runtime.tensors import Array, Values, is_float
from modelmake.stage_args.verify import NativeUnderTest
from modelmake.stages.onnx.sessions import extract, open_model
from modelmake.stages.onnx.slots import Graph, dimensions_in
from modelmake.stages.verify.artifact import ArtifactUnderTest
from modelmake.stages.verify.interface import Interface, Runner, Traits
from modelmake.stages.verify.onnx_branches import Branches, has_branches
from modelmake.stages.verify.onnx_graph import GraphAnalysis, output_shape
from modelmake.stages.verify.onnx_probe import OnnxProber
from modelmake.stages.verify.subject import Ranking, Subject


class NativeArtifact(ArtifactUnderTest):
    """A model that `runtime.load_model` opens.

    Its bundle has the model file first. The bundle's data has `inputs` and `outputs`, as `slots.signature`
    spells them, and may have `dimensions`, as `Graph` stores them.
    """

    def __init__(self, job: Job, args: NativeUnderTest) -> None:
        super().__init__(job, args.model)
        self._data, self._size = args.model.data, args.model.size
        self._analysis = args.graph and GraphAnalysis(Graph.load(job.store, args.graph))
        self._origin = args.origin

    def open(self, *, as_deployed: bool = False) -> Subject:
        try:
            model = self.load()
        except CannotRunHere as error:
            # With a cause it would count as a kernel that a rewrite has lost.
            raise CannotRunHere(str(error)) from None
        inputs = [TensorSpec.described(entry) for entry in self._data["inputs"]]
        known = self._analysis.interface() if self._analysis else Interface(inputs, weight_bytes=self._size)
        # Many runtimes compute int64 in 32 bits, and say so.
        integers = {spec.name for spec in inputs if "int" in spec.dtype}
        interface = replace(
            known,
            inputs=inputs,
            dimensions=dimensions_in(self._data) or known.dimensions,
            moderate_inputs=known.moderate_inputs | integers,
        )
        run, prober, branches = self.runner(model), None, None
        if self._analysis and (origin := self._origin):
            prober = _OriginProber(run, self._job, origin, self._analysis)
            branches = Branches(prober.path) if has_branches(self._analysis.graph.model) else None
        known_traits = self._analysis.traits() if self._analysis else {}
        traits = {
            # Each runtime has its own way with a NaN, in nearly every operator.
            spec.name: replace(
                known_traits.get(spec.name, Traits()), shape=output_shape(spec, inputs), drops_nan=True
            )
            for spec in model.outputs
        }
        return Subject(run, interface, traits, prober, branches, is_native=True)

    def runner(self, model: Model) -> Runner:
        """Calls the model with its source's inputs."""
        return model.run

    def load(self) -> Model:
        return load_model(self.path)


class _OriginProber:
    """The `Prober` of an engine. It probes the ONNX model behind it, and moves its results alike."""

    def __init__(self, run: Runner, job: Job, origin: Bundle, analysis: GraphAnalysis) -> None:
        self._run = run
        self._job = job
        self._origin = origin
        self._analysis = analysis

    def with_ties_broken(self, feeds: Values) -> Iterator[Values]:
        return self._alike(feeds, self._prober.with_ties_broken(feeds))

    def with_kernel_errors(self, feeds: Values) -> Iterator[Values]:
        return self._alike(feeds, self._prober.with_kernel_errors(feeds))

    def _alike(self, feeds: Values, runs: Iterator[Values]) -> Iterator[Values]:
        try:
            plain = open_model(self.path).run(feeds)
        except ModelError as error:
            print(f"Its origin cannot be probed, which so excuses nothing: {error}")
            return
        actual = self._run(feeds)
        for moved in runs:
            yield {name: _moved_alike(actual[name], plain[name], moved[name]) for name in actual}

    def ranked(self, output: str, feeds: Values) -> Ranking | None:
        if (ranking := self._prober.ranked(output, feeds)) is None:
            return None
        scores, indices, axis = ranking
        ours = self._run(feeds)[output].reshape(indices.shape).astype(np.int64)
        repeats = (np.diff(np.sort(ours, axis), axis=axis) == 0).any()
        is_outside = ((ours < 0) | (ours >= scores.shape[axis])).any()
        return None if repeats or is_outside else Ranking(scores, ours, axis)

    @cached_property
    def path(self) -> Path:
        return extract(self._job, self._origin)

    @cached_property
    def _prober(self) -> OnnxProber:
        return OnnxProber(self.path, self._analysis)


def _moved_alike(actual: Array, plain: Array, moved: Array) -> Array:
    """Change `actual` by as much as `moved` differs from `plain`."""
    if not actual.shape == plain.shape == moved.shape:
        # Rounding excuses the artifact's shape only if it gives the origin that shape too.
        return plain if moved.shape == actual.shape else actual
    if is_float(actual.dtype):
        with np.errstate(invalid="ignore", over="ignore"):
            return np.asarray(np.where(moved == plain, actual, actual + (moved - plain)))
    return np.asarray(np.where(moved == plain, actual, np.where(actual == plain, moved, plain)))
