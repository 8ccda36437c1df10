"""A model's folder, whether it is on disk or in the store."""

import json
from pathlib import Path
from typing import Any

from modelmake.core.base.errors import StageError
from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle, StoredFile


class Folder:
    """The files directly in `place`, or in its subfolder `inner`, which ends with a slash."""

    def __init__(self, store: Store, place: Path | Bundle, label: str, inner: str = "") -> None:
        self.store, self._place, self._inner = store, place, inner
        self.label = f"{label}/{inner}".removesuffix("/")
        self._outer_label = label
        if isinstance(place, Bundle):
            below = (name.removeprefix(inner) for name in place.files if name.startswith(inner))
            self.names = sorted(name for name in below if "/" not in name)
        else:
            paths = (place / inner).iterdir() if (place / inner).is_dir() else ()
            self.names = sorted(path.name for path in paths if path.is_file())

    def subfolder(self, inner: str) -> "Folder":
        return Folder(self.store, self._place, self._outer_label, self._inner + inner)

    def stored(self, name: str) -> StoredFile:
        if isinstance(self._place, Bundle):
            return self._place.files[self._inner + name]
        return self.store.put_file(self._place / self._inner / name)

    def read(self, name: str) -> bytes:
        if isinstance(self._place, Bundle):
            return self.store.read(self.stored(name))
        return (self._place / self._inner / name).read_bytes()

    def parsed(self, name: str) -> dict[str, Any]:
        """The object in a JSON file. It is empty if there is no such file."""
        return json_object(self.read(name), f"{self.label}/{name}") if name in self.names else {}


def json_object(content: bytes, label: str) -> dict[str, Any]:
    try:
        return dict(json.loads(content))
    except (ValueError, TypeError) as error:
        raise StageError(f"{label} is not a JSON object: {error}.\nSave the model again.") from error
