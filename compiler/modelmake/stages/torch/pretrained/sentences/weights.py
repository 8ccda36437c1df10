"""Adds the weights of a sentence-transformers model's later modules to its encoder's checkpoint."""

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.export import ModuleWeightsArgs
from modelmake.stages.torch.checkpoint.stage import read_checkpoint
from modelmake.stages.torch.pretrained.sentences.layout import HEAD


def run(job: Job, args: ModuleWeightsArgs) -> Outputs:
    skeleton, files, types = dict(args.skeleton.data), dict(args.tensors.files), dict(args.tensors.data)
    folder = job.scratch / "modules"
    job.store.extract(args.modules.files, folder)
    for index, name in args.modules.data.items():
        read = read_checkpoint(
            job, folder / name, f"{args.label}/{name}", args.trust_pickle, prefix=f"{HEAD}.{index}."
        )
        skeleton |= read["skeleton"].data
        files |= read["tensors"].files
        types |= read["tensors"].data
    return {"skeleton": Bundle(data=skeleton), "tensors": Bundle(files, types)}
