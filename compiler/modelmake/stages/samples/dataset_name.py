"""Looks up a data set on the hub whose name may have been meant as a path."""

from pkgutil import resolve_name

from modelmake.core.base.errors import StageError
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.wrappers import DatasetNameArgs


def run(job: Job, args: DatasetNameArgs) -> Outputs:
    try:
        outputs: Outputs = resolve_name(args.inner.stage)(job, args.inner)
    except StageError as error:
        raise StageError(f"{args.doubt}\nAs a data set on the hub, it fails too: {error}") from error
    return outputs
