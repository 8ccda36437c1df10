"""The rule that makes a target from an existing ONNX file."""

import re
from collections.abc import Mapping, Sequence
from typing import Unpack

from modelmake.rules.actions.inherited_samples import inherited_samples
from modelmake.rules.actions.onnx_artifact import onnx_artifact
from modelmake.rules.actions.verify import ReferenceInput, model_reference
from modelmake.rules.base import preload
from modelmake.rules.base.models import Inherited
from modelmake.rules.base.rule import Artifact, Data, Rule, Source, Target
from modelmake.rules.inputs.data import data_label
from modelmake.rules.inputs.libraries import checked_libraries, with_libraries
from modelmake.rules.inputs.onnx_source import import_file, onnx_source, source_label
from modelmake.rules.keywords.options import OnnxOptions
from modelmake.rules.keywords.ranges import checked_ranges
from modelmake.stage_args.onnx import RangesArgs
from modelmake.stage_args.transform import InheritArgs, PairedReference


def onnx_file(
    name: str,
    location: Data,
    *,
    sha256: str | None = None,
    ranges: Mapping[str, tuple[int | None, int | None]] | None = None,
    reference: Source | None = None,
    libraries: Data | Sequence[Data] = (),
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
        reference: The ONNX model that the file must agree with. The file inherits its samples, its ranges
            and the files beside it. By default the target is compared only with the file itself.
        libraries: Shared libraries of the ONNX Runtime custom operators that the model uses.
    """
    rule = Rule(onnx_file, name, options, OnnxOptions)
    data_label(rule, "location", location)
    digest = None if sha256 is None else str(sha256).strip().lower().removeprefix("sha256:")
    if digest is not None and not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise rule.error(f"sha256 must be 64 hexadecimal digits, not {sha256!r}.")
    bounds = checked_ranges(rule, ranges)
    library_files = checked_libraries(rule, libraries)
    if reference is not None:
        source_label(rule, reference)

    def plan() -> Artifact:
        is_compared = reference is not None and rule.is_verified
        model = import_file(rule, "location", location, digest, has_reference=is_compared)
        graph = model.graph
        if bounds:
            args = RangesArgs(graph=graph.arg, ranges=bounds)
            graph = rule.action("ranges", args, preload=preload.ONNX)["graph"]
        if reference is None:
            rule.checks_own_file = True
            inherited = with_libraries(rule, Inherited(), library_files)
            return onnx_artifact(rule, graph, model.weights, model_reference(model), inherited=inherited)
        if is_compared:
            rule.unverified.clear()  # Where the file comes from no longer matters.
        source = onnx_source(rule, reference)
        inheriting = InheritArgs(graph=graph.arg, source=source.graph.arg)
        graph = rule.action("ranges", inheriting, preload=preload.ONNX)["graph"]
        inherited = Inherited(
            samples=inherited_samples(rule, graph, source),
            companions=source.inherited.companions,
            libraries=source.inherited.libraries,
        )
        inherited = with_libraries(rule, inherited, library_files)
        compared = PairedReference(model=source.linked.arg, graph=graph.arg, is_transformed=False)
        return onnx_artifact(rule, graph, model.weights, ReferenceInput(compared), inherited=inherited)

    return rule.declare(plan, source=location if reference is None else reference)
