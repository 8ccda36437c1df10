"""The `trace` stage: from a PyTorch model to a slot graph and its table."""

import cProfile
import pstats
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
import sympy
import torch
from onnx_ir.passes.common import InlinePass
from torch.nn.attention import SDPBackend, sdpa_kernel

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.export import TraceArgs
from modelmake.stages.export import decoder_operators, public_exporter, slot_graph, torchscript
from modelmake.stages.export.capture import Capture
from modelmake.stages.export.indices import widen_indices
from modelmake.stages.export.repeats.copies import NotRepeatable, fill_in
from modelmake.stages.export.repeats.marks import marking
from modelmake.stages.export.repeats.survey import Repeat, find_repeats
from modelmake.stages.export.slot_graph import Weight
from modelmake.stages.export.translations import registry_for
from modelmake.stages.onnx.generative import TASK
from modelmake.stages.onnx.opset import convert_opset, set_ir_version
from modelmake.stages.onnx.simplify import simplify
from modelmake.stages.onnx.slots import Dimension, Graph
from modelmake.stages.torch import failures
from modelmake.stages.torch.flat_module import FlatModule
from modelmake.stages.torch.locate import module_boundaries
from modelmake.stages.torch.prepare import accepted_sizes, example_sizes, prepare
from modelmake.stages.torch.slot_table import slot_table, state_of
from modelmake.stages.torch.tracing.dimensions import TracedSizes
from modelmake.stages.torch.tracing.other_paths import with_edges, with_points
from modelmake.stages.torch.weight_tracker import WeightTracker
from modelmake.stages.torch_private import Registry, UnsupportedLibrary, in_linear_time


def run(job: Job, args: TraceArgs) -> Outputs:
    """Gives `graph`, `slots`, `state`, `boundaries`, `exporter` and `notes`; `bare` if it is asked for."""
    tracker = WeightTracker(job, args.model.checkpoint.tensors if args.model.checkpoint else Bundle())
    profile = job.log_folder / "profile.txt" if args.profile else None
    with _profile(profile), tracker.installed(), in_linear_time():
        return _trace(job, args, tracker)


def _trace(job: Job, args: TraceArgs, tracker: WeightTracker) -> Outputs:
    job.progress("loading the model")
    flat = prepare(job, args.model, args.call, tracker)
    tracker.check_loaded(flat)
    if TASK in flat.signature.metadata:
        args = args.replace(opset=args.generative_opset or args.opset)
    job.progress("tracing")
    if torchscript.is_scripted(flat) and args.exporter == "dynamo":
        raise StageError(
            'the model is or holds TorchScript, which exporter="dynamo" cannot take.\nLeave out exporter.'
        )
    if torchscript.is_scripted(flat) or args.exporter == "torchscript":
        return _by_torchscript(job, args, flat, tracker, None)
    doubts: list[str] = []
    try:
        model, output_names, sizes, repeats = _by_dynamo(job, args, flat, tracker, doubts)
    except StageError as refusal:
        # The other exporter would pass over the user's translations.
        if (
            args.exporter == "dynamo"
            or args.custom_translation_table
            or isinstance(refusal, UnsupportedLibrary)
        ):
            raise
        print(f"TorchScript's exporter is tried, since the first one fails: {refusal}")
        with torchscript.standing_in(refusal):
            # The failed trace may have left fake tensors in the model.
            flat = prepare(job, args.model, args.call, tracker)
            return _by_torchscript(job, args, flat, tracker, refusal)

    weights = _tidy(job, args, flat, tracker, model, output_names)
    sizes.name(model)
    if TASK in flat.signature.metadata:
        # A decoder's check has the sizes 0 and 1 in any case, so a branch on those needs no further trace.
        sizes.guards = [g for g in sizes.guards if any(abs(n) > 1 for n in g.condition.atoms(sympy.Integer))]
    outputs = _weights_of(job, flat, tracker, weights)
    with marking(flat, repeats):
        dimensions = with_edges(_dimensions(sizes), flat, sizes)
    notes = {"doubts": doubts, "refusal": None} if doubts else {}
    return outputs | _graphs(job, args, model, weights, dimensions) | _made_by("dynamo", notes)


def _by_torchscript(
    job: Job, args: TraceArgs, flat: FlatModule, tracker: WeightTracker, refusal: StageError | None
) -> Outputs:
    tracker.read_all("TorchScript's exporter may put any weight's values into the graph")
    exported = torchscript.export(flat, args.opset, job.scratch, refusal)
    model, sizes = exported.model, exported.sizes
    weights = _tidy(job, args, flat, tracker, model, list(exported.output_shapes))
    exported.declare_outputs()
    sizes.name(model)
    dimensions = with_points(_dimensions(sizes), sizes, exported.edges)
    notes = {"doubts": list(exported.doubts), "refusal": refusal and str(refusal)}
    outputs = _weights_of(job, flat, tracker, weights) | _graphs(job, args, model, weights, dimensions)
    return outputs | _made_by("torchscript", notes)


