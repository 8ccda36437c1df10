"""Downloads a model from the hub with the folders of its sentence-transformers modules, if it has any."""

import re

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.download import HubModelArgs
from modelmake.stages.download.hub import COMPANION, weight_files
from modelmake.stages.download.hub_repository import Repository
from modelmake.stages.torch.checkpoint import USUAL_NAMES
from modelmake.stages.torch.pretrained.sentences.layout import MODULES, listed_modules


def run(job: Job, args: HubModelArgs) -> Outputs:
    source, commit = Repository(job, args.repository), args.commit.data["pin"]
    listing, folders = source.listing(commit), [""]
    if MODULES in listing:
        modules = listed_modules(source.fetch(commit, MODULES).read_bytes(), source.label)
        folders = [module.folder for module in modules]
    names = set(source.files(commit, COMPANION))
    for folder in filter(None, folders):
        names.update(source.files(commit, re.compile(re.escape(folder) + COMPANION.pattern)))
    if args.with_weights:
        weighted = [f for f in folders[1:] if any(f + name in listing for name in USUAL_NAMES)]
        # Any other first module is refused by its name, in a later action.
        if MODULES not in listing or modules[0].kind == "Transformer":
            weighted.append(folders[0])
        names.update(name for folder in weighted for name in weight_files(source, commit, folder))
    return {"files": Bundle({name: job.store.put_file(source.fetch(commit, name)) for name in sorted(names)})}
