"""The graph stage that rewrites a folded model in float16, or with integer weights.

Static `int8` needs the weights' values, and has a stage of its own.
"""

from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.quantize import WEIGHT_BITS, NarrowArgs
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.quantize.choice import chosen_layers, left_in_float32, nothing_to_quantize
from modelmake.stages.quantize.dynamic import to_dynamic_int8
from modelmake.stages.quantize.float16.analyze import kept_nodes
from modelmake.stages.quantize.float16.convert import to_float16
from modelmake.stages.quantize.integers import Blocks
from modelmake.stages.quantize.layers import is_quantized
from modelmake.stages.quantize.weight_only import to_integer_weights
from modelmake.stages.recipes.editor import WeightEditor
from modelmake.stages.recipes.writer import Recipes


def run(job: Job, args: NarrowArgs) -> Outputs:
    graph, recipes = Graph.load(job.store, args.graph), Recipes.load(job.store, args.recipes)
    model, scheme = graph.model, args.scheme
    excluded = left_in_float32(model.graph, args)
    if args.kept is not None:
        counts = to_float16(model, recipes, excluded, kept_nodes(args.kept))
        _report_float16(job, args, graph, *counts)
    else:
        chosen, editor = chosen_layers(model.graph, args, excluded), WeightEditor(model, recipes)
        if bits := WEIGHT_BITS.get(scheme.mode):
            to_integer_weights(editor, chosen, Blocks(bits, scheme.block_size, scheme.symmetric))
        else:
            to_dynamic_int8(editor, chosen, per_channel=scheme.per_channel, portable=scheme.portable)
        editor.finish()
    return {"graph": graph.save(job.store), "recipes": recipes.save(job.store, model)}


def _report_float16(job: Job, args: NarrowArgs, graph: Graph, able: int, narrow: int) -> None:
    main = graph.model.graph
    if args.must_change and not able:
        raise nothing_to_quantize(main, args)
    if able and is_quantized(main) and (args.must_change or not narrow):
        changed = "only the layers that were left in float32" if narrow else "nothing"
        job.warn(f"its source is quantized already, so fp16 changes {changed}. Start from the float32 model")
    elif able and not narrow:
        job.warn("fp16 changes nothing here: every layer has values that float16 cannot hold")
