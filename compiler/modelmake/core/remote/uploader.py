"""Uploads a build's results in the background, and remembers which of them the remote has."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

from modelmake.core.base.errors import DamageError
from modelmake.core.base.toposort import toposort
from modelmake.core.graph.action import Action
from modelmake.core.inputs.resolution import Resolution
from modelmake.core.remote.cache import RemoteCache
from modelmake.core.remote.client import UnavailableError
from modelmake.core.store.index import Index
from modelmake.core.store.records import record_name

_RESULTS_AT_ONCE = 4


class Uploader:
    """A queue of uploads. `destination` identifies the remote and the signing key."""

    def __init__(self, cache: RemoteCache, index: Index, destination: str) -> None:
        self._cache = cache
        self._index = index
        self._destination = destination
        self._threads = ThreadPoolExecutor(_RESULTS_AT_ONCE)
        self._lock = threading.Lock()
        self._latest: dict[Action, Future[None]] = {}
        self._unfinished: list[Future[None]] = []

    def note_shared(self, action: Action, resolution: Resolution) -> None:
        """Remember that the remote has this result, so that a later build need not ask."""
        self._index.remember(*self._memo(action, resolution), "")

    def offer(self, action: Action, resolved: dict[Action, Resolution], *, ran: bool, recheck: bool) -> None:
        """Queue a result for upload. One already seen on the remote is skipped, unless `recheck`."""
        seen = self._index.memo(*self._memo(action, resolved[action])) is not None
        if seen and not (ran or recheck):
            return
        with self._lock:
            # Upstream results go first: a look-up needs them, and this result can reuse their packs.
            for each in [*toposort(action.upstream, lambda a: a.upstream, self._latest), action]:
                before = [self._latest[a] for a in (*each.upstream, each) if a in self._latest]
                with suppress(RuntimeError):  # The build has been closed.
                    self._latest[each] = upload = self._threads.submit(
                        self._publish, each, resolved[each], before, ran and each is action
                    )
                    self._unfinished.append(upload)

    def wait(self, actions: Sequence[Action] | None = None) -> None:
        """Wait for the uploads of these actions, or of all. Local errors are raised here."""
        with self._lock:
            if actions is None:
                self._unfinished = uploads = [u for u in self._unfinished if not u.done() or u.exception()]
            else:
                uploads = [self._latest[action] for action in actions if action in self._latest]
        with self._cache.client.blocking():
            for upload in list(uploads):
                upload.result()

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    def _publish(self, action: Action, resolution: Resolution, before: list[Future[None]], ran: bool) -> None:
        wait(before)
        if self._cache.client.writable and not resolution.fault:
            # If garbage collection took its blobs, the next build that runs the action uploads it.
            with suppress(UnavailableError, DamageError):
                self._cache.publish(action, resolution, replace=ran)
                self.note_shared(action, resolution)

    def _memo(self, action: Action, resolution: Resolution) -> tuple[str, str]:
        name = record_name(resolution.key, resolution.read_set)
        return f"shared:{action.name}", f"{self._destination}:{name}"
