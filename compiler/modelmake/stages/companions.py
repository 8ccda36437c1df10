"""Puts the config, tokenizer and preprocessor files of a model beside it."""

from collections import defaultdict

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.companions import CompanionsArgs


def run(job: Job, args: CompanionsArgs) -> Outputs:
    versions = defaultdict(set)
    for part in args.companions.values():
        for name, file in part.files.items():
            versions[name].add(file)
    # Parts of a merge may have different files of one name. Each then has a folder.
    is_shared = all(len(files) == 1 for files in versions.values())
    files = {
        name if is_shared else f"{folder}/{name}": file
        for folder, part in args.companions.items()
        for name, file in part.files.items()
    }
    return {"model": Bundle({**args.model.files, **files}, args.model.data)}
