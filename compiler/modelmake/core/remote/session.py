"""One build's use of the remote. The rest of this package is imported on first use, to keep a no-op fast."""

import threading
from typing import TYPE_CHECKING

from modelmake.core.graph.action import Action
from modelmake.core.graph.events import Listener, Signals
from modelmake.core.inputs.resolution import Resolution
from modelmake.core.settings.context import Context
from modelmake.core.settings.options import BuildOptions
from modelmake.core.store.blobs import Store
from modelmake.core.store.index import Index

if TYPE_CHECKING:
    from modelmake.core.remote.cache import RemoteCache
    from modelmake.core.remote.uploader import Uploader


class RemoteSession:
    """A build's remote cache and uploader. With --require-remote, its failure stops the build."""

    def __init__(
        self,
        context: Context,
        options: BuildOptions,
        store: Store,
        index: Index,
        listener: Listener,
        signals: Signals,
    ) -> None:
        assert context.remote
        self.settings = context.remote
        self._root = context.root
        self._store = store
        self._index = index
        self._listener = listener
        self._signals = signals
        self._required = options.require_remote
        self._upload = self.settings.writable and not options.dry_run
        self._lock = threading.RLock()
        self._cache: RemoteCache | None = None
        self._uploader: Uploader | None = None
        if self.error:
            signals.stopped.set()

    @property
    def cache(self) -> "RemoteCache":
        from modelmake.core.remote.cache import RemoteCache

        with self._lock:
            self._cache = self._cache or RemoteCache(
                self.settings, self._store, self._root, self._listener, self._failed
            )
            return self._cache

    @property
    def uploader(self) -> "Uploader":
        from modelmake.core.remote.uploader import Uploader

        with self._lock:
            self._uploader = self._uploader or Uploader(self.cache, self._index, self.settings.destination)
            return self._uploader

    @property
    def error(self) -> str | None:
        if self._required and (failure := self.settings.health.failure):
            return f"{failure}\nThat is an error, since --require-remote was given."
        return None

    def offer(self, action: Action, resolved: dict[Action, Resolution], *, ran: bool, recheck: bool) -> None:
        """Upload a result in the background, unless the remote is known to have it."""
        if self._upload:
            self.uploader.offer(action, resolved, ran=ran, recheck=recheck or self._required)

    def note_shared(self, action: Action, resolution: Resolution) -> None:
        if self._upload:
            self.uploader.note_shared(action, resolution)

    def finish(self) -> bool:
        """Wait for the uploads, and tell whether all went well."""
        if self._uploader:
            self._uploader.wait()
        if self._required:
            self.cache.probe()
        return not (self.settings.health.failure and self._upload)

    def close(self) -> None:
        if self._cache:
            self._cache.close()
        if self._uploader:
            self._uploader.close()

    def _failed(self, message: str) -> None:
        if self._required:
            self._signals.stopped.set()
        else:
            self._listener.notice(f"{message}\nThe build goes on without it.")
