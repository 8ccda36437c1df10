"""Records of single steps inside an action, which any other action with the same step finds.

They are records like those of actions, so garbage collection treats them alike.
"""

from collections.abc import Sequence
from contextlib import suppress

from modelmake.core.base.errors import DamageError
from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle, StoredFile
from modelmake.core.store.records import Record, Records

_OUTPUT = "tensors"


def recall(store: Store, key: str) -> list[StoredFile] | None:
    """The files that were remembered under `key`, if they are all still intact."""
    if record := Records(store).get(key, {}):
        with suppress(DamageError):
            bundle = store.bundle(record.outputs[_OUTPUT])
            if all(store.reuse(blob.hash) for blob in bundle.blobs()):
                return list(bundle.files.values())
    return None


def remember(store: Store, key: str, files: Sequence[StoredFile]) -> None:
    """Record a step's results. `key` must hash all that they depend on, the step's code included."""
    bundle = Bundle({str(place): file for place, file in enumerate(files)})
    Records(store).put(key, {}, Record({_OUTPUT: store.put_bundle(bundle)}, {}))
