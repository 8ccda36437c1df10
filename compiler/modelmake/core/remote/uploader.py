"""Publishes a build's results while it goes on, and remembers which of them the remote has."""

import threading
from collections.abc import Mapping, Sequence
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
    """`audience` names the remote and the key. With `thorough`, no earlier upload is taken to have lasted."""

    def __init__(self, cache: RemoteCache, index: Index, audience: str, *, thorough: bool) -> None:
        self._cache = cache
        self._index = index
        self._audience = audience
        self._thorough = thorough
        self._threads = ThreadPoolExecutor(_RESULTS_AT_ONCE)
        self._guard = threading.Lock()
        self._latest: dict[Action, Future[None]] = {}
        self._unfinished: list[Future[None]] = []

    def note_shared(self, action: Action, resolution: Resolution) -> None:
        self._index.remember(*self._mark(action, resolution), "")

    def offer(
        self, action: Action, resolved: Mapping[Action, Resolution], *, ran: bool, doubted: bool
    ) -> None:
        """A result that this checkout has seen on the remote costs no request, unless it is `doubted`."""
        seen = self._index.memo(*self._mark(action, resolved[action])) is not None
        if seen and not (ran or doubted or self._thorough):
            return
        with self._guard:
            # It cannot be found without what it was made from, whose packs it can also share.
            for each in [*toposort(action.upstream, lambda a: a.upstream, self._latest), action]:
                before = [self._latest[a] for a in (*each.upstream, each) if a in self._latest]
                with suppress(RuntimeError):  # The build has been closed.
                    self._latest[each] = upload = self._threads.submit(
                        self._publish, each, resolved[each], before, ran and each is action
                    )
                    self._unfinished.append(upload)

    def wait(self, actions: Sequence[Action] | None = None) -> None:
        """For the uploads of these actions, by default of all. It raises what went wrong on this side."""
        with self._guard:
            if actions is None:
                self._unfinished = uploads = [u for u in self._unfinished if not u.done() or u.exception()]
            else:
                uploads = [self._latest[action] for action in actions if action in self._latest]
        with self._cache.client.awaited():
            for upload in list(uploads):
                upload.result()

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    def _publish(
        self, action: Action, resolution: Resolution, before: Sequence[Future[None]], ran: bool
    ) -> None:
        wait(before)
        if self._cache.client.writable and not resolution.fault:
            # A result whose blobs have been collected is left to whoever next has to make it.
            with suppress(UnavailableError, DamageError):
                self._cache.publish(action, resolution, replace=ran)
                self.note_shared(action, resolution)

    def _mark(self, action: Action, resolution: Resolution) -> tuple[str, str]:
        name = record_name(resolution.key, resolution.read_set)
        return f"shared:{action.target}:{action.label}", f"{self._audience}:{name}"
