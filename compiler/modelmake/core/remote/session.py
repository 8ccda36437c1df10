"""One build's use of the remote. The rest of this package is imported on first use, to keep a no-op fast."""

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from modelmake.core.base.hashing import hash_json
from modelmake.core.graph.action import Action
from modelmake.core.graph.events import Listener, Signals
from modelmake.core.inputs.resolution import Resolution
from modelmake.core.settings.remote import RemoteSettings
from modelmake.core.store.blobs import Store
from modelmake.core.store.index import Index

if TYPE_CHECKING:
    from modelmake.core.remote.cache import RemoteCache
    from modelmake.core.remote.uploader import Uploader


class RemoteSession:
    """A build's remote cache and uploader. A `required` remote's failure stops the build."""

    def __init__(
        self,
        settings: RemoteSettings,
        root: Path,
        store: Store,
        index: Index,
        listener: Listener,
        signals: Signals,
        *,
        required: bool,
        upload: bool,
    ) -> None:
        self.settings = settings
        self.destination = _destination(settings)
        """A hash of the remote's address and signing key. It is empty in read mode."""
        self._root = root
        self._store = store
        self._index = index
        self._listener = listener
        self._signals = signals
        self._required = required
        self._upload = upload and settings.writable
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
            self._uploader = self._uploader or Uploader(self.cache, self._index, self.destination)
            return self._uploader

    @property
    def error(self) -> str | None:
        if self._required and (failure := self.settings.health.failure):
            return f"{failure}\nThat is an error, since --require-remote was given."
        return None

    def offer(
        self, action: Action, resolved: Mapping[Action, Resolution], *, ran: bool, recheck: bool
    ) -> None:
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


def _destination(settings: RemoteSettings) -> str:
    if not settings.writable:
        return ""
    if not settings.key:
        return hash_json(settings.label)
    from hashlib import sha256

    return hash_json([settings.label, sha256(os.fsencode(settings.key)).hexdigest()])
