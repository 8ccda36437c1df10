"""Downloads from a URL, and holds the content to its pin.

A pin is "sha256:<hex>". The digests of further files, such as a model's external data, follow after "+".
"""

import posixpath
from pathlib import Path
from urllib.parse import quote, urlsplit

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.download import WebFileArgs
from modelmake.stages.download.contents import store_download
from modelmake.stages.download.http import fetch
from modelmake.stages.download.untracked import ignore_workspace
from modelmake.stages.file_checks.sha256 import check_sha256, sha256_of


def run(job: Job, args: WebFileArgs) -> Outputs:
    ignore_workspace()
    url, label, name = args.url, args.label, args.name
    paths = [job.scratch / name]
    fetch(job, url, label, paths[0])

    def sibling(relative: str) -> Path:
        parts = urlsplit(url)
        beside = parts._replace(path=posixpath.join(posixpath.dirname(parts.path), quote(relative)))
        paths.append(job.scratch / relative)
        fetch(job, beside.geturl(), f'"{relative}", which {label} needs', paths[-1])
        return paths[-1]

    files = store_download(job.store, paths[0], name, label, sibling, is_onnx=args.is_onnx)
    if args.sha256:
        check_sha256(paths[0], label, args.sha256)
    pin = "sha256:" + "+".join([args.sha256 or sha256_of(paths[0]), *map(sha256_of, paths[1:])])
    if args.pinned not in (None, pin):
        raise StageError(
            f"{label} has changed since it was pinned in modelmake.lock.\n"
            f"  pinned {args.pinned}\n  found  {pin}\n"
            "If the change is expected, run `compile update`."
        )
    return {"files": files, "pin": Bundle(data={"pin": pin})}
