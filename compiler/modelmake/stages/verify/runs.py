"""Shares a large model's outputs between its own check and the checks that use it as their source.

The cache lasts for one build. A miss computes the same outputs, so the cache is not part of any key.
"""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from modelmake.core.base.hashing import hash_bytes, hash_json
from modelmake.core.base.locks import locked
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job
from modelmake.runtime.arrays import load_arrays, save_arrays
from modelmake.runtime.decoding import is_cache
from modelmake.runtime.tensors import Values
from modelmake.stages.onnx.libraries import libraries_in_use
from modelmake.stages.onnx.sessions import Opener, Session, open_copy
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
        self._folder = job.shared / hash_json(
            [hash_bytes(model.encode()), side_threads(model.size), of_rankings]
        )
        # With libraries, the same bytes may compute something else for another target.
        self._room = model.size if model.size >= WORTH_KEEPING and not libraries_in_use() else 0
        operators = model.data.get("operators")
        self._may_vary = operators is None or not operators.keys().isdisjoint({*RANDOM, "Dropout"})
        self._asked: set[Path] = set()

    def exist(self) -> bool:
        return self._folder.is_dir()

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
                self._folder.mkdir(parents=True, exist_ok=True)
                os.replace(unfinished, self._path(feeds))

    def recall(self, feeds: Values) -> Values | None:
        """The cached outputs. If the model may be random, only once: a second run is to see if they vary."""
        if not (self._room and _are_plain(feeds)) or (path := self._path(feeds)) in self._asked:
            return None
        if self._may_vary:
            self._asked.add(path)
        results = load_arrays(path, "a kept result") if path.exists() else None
        return results if isinstance(results, dict) else None

    def _path(self, feeds: Values) -> Path:
        fingerprint = [
            (name, a.dtype.str, a.shape, hash_bytes(a.tobytes())) for name, a in sorted(feeds.items())
        ]
        return self._folder / hash_json(fingerprint)


class SharedSession:
    """A model whose results come from the session of the first check that needed them.

    It is loaded at once if no check has run it yet, and otherwise only for an input that is new.
    """

    def __init__(self, runs: Runs, load: Callable[[], Session]) -> None:
        import onnxruntime  # noqa: F401  (the check depends on it, whichever process has run the model)

        self._runs, self._load = runs, load
        self._session = None if runs.exist() else load()

    def run(self, feeds: Values) -> dict[str, Any]:
        return dict(self._runs.once(self._run, feeds))

    def _run(self, feeds: Values) -> Values:
        self._session = self._session or self._load()
        return self._session.run(feeds)


class RankingSession:
    """A session that also computes the values `ranked`, and keeps them in `rankings` for a later check."""

    def __init__(self, path: Path, ranked: Sequence[str], opener: Opener, rankings: Runs) -> None:
        self._ranked, self._rankings = ranked, rankings
        self._added: set[str] = set()
        if ranked:
            model = onnx.load(path, load_external_data=False)
            self._added = set(ranked) - {value.name for value in model.graph.output}
            self._session = open_copy(model, path, ranked, opener)
        else:
            self._session = opener(path)

    def run(self, feeds: Values) -> dict[str, Any]:
        values = self._session.run(feeds)
        if self._ranked:
            self._rankings.keep(feeds, {name: values[name] for name in self._ranked})
        return {name: value for name, value in values.items() if name not in self._added}


def _are_plain(values: Values) -> bool:
    """Whether values can be cached. A decoder's are not, since a source is run in other steps."""
    return all(
        isinstance(v, np.ndarray) and v.dtype.kind in "biuf" and v.dtype.isbuiltin == 1 and not is_cache(name)
        for name, v in values.items()
    )
