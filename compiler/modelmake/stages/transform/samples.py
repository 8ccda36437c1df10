"""Gives a model the samples of the one whose place it takes, if they still fit its inputs."""

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime.tensors import TensorSpec
from modelmake.stage_args.transform import InheritSamplesArgs
from modelmake.stages.onnx.generative import is_generative
from modelmake.stages.onnx.parts import part_names
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.transform.pairing import Signature, has_same_axes, paired, takes_same_values


def run(job: Job, args: InheritSamplesArgs) -> Outputs:
    model, source = (Graph.load(job.store, graph).model for graph in (args.graph, args.source))
    if len(part_names(model)) > 1 or not args.samples.files:
        return {"samples": args.samples}
    pairs = paired(Signature.of(model).inputs, Signature.of(source).inputs)
    misfits = [f'input "{new.name}" is {new}, not {old}' for new, old in pairs.items() if not _fits(new, old)]
    if not pairs:
        misfits.append("it has other inputs")
    if is_generative(source) and not is_generative(model):
        misfits.append("it is checked one step at a time, with a cache among its inputs")
    if misfits:
        job.warn(f"it does not inherit its source's samples, since {misfits[0]}; give `samples` that fit")
        return {"samples": Bundle({}, {"names": []})}
    renamed = {old.name: new.name for new, old in pairs.items()}
    files = {}
    for path, file in args.samples.files.items():
        index, _, name = path.partition("/")
        if name in renamed or name not in renamed.values():
            files[f"{index}/{renamed.get(name, name)}"] = file
    return {"samples": Bundle(files, args.samples.data)}


def _fits(new: TensorSpec, old: TensorSpec) -> bool:
    return takes_same_values(new, old) and has_same_axes(new, old)
