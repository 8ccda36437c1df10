"""Records of single steps inside an action, which any other action with the same step finds.

They are records like those of actions, so garbage collection treats them alike.
"""

from collections.abc import Sequence

from modelmake.core.store.blobs import Store, touch
from modelmake.core.store.bundle import Bundle, StoredFile
from modelmake.core.store.records import Record, Records

_OUTPUT = "tensors"


def recall(store: Store, key: str) -> list[StoredFile] | None:
    """The files that were remembered under `key`, if they are all still intact."""
    records = Records(store)
    record = records.get(key, {})
    if record is None or not records.is_complete(record):
        return None
    bundle = store.bundle(record.outputs[_OUTPUT])
    for blob in bundle.blobs():
        # Garbage collection then waits for the action's own record.
        touch(store.path("blobs", blob.hash))
    return list(bundle.files.values())


def remember(store: Store, key: str, files: Sequence[StoredFile]) -> None:
    """Record a step's results. `key` must hash all that they depend on, the step's code included."""
    bundle = Bundle({str(place): file for place, file in enumerate(files)})
    Records(store).put(key, {}, Record({_OUTPUT: store.put_bundle(bundle)}, {}))
