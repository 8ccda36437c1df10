"""Makes one slot graph of several. It never sees a weight's value."""

import onnx

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.merge import MergeArgs
from modelmake.stages.merge.connections import Connections
from modelmake.stages.merge.functions import join_functions
from modelmake.stages.merge.join import join_graphs
from modelmake.stages.merge.versions import common_opsets
from modelmake.stages.merge.wiring import Part, wire
from modelmake.stages.onnx.origins import load_origins, result_of, with_origins
from modelmake.stages.onnx.parts import require_one_part
from modelmake.stages.onnx.scopes import all_nodes
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.onnx.unused import drop_unused


def run(job: Job, args: MergeArgs) -> Outputs:
    """Give the "graph", and its "wiring" in the parts' own names."""
    parts, labels, prefixes = args.parts, args.labels, args.prefixes
    graphs = [Graph.load(job.store, part) for part in parts]
    models = [graph.model for graph in graphs]
    for model, label in zip(models, labels, strict=True):
        require_one_part(model, f'"{label}"')
    opsets = common_opsets(models, labels)
    mains = [model.graph for model in models]
    offers = [Part(*offer) for offer in zip(labels, prefixes, mains, strict=True)]
    wiring = wire(offers, args.order, args.links, args.outputs, args.prefix_io)
    connections = Connections(graphs, labels, wiring)

    merged = onnx.ModelProto(
        ir_version=max(model.ir_version for model in models),
        opset_import=[onnx.helper.make_opsetid(*entry) for entry in opsets.items()],
        producer_name="modelmake",
        functions=join_functions(models),
        graph=onnx.GraphProto(name="merged", input=connections.inputs, output=connections.outputs),
    )
    onnx.helper.set_model_props(merged, {p.key: p.value for model in models for p in model.metadata_props})
    origins = []
    for position, (part, main, prefix) in enumerate(zip(parts, mains, prefixes, strict=True)):
        own, place = load_origins(job.store, part, main), position if len(parts) > 1 else None
        origins += [(node, own[result_of(node)].merged(place, prefix)) for node in all_nodes(main.node)]
    join_graphs(merged.graph, mains, prefixes, args.tables, wiring)
    # Joining has renamed those nodes' outputs in place.
    renamed = {result_of(node): origin for node, origin in origins}
    if args.outputs is not None:
        drop_unused(merged.graph)
    return {
        "graph": with_origins(job.store, Graph(merged, connections.dimensions).save(job.store), renamed),
        "wiring": Bundle(data=wiring.encode()),
    }
