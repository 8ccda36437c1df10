"""Pins and downloads the code that a transformers model takes from other repositories.

transformers would fetch it from their main branches while it loads the model. So the code is put beside the
config, which is changed to name it there.
"""

import json
import re

from modelmake.core.settings import code_pins
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.download import HubCodeArgs, HubCodePinArgs
from modelmake.stages.download.hub_repository import Repository
from modelmake.stages.torch.pretrained import auto_map
from modelmake.stages.torch.pretrained.files import CONFIG

_CODE = re.compile(r".*\.py")


def pin(job: Job, args: HubCodePinArgs) -> Outputs:
    commits = code_pins.parse(args.pinned)
    for name in args.repositories.data["names"]:
        commits[name] = Repository(job, name).commit(None, commits.get(name))
    return {"pin": Bundle(data={"pin": code_pins.render(commits)})}


def add(job: Job, args: HubCodeArgs) -> Outputs:
    files, commits = dict(args.architecture.files), code_pins.parse(args.commits.data["pin"])
    config = json.loads(job.store.read(files[CONFIG]))
    folders = {name: f"repository_{number}" for number, name in enumerate(auto_map.repositories(config))}
    for name, folder in folders.items():
        source, commit = Repository(job, name), commits[name]
        for module in source.files(commit, _CODE):
            files[f"{folder}/{module}"] = job.store.put_file(source.fetch(commit, module))
    config = auto_map.rewritten(config, lambda name, reference: f"{folders[name]}/{reference}")
    files[CONFIG] = job.store.put(json.dumps(config, sort_keys=True).encode())
    return {"architecture": Bundle(files, args.architecture.data)}
