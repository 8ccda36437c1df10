"""Declares the actions that measure a model for its gates."""

from collections.abc import Iterator
from dataclasses import replace

from modelmake.core.base.errors import suggest
from modelmake.core.base.paths import shareable_path
from modelmake.core.graph.action import Machine, Memory, Output, optional_arg
from modelmake.core.graph.gate import Gate
from modelmake.rules.base.keyword_checker import as_list
from modelmake.rules.base.models import OnnxModel
from modelmake.rules.base.rule import Artifact, Rule, Source
from modelmake.rules.inputs.baseline import (
    Side,
    default_baseline,
    named_baseline,
    side_of,
    source_file_size,
    source_files,
)
from modelmake.rules.inputs.data import data_label
from modelmake.rules.inputs.libraries import library_locations
from modelmake.rules.inputs.samples import preload_for_data, pretrained_files, reading_for, sample_sources
from modelmake.rules.keywords.gate_limits import latency_limits, metric_limits, size_limits
from modelmake.rules.keywords.gates import Latency, Metric, Size
from modelmake.rules.keywords.shapes import checked_shapes
from modelmake.stage_args.gate_limits import MetricGate
from modelmake.stage_args.measure import METRICS, LatencyArgs, MetricArgs, NewlyWrongArgs, ReferenceModel
from modelmake.stage_args.samples import DatasetSamples, Reading

_MEMORY = Memory(500 << 20, per_input_byte=2.0)


def declare_gates(rule: Rule, artifact: Artifact) -> tuple[Gate, ...]:
    """The gates of a rule whose `plan` has given `artifact`."""
    own = side_of(rule, rule, artifact)
    if not artifact.onnx:
        own = replace(own, names=default_baseline(rule, own).names)
    gates = []
    for name, gate in _named(rule):
        if isinstance(gate, Metric):
            gates.append(_metric(rule, name, gate, own))
        elif isinstance(gate, Size):
            gates.append(_size(rule, gate, own))
        else:
            gates.append(_latency(rule, gate, own))
    return tuple(gates)


def gates_for_trials(rule: Rule, source: OnnxModel) -> list[MetricGate]:
    """The `Metric` gates that have a limit, for a search among the variants of `source`."""
    plugins = library_locations(rule, source.inherited.libraries)
    own, gates = side_of(rule, rule, Artifact(source.linked, onnx=source, plugins=plugins)), []
    # A trial is only the graph and the weights.
    own = replace(own, model=own.model.replace(companions=optional_arg(pretrained_files(source.linked))))
    for name, gate in _named(rule):
        if isinstance(gate, Metric) and (gate.at_least, gate.at_most, gate.max_drop) != (None, None, None):
            baseline = _baseline(rule, gate.baseline, own) if gate.max_drop is not None else None
            limits = metric_limits(
                rule, gate, name, _data_name(rule, gate), baseline.name if baseline else ""
            )
            measuring = _metric_args(rule, gate, own, own)
            figure = _figure(rule, gate, baseline, own).arg if baseline else None
            gates.append(MetricGate(limits=limits, measuring=measuring, baseline=figure))
    return gates


def _named(rule: Rule) -> Iterator[tuple[str, Metric | Size | Latency]]:
    """Each gate with its name. A metric that comes again with other data is numbered: "accuracy-2"."""
    figures: dict[str, list[tuple[object, ...]]] = {}
    for gate in as_list(rule.options.get("gates")):
        if not isinstance(gate, Metric | Size | Latency):
            raise rule.error(
                f"gates must be a list of Metric(...), Size(...) and Latency(...), not {gate!r}."
            )
        if not isinstance(gate, Metric):
            yield "", gate
            continue
        if not isinstance(gate.name, str) or (gate.name not in METRICS and ":" not in gate.name):
            listed = ", ".join(f'"{name}"' for name in METRICS)
            raise rule.error(
                f"there is no metric {gate.name!r}.{suggest(str(gate.name), METRICS)}\n"
                f'Give {listed} or "file.py:function".'
            )
        known = figures.setdefault(gate.name, [])
        figure = (gate.data, gate.label_key, gate.output, gate.split, gate.config, gate.normalize)
        if figure not in known:
            known.append(figure)
        number = known.index(figure) + 1
        yield gate.name if number == 1 else f"{gate.name}-{number}", gate


def _baseline(rule: Rule, given: Source | None, own: Side) -> Side:
    return default_baseline(rule, own) if given is None else named_baseline(rule, given, own)


def _metric(rule: Rule, name: str, gate: Metric, own: Side) -> Gate:
    baseline = _baseline(rule, gate.baseline, own)
    limits = metric_limits(rule, gate, name, _data_name(rule, gate), baseline.name)
    figure, theirs = _figure(rule, gate, own, own), _figure(rule, gate, baseline, own)
    is_compared = gate.max_drop is not None or gate.baseline is not None
    if is_compared and gate.name in METRICS and own.has_companions and not baseline.has_companions:
        rule.warn(
            f"the baseline {baseline.name} has no config or tokenizer beside it, so it is measured with this "
            "model's. A fault in those would lower both figures alike"
        )
    if gate.max_drop is not None and gate.baseline is None and rule.checks_own_file:
        rule.warn(f"max_drop cannot fail, since {baseline.name} is this very model. Give Metric a baseline")
    evidence = None
    if gate.name in METRICS:
        measuring = _metric_args(rule, gate, own, own)
        args = NewlyWrongArgs(measuring=measuring, figure=figure.arg, baseline=theirs.arg)
        modules = preload_for_data(rule, gate.data, own.files, own.preload)
        saving = rule.action("verify", args, preload=modules, memory=_MEMORY, gives_report=False)
        evidence = saving["samples"]
    return Gate(
        "metric",
        name,
        repr(limits),
        {"figure": figure, "baseline": theirs} if is_compared else {"figure": figure},
        limits.judge,
        explaining={} if is_compared else {"baseline": theirs},
        evidence=evidence,
    )


