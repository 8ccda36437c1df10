"""Optimum's layout: the graphs and the model's files in one folder."""

from collections.abc import Sequence

from modelmake.core.worker.job import Job
from modelmake.stages.package.layout import Layout
from modelmake.stages.package.variants import Variant


def lay_out(job: Job, name: str, variants: Sequence[Variant]) -> Layout:
    layout = Layout()
    for variant in variants:
        # Optimum finds the plain names by itself, so a variant that is alone has those.
        suffix = variant.suffix if len(variants) > 1 else ""
        for part_name, part in variant.parts.items():
            file = f"{part_name}{suffix}.onnx"
            layout.add_graph(variant, part_name, part.files(file, f"{file}_data"))
    companions = variants[0].companions
    companions.for_client("Optimum")
    companions.unnest_preprocessor()
    layout.add(companions.files)
    return layout