def _by_dynamo(
    job: Job, args: TraceArgs, flat: FlatModule, tracker: WeightTracker, doubts: list[str]
) -> tuple[ir.Model, list[str], TracedSizes, Mapping[str, Repeat]]:
    repeats = {}
    # A whole trace is what a report or a dumped program is asked for.
    if flat.signature.function and not (args.report or args.dump_exported_program):
        repeats = find_repeats(flat, next(example_sizes(flat.signature)))
    try:
        model, output_names, sizes = _export(job, flat, tracker, args, repeats, doubts)
    except NotRepeatable as error:
        print(f"Every layer is traced, since the graph of the distinct ones is of no use: {error}")
        repeats = {}
        model, output_names, sizes = _export(job, flat, tracker, args, repeats, doubts)
    except UnsupportedLibrary as error:
        public_exporter.announce(job, tracker, error)
        repeats = {}
        model, output_names, sizes = _export(job, flat, tracker, args, repeats, doubts, is_public=True)
    if repeats:
        print(f"{len(repeats)} layers repeat another, and were not traced.")
    return model, output_names, sizes, repeats


def _tidy(
    job: Job,
    args: TraceArgs,
    flat: FlatModule,
    tracker: WeightTracker,
    model: ir.Model,
    output_names: Sequence[str],
) -> list[Weight]:
    """Take the weights out of an exported model, simplify it, and give its values their names."""
    job.progress("simplifying")
    weights = slot_graph.lift_weights(model, flat, tracker)
    widen_indices(model)
    if args.optimize:
        simplify(model)
    signature = flat.signature
    has_attention = model.opset_imports[""] >= decoder_operators.FIRST_OPSET
    if args.optimize and TASK in signature.metadata and has_attention:
        decoder_operators.fuse(model)
    slot_graph.name_values(model, weights, [spec.name for spec in signature.inputs], output_names)
    model.metadata_props.update(signature.metadata)
    return slot_graph.drop_unused(model, weights)


def _dimensions(sizes: TracedSizes) -> dict[str, Dimension]:
    return {
        name: Dimension(dimension.example or sizes.examples[name], dimension.low, dimension.high)
        for name, dimension in sizes.signature.dimensions.items()
    }


def _weights_of(
    job: Job, flat: FlatModule, tracker: WeightTracker, weights: Sequence[Weight]
) -> dict[str, Bundle]:
    slots = slot_table(job.store, {weight.name: weight.tensor for weight in weights}, tracker)
    return {"slots": slots, "state": state_of(flat.model, tracker)}


def _graphs(
    job: Job, args: TraceArgs, model: ir.Model, weights: Sequence[Weight], dimensions: Mapping[str, Dimension]
) -> dict[str, Bundle]:
    def saved(proto: onnx.ModelProto) -> Bundle:
        proto = convert_opset(proto, args.opset)
        set_ir_version(proto, None)
        return Graph(proto, dimensions).save(job.store)

    outputs = {"boundaries": Bundle(data=module_boundaries(model))}
    outputs["graph"] = saved(
        slot_graph.to_proto(model, weights, weights if args.keep_initializers_as_inputs else ())
    )
    if not args.export_params:
        outputs["bare"] = saved(
            slot_graph.to_proto(model, [weight for weight in weights if not weight.is_state], ())
        )
    return outputs


def _made_by(exporter: str, notes: Mapping[str, Any]) -> dict[str, Bundle]:
    """The exporter's name for the manifest, and its notes for the check."""
    return {"exporter": Bundle(data={"exporter": exporter}), "notes": Bundle(data=notes)}


def _export(
    job: Job,
    flat: FlatModule,
    tracker: WeightTracker,
    args: TraceArgs,
    repeats: Mapping[str, Repeat],
    doubts: list[str],
    *,
    is_public: bool = False,
) -> tuple[ir.Model, list[str], TracedSizes]:
    """Trace the model, and add to `doubts`. With `is_public`, no private name of torch is used."""
    signature = flat.signature
    stock = public_exporter.Table if is_public else Registry.standard
    registry = registry_for(args.opset, args.custom_translation_table, stock)
    examples = next(example_sizes(signature))
    while True:
        sizes = TracedSizes(signature, examples)
        capture = (
            public_exporter.PublicCapture(flat, sizes, doubts)
            if is_public
            else Capture(flat, tracker, sizes, doubts)
        )
        try:
            # The exporter traces twice, and with a cache may choose kernels whose results lie differently.
            kernel = sdpa_kernel(SDPBackend.MATH) if TASK in signature.metadata else nullcontext()
            with marking(flat, repeats), kernel:
                model = capture.run(
                    registry,
                    report=args.report,
                    dump_exported_program=args.dump_exported_program,
                    folder=job.log_folder,
                )
        except torch.onnx.OnnxExporterError as error:
            if own := failures.own_error(error):
                raise own from None
            accepted = accepted_sizes(flat, tracker)
            if accepted == examples:
                raise failures.explained(error, capture.callers, args.custom_translation_table) from error
            examples = accepted
            continue
        fixed = sizes.fixed(value.shape or () for value in model.graph.inputs)
        if not (refuted := signature.guesses() & (fixed.keys() | sizes.constrained())):
            if fixed:
                name = next(iter(fixed))
                raise sizes.fixed_error(name, fixed[name])
            InlinePass()(model)
            if repeats:
                fill_in(model, flat, repeats, capture.output_names)
            return model, capture.output_names, sizes
        for name in refuted:
            signature.fix(name, examples[name])
        examples = {name: size for name, size in examples.items() if name not in refuted}


@contextmanager
def _profile(path: Path | None) -> Iterator[None]:
    if path is None:
        yield
        return
    profiler = cProfile.Profile()
    try:
        with profiler:
            yield
    finally:
        with path.open("w") as file:
            pstats.Stats(profiler, stream=file).sort_stats("cumulative").print_stats(200)
