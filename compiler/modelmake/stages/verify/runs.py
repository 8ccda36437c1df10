"""Shares a large model's outputs between its own check and the checks that use it as their source.

The cache lasts for one build. A miss computes the same outputs, so the cache is not part of any key.
"""

import os
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from modelmake.core.base.hashing import hash_bytes, hash_json
from modelmake.core.base.locks import locked
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job
from modelmake.runtime.arrays import load_arrays, save_arrays
from modelmake.runtime.decoding import is_cache
from modelmake.runtime.tensors import Values
from modelmake.stages.onnx.libraries import libraries_in_use
from modelmake.stages.verify.interface import Runner
from modelmake.stages.verify.onnx_graph import RANDOM
from modelmake.stages.verify.threads import side_threads

# A smaller model runs faster than its inputs are hashed.
WORTH_KEEPING = 16 << 20


class Runs:
    """The cached outputs of one model, run with the default options of `open_model`.

    With `of_rankings`, they are the scores and the indices of its TopK and ArgMax nodes.
    """

    def __init__(self, job: Job, model: Bundle, *, of_rankings: bool = False) -> None:
        self._job = job
        self.folder = job.shared / hash_json(
            [hash_bytes(model.encode()), side_threads(model.size), of_rankings]
        )
        """It stands for the model, the way in which that is run, and the build."""
        # With libraries, the same bytes may compute something else for another target.
        self._room = model.size if model.size >= WORTH_KEEPING and not libraries_in_use() else 0
        operators = model.data.get("operators")
        self.may_vary = operators is None or not operators.keys().isdisjoint({*RANDOM, "Dropout"})
        self._asked: set[Path] = set()

    def exist(self) -> bool:
        return self.folder.is_dir()

    def has_room(self) -> bool:
        return self._room > 0

    def once(self, run: Runner, feeds: Values) -> Values:
        """The cached outputs, or else those of `run`, which are then kept.

        A check that asks while another is running the model on the same feeds waits for those outputs.
        """
        with ExitStack() as stack:
            if self._room and _are_plain(feeds):
                with suppress(OSError):
                    stack.enter_context(locked(self._path(feeds).with_suffix(".lock")))
            if (results := self.recall(feeds)) is None:
                self.keep(feeds, results := run(feeds))
            return results

    def keep(self, feeds: Values, results: Values) -> None:
        if not (self._room and _are_plain(feeds) and _are_plain(results)):
            return
        self._room = max(self._room - sum(array.nbytes for array in results.values()), 0)
        if self._room:
            with suppress(OSError):
                save_arrays(unfinished := self._job.scratch / f"{threading.get_ident()}.npz", results)
                self.folder.mkdir(parents=True, exist_ok=True)
                os.replace(unfinished, self._path(feeds))

    def recall(self, feeds: Values) -> Values | None:
        """The cached outputs. If the model may be random, only once: a second run is to see if they vary."""
        if not (self._room and _are_plain(feeds)) or (path := self._path(feeds)) in self._asked:
            return None
        if self.may_vary:
            self._asked.add(path)
        results = load_arrays(path, "a kept result") if path.exists() else None
        return results if isinstance(results, dict) else None

    def _path(self, feeds: Values) -> Path:
        fingerprint = [
            (name, a.dtype.str, a.shape, hash_bytes(a.tobytes())) for name, a in sorted(feeds.items())
        ]
        return self.folder / hash_json(fingerprint)


def _are_plain(values: Values) -> bool:
    """Whether values can be cached. A decoder's are not, since a source is run in other steps."""
    return all(
        isinstance(v, np.ndarray) and v.dtype.kind in "biuf" and v.dtype.isbuiltin == 1 and not is_cache(name)
        for name, v in values.items()
    )
