"""The `package` stage. Its files refer to the stored tensors, and copy none."""

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.package import PackageArgs
from modelmake.stages.archive import packed
from modelmake.stages.package.formats import genai, optimum, transformers_js, triton
from modelmake.stages.package.variants import read_variants

_FORMATS = {
    "optimum": optimum.lay_out,
    "transformers.js": transformers_js.lay_out,
    "onnxruntime-genai": genai.lay_out,
    "triton": triton.lay_out,
}


def run(job: Job, args: PackageArgs) -> Outputs:
    variants = read_variants(job, args)
    layout = _FORMATS[args.format](job, args.name, variants)
    files = layout.files()
    if args.archive:
        files = {f"{args.name}.{args.archive}": packed(job.store, files, args.archive)}
    first = variants[0]
    parts = {
        name: {"file": layout.graphs[first.precision][name], **part.signature}
        for name, part in first.parts.items()
    }
    data = {
        "client": args.format,
        "archive": args.archive,
        "parts": parts,
        "variants": [{"precision": v.precision, "graphs": layout.graphs[v.precision]} for v in variants],
    }
    return {"package": Bundle(files, data)}
