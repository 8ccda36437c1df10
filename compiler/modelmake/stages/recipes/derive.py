"""The second half of `derive`: it computes the tensors that the store lacks, each by itself.

The results of each step have a record of their own, which any action with the same recipe finds.
"""

import importlib
import math
from collections.abc import Iterator, Sequence

import numpy as np
from onnx import NodeProto, TensorProto, numpy_helper

from modelmake.core.base.errors import DamageError, StageError
from modelmake.core.base.hashing import hash_file, hash_json
from modelmake.core.store.bundle import Bundle, StoredFile
from modelmake.core.store.memo import recall, remember
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime.tensors import Array
from modelmake.stage_args.recipes import DeriveArgs
from modelmake.stages.onnx import casts, link
from modelmake.stages.onnx.slots import Slot, slot_of
from modelmake.stages.recipes import evaluate, sources, steps
from modelmake.stages.recipes.processes import map_in_processes
from modelmake.stages.recipes.stored import StoredRecipes

_LIBRARIES = ("ml_dtypes", "numpy", "onnx")


def run(job: Job, args: DeriveArgs) -> Outputs:
    recipes = StoredRecipes.load(job.store, args.recipes)
    derivation = _Derivation(job, args, recipes)
    outputs = set(recipes.outputs)
    groups = [wanted for node in recipes.nodes if (wanted := [n for n in node.output if n in outputs])]
    size = sum(math.prod(tensor.dims) for tensor in recipes.sources.values())
    values: dict[str, StoredFile] = {}
    computed = 0
    for group, (files, is_new) in zip(groups, map_in_processes(derivation.values, groups, size), strict=True):
        values.update(zip(group, files, strict=True))
        computed += is_new * len(group)
    print(f"computed {computed} of {len(values)} tensors")
    return {"slots": Bundle({Slot.at(name).name: values[name] for name in recipes.outputs})}


class _Derivation:
    def __init__(self, job: Job, args: DeriveArgs, recipes: StoredRecipes) -> None:
        self._job, self._args, self._recipes = job, args, recipes
        # All that a value depends on besides its recipe. The imports are reads of this action, on a hit too.
        code = [__file__, *(str(module.__file__) for module in (casts, evaluate, link, sources, steps))]
        self._code = [hash_file(path) for path in code]
        libraries = {*_LIBRARIES, *_step_libraries(recipes.nodes)}
        self._versions = {name: importlib.import_module(name).__version__ for name in libraries}

    def values(self, names: Sequence[str]) -> tuple[list[StoredFile], bool]:
        """The stored values of some of the results of one step, and whether they had to be computed."""
        nodes = self._recipes.steps_for(names)
        key = hash_json(
            [
                [self._job.store.read(self._args.keys.files[Slot.at(n).name]).decode() for n in names],
                self._code,
                [self._versions[name] for name in (*_LIBRARIES, *_step_libraries(nodes))],
            ]
        )
        if not self._job.is_forced and (files := recall(self._job.store, key)):
            return files, False
        remember(self._job.store, key, files := self._compute(nodes, names))
        return files, True

    def _compute(self, nodes: Sequence[NodeProto], names: Sequence[str]) -> list[StoredFile]:
        given = self._recipes.sources
        used = {name: given[name] for node in nodes for name in node.input if name in given}
        as_stored = all(node.op_type in steps.WIDENING for node in nodes)
        arrays = {name: self._source(tensor, as_stored) for name, tensor in used.items()}
        try:
            for node in nodes:
                inputs = [arrays[name] if name else None for name in node.input]
                results = [self._recipes.results[name] for name in node.output]
                values = evaluate.evaluate(node, self._recipes.opset, inputs, results)
                arrays.update(zip(node.output, values, strict=True))
            return [self._job.store.put_chunks(_chunks(arrays[name])) for name in names]
        except (DamageError, OSError):
            raise
        except Exception as error:
            weights = ", ".join(f'"{slot.name}"' for tensor in used.values() if (slot := slot_of(tensor)))
            raise StageError(
                f'"{Slot.at(names[0]).name}" cannot be computed from {weights}: {error}\n'
                "Check that those weights fit the model."
            ) from error

    def _source(self, tensor: TensorProto, as_stored: bool) -> Array:
        if slot := slot_of(tensor):
            return sources.slot_array(self._job.store, self._args.weights, slot, tensor, as_stored=as_stored)
        return numpy_helper.to_array(tensor)


def _chunks(array: Array) -> Iterator[bytes]:
    """An array's bytes. A transpose is only a view until here, and is never copied whole."""
    array = np.atleast_1d(array)
    return (array[rows].tobytes() for rows in steps.pieces(array))


def _step_libraries(nodes: Sequence[NodeProto]) -> list[str]:
    return sorted({steps.LIBRARIES[node.op_type] for node in nodes if node.op_type in steps.LIBRARIES})
