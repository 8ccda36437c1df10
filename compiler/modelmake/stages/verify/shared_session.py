"""The session of an ONNX model that the checks along a chain share, as an artifact or as a source.

A worker keeps its last sessions for its next check. Checks in other workers share the results, in `Runs`.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job
from modelmake.runtime.tensors import Values
from modelmake.stages.onnx.libraries import libraries_in_use
from modelmake.stages.onnx.sessions import Opener, Session, open_copy
from modelmake.stages.verify.onnx_graph import GraphAnalysis
from modelmake.stages.verify.runs import Runs
from modelmake.stages.verify.threads import LARGE

_MOST_KEPT, _MOST_BYTES = 3, 2 * LARGE


class _Loaded(NamedTuple):
    session: Session
    size: int
    ranked: Sequence[str] = ()
    """The scores and the indices of the model's rankings, which the session gives too."""
    added: frozenset[str] = frozenset()
    """Those of them that are no outputs of the model."""


_kept: dict[Path, _Loaded] = {}
"""This process's sessions, with the one that was used last at the end."""
_of_parent: list[_Loaded] = []
"""In a fork, the sessions that it must never close: that would wait for threads which it lacks."""
os.register_at_fork(after_in_child=lambda: _of_parent.extend(_kept.values()))


class SharedSession:
    """Runs `model` with the default options of `open_model`, which `opener` must give it.

    It is loaded at once if no check has run it yet, and otherwise only for an input that is new. Only then
    are `path` and `analysis` called.
    """

    def __init__(
        self,
        job: Job,
        model: Bundle,
        opener: Opener,
        path: Callable[[], Path],
        analysis: Callable[[], GraphAnalysis],
    ) -> None:
        import onnxruntime  # noqa: F401  (the check depends on it, whichever process has run the model)

        self._opener, self._path, self._analysis = opener, path, analysis
        self._runs, self._size = Runs(job, model), model.size
        self.rankings = Runs(job, model, of_rankings=True)
        # A random operator's generator, or a library's kernel, may carry a state from one check to the next.
        self._is_kept = model.size < LARGE and not (self._runs.may_vary or libraries_in_use())
        self._loaded = None if self._runs.exist() else self._find()

    def run(self, feeds: Values) -> dict[str, Any]:
        return dict(self._runs.once(self._run, feeds))

    def _run(self, feeds: Values) -> Values:
        session, _, ranked, added = self._loaded = self._loaded or self._find()
        values = session.run(feeds)
        if ranked:
            self.rankings.keep(feeds, {name: values[name] for name in ranked})
        return {name: value for name, value in values.items() if name not in added}

    def _find(self) -> _Loaded:
        loaded = _kept.pop(self._runs.folder, None) or self._load()
        if self._is_kept:
            _keep(self._runs.folder, loaded)
        return loaded

    def _load(self) -> _Loaded:
        path = self._path()
        if not (ranked := self.rankings.has_room() and self._analysis().ranked_values()):
            return _Loaded(self._opener(path), self._size)
        model = onnx.load(path, load_external_data=False)
        added = frozenset(ranked) - {value.name for value in model.graph.output}
        return _Loaded(open_copy(model, path, ranked, self._opener), self._size, ranked, added)


def _keep(key: Path, loaded: _Loaded) -> None:
    """Keep a session as the newest, and drop the oldest ones that exceed the bounds."""
    _kept[key] = loaded
    total = 0
    # The other side of the check may be here too, on its own thread.
    for count, (other, kept) in enumerate(reversed(list(_kept.items())), 1):
        if count > _MOST_KEPT or (total := total + kept.size) > _MOST_BYTES:
            _kept.pop(other, None)
