"""The rule that rewrites an ONNX model for another opset or IR version."""

from typing import Unpack

from modelmake.core.graph.action import Memory
from modelmake.rules.actions.onnx_artifact import onnx_artifact
from modelmake.rules.actions.verify import model_reference
from modelmake.rules.base import preload
from modelmake.rules.base.rule import Artifact, Rule, Source, Target
from modelmake.rules.inputs.onnx_source import onnx_source, source_label
from modelmake.rules.keywords.options import OnnxOptions
from modelmake.rules.keywords.versions import version_in
from modelmake.stage_args.onnx import IR_VERSIONS, OPSETS, ConvertArgs


def convert(
    name: str,
    source: Source,
    *,
    opset: int | None = None,
    ir_version: int | None = None,
    **options: Unpack[OnnxOptions],
) -> Target:
    """Rewrite an ONNX model for an older or a newer opset, with the same results.

    What the opset cannot express fails the build, with a list of the nodes and the lowest opset that works.

    Args:
        name: The target's name.
        source: A target, a target's name, or the location of an ONNX file.
        opset: The version of the standard operators, from 11 to 28. By default it stays as it is.
        ir_version: The version of the file format. By default it is the lowest that fits the model.
    """
    rule = Rule(convert, name, options, OnnxOptions)
    source_label(rule, source)
    opset = version_in(rule, "opset", opset, OPSETS)
    ir_version = version_in(rule, "ir_version", ir_version, IR_VERSIONS)

    def plan() -> Artifact:
        model = onnx_source(rule, source)
        args = ConvertArgs(graph=model.graph.arg, opset=opset, ir_version=ir_version)
        action = rule.action("convert", args, preload=preload.ONNX, memory=Memory(150 << 20))
        reference = model_reference(model)
        return onnx_artifact(rule, action["graph"], model.weights, reference, inherited=model.inherited)

    return rule.declare(plan, source=source)
