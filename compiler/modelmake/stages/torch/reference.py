"""The eager model, as verification calls it.

It is loaded from the checkpoint in the ordinary way, and not through the slot table, so that a wrong
relink is caught. It imports nothing of the exporter.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import torch

from modelmake.core.worker.job import Job
from modelmake.stage_args.export import EagerReference
from modelmake.stages.onnx.generative import TASK
from modelmake.stages.torch.jitter import jittered
from modelmake.stages.torch.locate import first_divergence
from modelmake.stages.torch.prepare import prepare
from modelmake.stages.torch.tensors import from_array, is_dense, registered_tensors, to_array
from modelmake.stages.verify.noise import Jitter
from modelmake.stages.verify.threads import side_threads


class EagerModel:
    def __init__(self, job: Job, args: EagerReference) -> None:
        self._flat = prepare(job, args.model, args.call)
        self._scratch = job.scratch
        tensors = set(filter(is_dense, registered_tensors(self._flat).values()))
        if threads := side_threads(sum(tensor.nbytes for tensor in tensors)):
            torch.set_num_threads(threads)
        # TorchScript's exporter does not say which module a node comes from.
        self._boundaries = None if args.trace_notes and args.trace_notes.data else args.boundaries

    def __call__(self, feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        tensors = [from_array(feeds[spec.name]) for spec in self._flat.signature.inputs]
        with torch.no_grad():
            outputs = self._flat.named_outputs(tensors)
        # Copies, since an output may be a buffer that the next call changes.
        return {name: to_array(tensor).copy() for name, tensor in outputs.items()}

    def run_jittered(self, feeds: Mapping[str, np.ndarray], jitter: Jitter) -> dict[str, np.ndarray]:
        with self.jittered(jitter):
            return self(feeds)

    @property
    def generates(self) -> bool:
        """Whether it is a transformers model that was exported with its cache."""
        return TASK in self._flat.signature.metadata

    def uncached(
        self, ids: np.ndarray, mask: np.ndarray, encoder: Mapping[str, np.ndarray], last: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The logits of the `last` positions of such a model, and its encoder's output."""
        from modelmake.stages.torch.pretrained.uncached import uncached

        return uncached(self._flat.model, ids, mask, encoder, last)

    def jittered(self, jitter: Jitter) -> AbstractContextManager[None]:
        """Move each weight by a few steps, for the block."""
        return jittered(self._flat, jitter, self._scratch)

    def locate(self, feeds: Mapping[str, np.ndarray], model_path: Path) -> str | None:
        if self._boundaries is None:
            return None
        return first_divergence(self._flat, self._boundaries.data, feeds, Path(model_path))
