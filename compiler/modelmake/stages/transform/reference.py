"""The references of a model that takes the place of another: that model, or the user's function around it."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from modelmake.core.base.errors import DamageError, StageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job
from modelmake.runtime import InputError, ModelError, TensorSpec
from modelmake.runtime.model import DescribedModel
from modelmake.runtime.tensors import Values, is_float
from modelmake.stage_args.transform import FunctionReference, PairedReference
from modelmake.stages.onnx.parts import split
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.transform.functions import load_function
from modelmake.stages.transform.pairing import Signature, paired, takes_same_values
from modelmake.stages.verify.interface import Runner
from modelmake.stages.verify.noise import Jitter
from modelmake.stages.verify.reference import FunctionError, ModelReference

_GIVE_REFERENCE = 'give reference="file.py:fn" for the expected outputs.'


class Paired(ModelReference):
    """The source, under the artifact's names for its inputs and outputs."""

    def __init__(self, job: Job, args: PairedReference) -> None:
        ours, theirs = _signature(job, args.graph, args.model), Signature.described(args.model.data)
        self._inputs, self._outputs = paired(ours.inputs, theirs.inputs), paired(ours.outputs, theirs.outputs)
        lacking = [spec for spec in theirs.outputs if spec not in self._outputs.values()]
        if not len(self._inputs) == len(ours.inputs) == len(theirs.inputs):
            raise _unlike(args, "inputs", _difference(ours.inputs, theirs.inputs))
        if len(self._outputs) < len(ours.outputs) or (lacking and args.is_transformed):
            raise _unlike(args, "outputs", _difference(ours.outputs, theirs.outputs))
        for new, old in self._inputs.items():
            if not takes_same_values(new, old):
                raise _unlike(args, "inputs", f'"{new.name}" is {new}, and not {old}')
            sizes = zip(new.shape or (), old.shape or (), strict=False)
            fixed = [name for size, name in sizes if isinstance(size, int) and isinstance(name, str)]
            if fixed and not args.is_transformed:
                job.warn(f'"{fixed[0]}" is dynamic in its reference, but its input "{new.name}" is {new}')
        if lacking:
            job.warn(f"it lacks these outputs of its reference: {_listed(lacking)}")
        self._is_transformed = args.is_transformed
        super().__init__(job, args)

    def __call__(self, feeds: Values) -> Values:
        return self._renamed(super().__call__, feeds)

    def locate(self, feeds: Values, artifact: Path) -> str:
        """The line that a mismatch adds. For a transform, the place is the user's function."""
        return (
            f"If the function is meant to change the results, {_GIVE_REFERENCE}"
            if self._is_transformed
            else ""
        )

    def run_jittered(self, feeds: Values, jitter: Jitter) -> Values:
        return self._renamed(partial(super().run_jittered, jitter=jitter), feeds)

    def _renamed(self, run: Runner, feeds: Values) -> Values:
        results = run({old.name: old.cast(feeds[new.name]) for new, old in self._inputs.items()})
        return {new.name: results[old.name] for new, old in self._outputs.items()}


class Function(ModelReference):
    """The user's function, which may run the source."""

    def __init__(self, job: Job, args: FunctionReference) -> None:
        self._label = args.function
        self._artifact = _signature(job, args.graph, args.model)
        self._source = args.model.data
        self._function = load_function(args.function, "run_source", (s.name for s in self._artifact.inputs))
        super().__init__(job, args)

    def __call__(self, feeds: Values) -> Values:
        return self._expected(super().__call__, feeds)

    def run_jittered(self, feeds: Values, jitter: Jitter) -> Values:
        return self._expected(partial(super().run_jittered, jitter=jitter), feeds)

    def locate(self, feeds: Values, artifact: Path) -> str:
        """The line that a mismatch adds."""
        return f"The source's values here are those that {self._label} returns."

    def _expected(self, run: Runner, feeds: Values) -> Values:
        # The function may write to its inputs, which a decoder's next step needs.
        inputs = {name: np.array(array) for name, array in feeds.items()}
        try:
            results = self._function(_Source(self._source, run), **inputs)
        except (DamageError, StageError, ModelError):
            raise
        except Exception as error:  # The check takes this for a refusal of these inputs.
            raise FunctionError(
                f"the reference {self._label} raised {type(error).__name__}: {error}"
            ) from error
        outputs = self._artifact.outputs
        if isinstance(results, np.ndarray | np.generic):
            results = [results]
        if not isinstance(results, list | tuple) or len(results) != len(outputs):
            given = f"{len(results)} arrays" if isinstance(results, list | tuple) else type(results).__name__
            raise StageError(
                f"{self._label} returned {given.removesuffix('Type')}.\n"
                f"Have it return a list, with an array for each output: {_listed(outputs)}."
            )
        return {spec.name: _as_output(spec, result) for spec, result in zip(outputs, results, strict=True)}


class _Source(DescribedModel):
    """`run_source`, which is called as a model from `modelmake.load` is."""

    def __init__(self, described: Mapping[str, Any], run: Runner) -> None:
        super().__init__(Path("run_source"), {side: described[side] for side in ("inputs", "outputs")})
        self._run = run

    def run(self, feeds: Values) -> dict[str, Any]:
        return dict(self._run(feeds))

    def __call__(self, /, *arrays: Any, **named: Any) -> list[Any]:
        if len(arrays) == 1 and isinstance(arrays[0], Mapping):
            return super().__call__(**arrays[0], **named)
        return super().__call__(*arrays, **named)


def _signature(job: Job, graph: Bundle, source: Bundle) -> Signature:
    """That of the artifact's part which `source`, one part of a linked model, is the reference for."""
    parts = split(Graph.load(job.store, graph).model)
    return Signature.of(parts[PurePosixPath(next(iter(source.files))).stem if len(parts) > 1 else "model"])


def _as_output(spec: TensorSpec, value: Any) -> Any:
    """An expected value in the output's dtype, if it is of that kind. numpy widens too easily to insist."""
    if not spec.is_tensor:
        return value
    array = np.asarray(value)
    try:
        return spec.cast(array) if is_float(array.dtype) == is_float(spec.dtype) else array
    except InputError:
        return array


def _unlike(args: PairedReference, side: str, difference: str) -> StageError:
    source, remedy = "reference", "Give it a reference that has the same, such as a transform() of this one."
    if args.is_transformed:
        source, remedy = "source", f"If that is meant, {_GIVE_REFERENCE}"
    return StageError(f"its {side} differ from those of its {source}: {difference}.\n{remedy}")


def _difference(ours: Sequence[TensorSpec], theirs: Sequence[TensorSpec]) -> str:
    new = [spec for spec in ours if all(spec.name != other.name for other in theirs)]
    lost = [spec for spec in theirs if all(spec.name != other.name for other in ours)]
    changes = [f"{verb} {_listed(specs)}" for verb, specs in (("has", new), ("lacks", lost)) if specs]
    return f"it {', and '.join(changes)}"


def _listed(specs: Sequence[TensorSpec]) -> str:
    more = f" and {len(specs) - 6} more" if len(specs) > 6 else ""
    return ", ".join(f'"{spec.name}"' for spec in specs[:6]) + more
