"""The `full` check of a quantized ONNX model: limits on its loss, and then that the loss is only rounding."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx

from modelmake.core.base.errors import StageError
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime import ModelError
from modelmake.runtime.tensors import Values
from modelmake.stage_args.quantize import QuantizedOnnxCheckArgs, WeightOnlyCheckArgs
from modelmake.stages.onnx.in_place import in_place
from modelmake.stages.onnx.parts import files_of, split
from modelmake.stages.onnx.protos import keep
from modelmake.stages.onnx.scopes import all_nodes
from modelmake.stages.onnx.sessions import extract, open_model
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.quantize.losses import UnquantizedModel
from modelmake.stages.quantize.rounded_source import RoundedSource
from modelmake.stages.quantize.unrounded import write_unrounded
from modelmake.stages.quantize.unrounded.weights import NotARounding
from modelmake.stages.quantize.unrounded.wiring import is_source, is_source_but_for_rounding
from modelmake.stages.verify import full
from modelmake.stages.verify.artifact import Report
from modelmake.stages.verify.cases import Case
from modelmake.stages.verify.check import compare_on
from modelmake.stages.verify.compare import Tolerance
from modelmake.stages.verify.exact import ExactJudge
from modelmake.stages.verify.interface import Runner
from modelmake.stages.verify.judge import Mismatch, located
from modelmake.stages.verify.limits import Limits
from modelmake.stages.verify.onnx_graph import GraphAnalysis
from modelmake.stages.verify.onnx_probe import OnnxProber
from modelmake.stages.verify.subject import Subject
from modelmake.stages.verify.threads import LARGE

# Each weight is checked whole, so these runs need only show the wiring.
_ROUNDED_CASES = 4
_REMEDY = "That is a fault of the conversion, and no loss of precision. Leave the layer out with exclude=."


def run(job: Job, args: QuantizedOnnxCheckArgs) -> Outputs:
    return full.run(job, args, second_check=partial(_check_only_rounding, job, args))


def run_weight_only(job: Job, args: WeightOnlyCheckArgs) -> Outputs:
    return full.run(job, args, second_check=partial(_check_on_rounded_weights, job, args))


def _check_on_rounded_weights(
    job: Job,
    args: QuantizedOnnxCheckArgs,
    source: UnquantizedModel,
    cases: Sequence[Case],
    part: str,
    *,
    limits: Limits,
) -> Report:
    """Compare a weight-only model with its source on the same rounded weights.

    No limit tells what 4 bits lose from what a fault does. So this holds however low the limits are.
    """
    job.progress("comparing with the source on rounded weights")
    folded, path = _folded(job, args, part), in_place(job, files_of(args.artifact.model, part))
    _compute_in_float(path)
    everything, tolerance = Limits(judge=["*"]), Tolerance(args.atol, args.rtol)
    step, cases = "before its weights are rounded", cases[:_ROUNDED_CASES]
    try:
        if not is_source(source.path, folded):
            _compare(folded, source, everything, cases, tolerance)
        step, rounded = "against its source on the same rounded weights", RoundedSource(folded, path)
        results = rounded.results([case.feeds for case in cases])
        on_rounded = [replace(case, expected=result) for case, result in zip(cases, results, strict=True)]
        # Unpacked weights are all turned into floats in each run. But packed kernels sum in another order,
        # and to measure that noise takes a copy of the source.
        is_small = args.reference.model.size < LARGE
        report = _compare(path, rounded, everything, on_rounded, tolerance, prepacks=is_small)
    except Mismatch as mismatch:
        raise StageError(f"{step}, {mismatch}\n{_REMEDY}") from mismatch
    except NotARounding as fault:
        raise StageError(f"{fault}\n{_REMEDY}") from fault
    return {"max_error_rounded_source": report["max_error"]}


def _check_only_rounding(
    job: Job,
    args: QuantizedOnnxCheckArgs,
    source: UnquantizedModel,
    cases: Sequence[Case],
    part: str,
    *,
    limits: Limits,
) -> Report:
    job.progress("comparing without the rounding")
    files = files_of(args.artifact.model, part)
    is_dynamic = "DynamicQuantizeLinear" in args.artifact.model.data.get("operators", ())
    if is_dynamic and is_source_but_for_rounding(source.path, in_place(job, files)):
        return {"max_error_unrounded": 0.0}
    try:
        path = write_unrounded(_folded(job, args, part), extract(job, files))
        if path is None:
            return {}
        try:
            report = _compare(path, source, limits, cases, Tolerance(args.atol, args.rtol))
        except Mismatch as mismatch:
            lines = [f"with its rounding taken out, {mismatch}", located(source, mismatch.case.feeds, path)]
            raise NotARounding("\n".join(filter(None, lines))) from mismatch
    except ModelError as error:
        print(error)
        job.warn("it cannot be run with its rounding taken out, so only the limits on its loss were checked")
        return {}
    except NotARounding as fault:
        if not limits.accepts_loss:
            raise StageError(f"{fault}\n{_REMEDY}") from fault
        job.warn(f"{str(fault).splitlines()[0]}. {_REMEDY}")
        return {}
    return {"max_error_unrounded": report["max_error"]}


def _folded(job: Job, args: QuantizedOnnxCheckArgs, part: str) -> Path:
    """One part of the folded source, which holds them all in one file."""
    path = in_place(job, args.reference.folded)
    if len(args.artifact.model.data.get("parts", ())) > 1:
        path.write_bytes(split(onnx.load(path, load_external_data=False))[part].SerializeToString())
    return path


def _compute_in_float(path: Path) -> None:
    """Keep the kernels from rounding activations too, which would hide a fault as small as that."""
    model = onnx.load(path, load_external_data=False)
    for node in all_nodes(model.graph.node):
        keep(node.attribute, lambda attribute: attribute.name != "accuracy_level")
    path.write_bytes(model.SerializeToString())


def _compare(
    path: Path,
    source: Runner,
    limits: Limits,
    cases: Sequence[Case],
    tolerance: Tolerance,
    *,
    prepacks: bool = False,
) -> Report:
    def judged(outputs: Values) -> Values:
        return {name: value for name, value in outputs.items() if limits.covers(name)}

    model = open_model(path, prepacks=prepacks)
    analysis = GraphAnalysis(Graph(onnx.load(path, load_external_data=False)))
    prober = OnnxProber(path, analysis)
    subject = Subject(lambda feeds: judged(model.run(feeds)), analysis.interface(), analysis.traits(), prober)
    judged_cases = (replace(case, expected=judged(case.expected)) for case in cases)
    return compare_on(subject, source, judged_cases, ExactJudge(tolerance, source, prober))
