"""Downloads from the Hugging Face hub. `pin` settles a revision's commit once, for all its files."""

import posixpath
import re

from huggingface_hub import constants

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.download import HubFileArgs, HubPinArgs, HubSnapshotArgs
from modelmake.stages.download.contents import shards, store_download
from modelmake.stages.download.hub_repository import Repository
from modelmake.stages.torch.checkpoint import USUAL_NAMES
from modelmake.stages.torch.pretrained.files import CONFIG

COMPANION = re.compile(r"(?!.*\.index\.json$)[^/]*\.(json|txt|model|spm|tiktoken|jinja|py|codes|bpe|vocab)")


def pin(job: Job, args: HubPinArgs) -> Outputs:
    return {"pin": Bundle(data={"pin": Repository(job, args.repository).commit(args.revision, args.pinned)})}


def file(job: Job, args: HubFileArgs) -> Outputs:
    source, commit = Repository(job, args.repository), args.commit.data["pin"]
    folder, base = posixpath.split(args.name)
    files = store_download(
        job.store,
        source.fetch(commit, args.name),
        base,
        f"{source.label}/{args.name}",
        lambda sibling: source.fetch(commit, posixpath.join(folder, sibling)),
        is_onnx=args.is_onnx,
    )
    return {"files": files}


def snapshot(job: Job, args: HubSnapshotArgs) -> Outputs:
    """Download the files that `from_pretrained` needs, with one set of weights."""
    source, commit = Repository(job, args.repository), args.commit.data["pin"]
    names = {
        *weight_files(source, commit),
        *source.files(commit, COMPANION),
        *source.listing(commit).keys() & {CONFIG},
    }
    return {"files": Bundle({name: job.store.put_file(source.fetch(commit, name)) for name in sorted(names)})}


def weight_files(source: Repository, commit: str, folder: str = "") -> list[str]:
    """One set of the weights in a folder of the repository: a file, or an index and its shards."""
    listing = source.listing(commit)
    if weights := next((folder + name for name in USUAL_NAMES if folder + name in listing), None):
        if not weights.endswith(".index.json"):
            return [weights]
        index = source.fetch(commit, weights)
        return [weights, *(folder + name for name in shards(index, f"{source.label}/{weights}"))]
    if constants.HF_HUB_OFFLINE:
        raise source.offline_error()
    models = [name for name in listing if name.endswith(".onnx")]
    remedy = f'\nIt has an ONNX model: use onnx_file() with "{source.label}/{models[0]}".' if models else ""
    raise StageError(f"{source.label} has no PyTorch weights: none of {', '.join(USUAL_NAMES)}.{remedy}")