def _data_name(rule: Rule, gate: Metric) -> str:
    """The name of a metric's data for the manifest, which holds no absolute path."""
    labels = (data_label(rule, "the data of Metric", entry) for entry in as_list(gate.data))
    return ", ".join(map(shareable_path, labels))


def _figure(rule: Rule, gate: Metric, side: Side, own: Side) -> Output:
    args = _metric_args(rule, gate, side, own)
    modules = preload_for_data(rule, gate.data, side.files or own.files, side.preload)
    return rule.action("measure", args, preload=modules, memory=_MEMORY)["figure"]


def _metric_args(rule: Rule, gate: Metric, side: Side, own: Side) -> MetricArgs:
    sources = sample_sources(rule, "the data of Metric", gate.data, takes_datasets=True)
    applies_to = {
        "label_key": METRICS,
        "output": ("accuracy", "top5"),
        "split": METRICS,
        "config": METRICS,
        "normalize": ("wer",),
    }
    for keyword, metrics in applies_to.items():
        value = getattr(gate, keyword)
        if keyword != "normalize":
            rule.expect(keyword, value, str, "a name")
        if value and gate.name not in metrics:
            raise rule.error(f'{keyword} changes nothing for the metric "{gate.name}". Leave it out.')
    if gate.name not in METRICS:
        if any(isinstance(source, DatasetSamples) for source in sources):
            raise rule.error(
                f"{gate.name} is given a path, and a data set on the hub has none.\n"
                'Name one of its files, as in "hf://datasets/owner/name/test.parquet".'
            )
        code = rule.code("the name of Metric", gate.name).arg
        return MetricArgs(model=side.model, metric=code, sources=sources, reading=Reading())
    assert own.files
    # Both sides read the same columns, and each prepares them in its own way if it has one.
    options = dict(own.options)
    if "preprocessor" in side.options:
        options["preprocessor"] = side.options["preprocessor"]
    reading = reading_for(rule, side.files or own.files, options=options)
    if options.get("preprocessor") is None and not isinstance(side.model, ReferenceModel):
        is_lent = not side.has_companions and not side.model.companions
        # Otherwise the files beside the model serve.
        reading = reading.replace(preprocessor=optional_arg(pretrained_files(own.files)) if is_lent else None)
    return MetricArgs(
        model=side.model,
        metric=gate.name,
        sources=sources,
        reading=reading.replace(split=gate.split, config=gate.config),
        label_key=gate.label_key or "label",
        names=side.names or ({} if side.has_companions else own.names),
        output=gate.output,
        normalize=rule.flag("normalize", gate.normalize),
    )


def _size(rule: Rule, gate: Size, own: Side) -> Gate:
    assert own.files
    limits, figures = size_limits(rule, gate), {"files": own.files}
    source = {f"source {number}": files for number, files in enumerate(source_files(rule, own))}
    limits = limits.replace(source_size=0 if source else source_file_size(rule))
    if limits.is_share and not (source or limits.source_size):
        raise rule.error(
            f"Size is to be {gate.at_most} of its source, which has no checkpoint to take the size of.\n"
            'Give a size, such as "30MB".'
        )
    if limits.is_share:
        return Gate("size", "size", repr(limits), figures | source, limits.judge)
    return Gate("size", "size", repr(limits), figures, limits.judge, explaining=source)


def _latency(rule: Rule, gate: Latency, own: Side) -> Gate:
    baseline = _baseline(rule, gate.baseline, own)
    limits = latency_limits(rule, gate, baseline.name)
    is_compared = gate.min_speedup is not None or gate.baseline is not None
    # A check runs the parts of a merge unoptimized, so their time would say nothing.
    can_time_baseline = not (rule.kind == "merge" and isinstance(baseline.model, ReferenceModel))
    if is_compared and not can_time_baseline:
        raise rule.error("a merge has no one source to time it against.\nGive Latency a baseline.")
    threads = rule.positive("threads", rule.expect("threads", gate.threads, int, "a count"))

    def timed(against: Side | None) -> Output:
        args = LatencyArgs(
            model=own.model,
            baseline=against.model if against else None,
            shapes=checked_shapes(rule, gate.shapes),
            threads=int(threads or 1),
            machine=Machine("identity").arg,
        )
        modules = max(own.preload, (against or own).preload, key=len)
        return rule.action("measure", args, preload=modules, memory=_MEMORY, is_timed=True)["figure"]

    return Gate(
        "latency",
        "latency",
        repr(limits),
        {"figure": timed(baseline if is_compared else None)},
        limits.judge,
        explaining={"baseline": timed(baseline)} if can_time_baseline and not is_compared else {},
        remedy="The time is kept for this machine. If that was busy, build the target with --force.",
    )
