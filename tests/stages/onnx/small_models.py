"""Small ONNX models written as text, and the stages that take them apart and put them together."""

import numpy as np
import onnx
import onnxruntime

from modelmake.rules.merge.wiring import Wiring
from modelmake.stage_args.merge import MergeArgs
from modelmake.stage_args.onnx import ImportArgs, LinkArgs, WeightTable
from modelmake.stage_args.recipes import DeriveArgs, RecipeKeysArgs
from modelmake.stages import merge
from modelmake.stages.onnx import link, split
from modelmake.stages.recipes import derive, keys


def parse(text, opset=18, ir_version=9, domains=None, **weights):
    imports = ", ".join(
        f'"{domain}": {version}' for domain, version in ({"": opset} | (domains or {})).items()
    )
    model = onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]>\n{text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, name) for name, v in weights.items())
    return model


def unary(operator, kind="float[batch,3]", **options):
    return parse(f"g ({kind} input) => ({kind} output) {{ output = {operator}(input) }}", **options)


def dense(seed, width=32):
    text = f"g (float[batch,{width}] input) => (float[batch,{width}] output)"
    body = "{ product = MatMul(input, w)\n output = Add(product, b) }"
    return parse(text + body, w=floats(width, width, seed=seed), b=floats(width, seed=seed + 100))


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def run(model, **feeds):
    """The outputs of a model or of a model file, by name."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options)
    return dict(zip((value.name for value in session.get_outputs()), session.run(None, feeds), strict=True))


def import_file(job, path):
    return split.run(job, ImportArgs(path=path, label=path.name, sha256=None))


def import_model(job, model):
    onnx.save(model, job.scratch / "part.onnx")
    return import_file(job, job.scratch / "part.onnx")


def derived(job, recipes, tables):
    """`tables`, and after them the one that `recipes` computes."""
    args = {"recipes": recipes, "weights": [WeightTable(slots=table) for table in tables]}
    named = keys.run(job, RecipeKeysArgs(**args))
    return [*tables, derive.run(job, DeriveArgs(**args, **named))["slots"]]


def linked(job, graph, tables):
    weights = [WeightTable(slots=table) for table in tables]
    outputs = link.run(
        job, LinkArgs(graph=graph, weights=weights, metadata={}, external_data=False, extras=None)
    )
    model = onnx.ModelProto.FromString(job.store.read(outputs["model"].files["model.onnx"]))
    onnx.checker.check_model(model, full_check=True)
    return model


def merge_graphs(job, graphs, *, tables=None, io_maps=None, connect=None, outputs=None, prefix_io=False):
    """Run the merge stage on graphs that are called "a", "b" and so on."""
    keys = list("abcdefgh"[: len(graphs)])
    wiring = Wiring(None, keys)
    links = wiring.links(io_maps, connect)
    return merge.run(
        job,
        MergeArgs(
            parts=graphs,
            labels=keys,
            prefixes=[f"K{part:02d}-" for part in range(len(keys))],
            tables=tables or [[part] for part in range(len(keys))],
            order=wiring.order(links),
            links=links,
            outputs=wiring.outputs(outputs),
            prefix_io=prefix_io,
        ),
    )


def merged(job, *models, **options):
    """The linked and checked composite. A model that is given twice is one part that comes twice."""
    parts = [import_model(job, model) for model in models]
    tables = [[models.index(model)] for model in models]
    graph = merge_graphs(job, [part["graph"] for part in parts], tables=tables, **options)["graph"]
    return linked(job, graph, [part["slots"] for part in parts])


def shapes(values):
    return {
        value.name: [d.dim_value or d.dim_param or None for d in value.type.tensor_type.shape.dim]
        for value in values
    }
