"""Stores a downloaded file, together with the other files that it refers to."""

import json
import posixpath
from collections.abc import Callable
from pathlib import Path

from modelmake.core.base.errors import StageError
from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle
from modelmake.stages.file_checks.placeholders import refuse_lfs_pointer, refuse_web_page
from modelmake.stages.onnx.split.reader import OnnxFile


def store_download(
    store: Store, path: Path, name: str, label: str, sibling: Callable[[str], Path], *, is_onnx: bool
) -> Bundle:
    """Store a downloaded file with the files that it refers to.

    `sibling` fetches a model's external data, or the shards that an index lists, by relative name.
    """
    if is_onnx:
        return Bundle(OnnxFile(store, path, label, sibling).files(name))
    refuse_lfs_pointer(path, label)
    if not name.lower().endswith((".html", ".htm", ".xml", ".svg", ".md")):
        refuse_web_page(path, label)
    files = {name: store.put_file(path)}
    if name.lower().endswith(".index.json"):
        for shard in shards(path, label):
            part = f'"{shard}" of {label}'
            files |= store_download(store, sibling(shard), shard, part, sibling, is_onnx=False).files
    return Bundle(files)


def shards(index: Path, label: str) -> list[str]:
    """The files of a sharded checkpoint."""
    try:
        names = sorted(
            {posixpath.normpath(name) for name in json.loads(index.read_bytes())["weight_map"].values()}
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise StageError(
            f'{label} is not the index of a checkpoint: it has no "weight_map" of files.'
        ) from error
    for name in names:
        if name.partition("/")[0] in ("", ".", "..") or name.lower().endswith(".json"):
            raise StageError(f'{label} lists "{name}", which is not a shard in its folder.')
    return names
