"""The rule that makes a target from an existing ONNX file."""

import re
from collections.abc import Mapping
from typing import Unpack

from modelmake.rules.actions.onnx_artifact import onnx_artifact
from modelmake.rules.actions.verify import model_reference
from modelmake.rules.base import preload
from modelmake.rules.base.rule import Artifact, Data, Rule, Target
from modelmake.rules.inputs.data import data_label
from modelmake.rules.inputs.onnx_source import import_file
from modelmake.rules.keywords.options import OnnxOptions
from modelmake.rules.keywords.ranges import checked_ranges
from modelmake.stage_args.onnx import RangesArgs


def onnx_file(
    name: str,
    location: Data,
    *,
    sha256: str | None = None,
    ranges: Mapping[str, tuple[int | None, int | None]] | None = None,
    **options: Unpack[OnnxOptions],
) -> Target:
    """Make a target from an existing ONNX model, and its external data.

    Args:
        name: The target's name.
        location: A path, an `http(s)://` URL, `hf://owner/name/path/file.onnx[@revision]`, kornia's
            `hf://operators/NAME` or `hf://models/NAME`, or `target.file(...)`.
        sha256: The SHA-256 that the `.onnx` file must have.
        ranges: The lowest and highest size of dynamic dimensions, such as `{"seq": (1, 512)}`. One with no
            name is called by its input and axis: `"image[2]"`.
    """
    rule = Rule(onnx_file, name, options, OnnxOptions)
    data_label(rule, "location", location)
    digest = None if sha256 is None else str(sha256).strip().lower().removeprefix("sha256:")
    if digest is not None and not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise rule.error(f"sha256 must be 64 hexadecimal digits, not {sha256!r}.")
    bounds = checked_ranges(rule, ranges)

    def plan() -> Artifact:
        model = import_file(rule, "location", location, digest)
        graph = model.graph
        if bounds:
            args = RangesArgs(graph=graph.arg, ranges=bounds)
            graph = rule.action("ranges", args, preload=preload.ONNX)["graph"]
        return onnx_artifact(rule, graph, model.weights, model_reference(model))

    return rule.declare(plan)
