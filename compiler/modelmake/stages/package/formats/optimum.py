"""Optimum's layout: the graphs and the model's files in one folder."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from modelmake.core.worker.job import Job
from modelmake.runtime.decoding import is_cache
from modelmake.stages.onnx.scopes import all_nodes
from modelmake.stages.onnx.slots import signature
from modelmake.stages.package.companions import first_size
from modelmake.stages.package.layout import Layout
from modelmake.stages.package.variants import Variant


def lay_out(job: Job, name: str, variants: Sequence[Variant]) -> Layout:
    layout, companions = Layout(), variants[0].companions
    config = companions.for_client("Optimum")
    companions.unnest_preprocessor()
    layout.add(companions.files)
    width = first_size(config.get("decoder") or config, "hidden_size", "d_model")
    for variant in variants:
        # Optimum finds the plain names by itself, so a variant that is alone has those.
        suffix = variant.suffix if len(variants) > 1 else ""
        for part_name, part in variant.parts.items():
            if width and part.model and len(variant.parts) > 1:
                _accept_any_head_size(part.model, width)
                part.signature.update(signature(part.model))
            file = f"{part_name}{suffix}.onnx"
            layout.add_graph(variant, part_name, part.files(file, f"{file}_data"))
    return layout


def _accept_any_head_size(model: onnx.ModelProto, width: int) -> None:
    """Reshape each cache whose heads do not add up to `width`, since Optimum's empty one assumes they do."""
    graph, reshapes = model.graph, {}
    for value in graph.input:
        sizes = value.type.tensor_type.shape.dim
        if not (is_cache(value.name) and len(sizes) == 4):
            continue
        heads, size = sizes[1].dim_value, sizes[3].dim_value
        if heads and size and size != width // heads:
            sizes[3].dim_param = f"{value.name}.head_size"
            # A 0 keeps the batch and the length.
            shape = numpy_helper.from_array(np.array([0, heads, 0, size], np.int64), f"{value.name}/shape")
            graph.initializer.append(shape)
            inputs, output = [value.name, shape.name], f"{value.name}/reshaped"
            reshapes[value.name] = helper.make_node("Reshape", inputs, [output], output)
    for node in all_nodes(graph.node):
        node.input[:] = [reshapes[name].output[0] if name in reshapes else name for name in node.input]
    for position, node in enumerate(reshapes.values()):
        graph.node.insert(position, node)
