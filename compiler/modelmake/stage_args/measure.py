"""The arguments of the stages that measure a model for its gates."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from modelmake.core.graph.action import StageArgs
from modelmake.core.store.bundle import Bundle
from modelmake.stage_args.onnx import FixedShapes
from modelmake.stage_args.samples import Reading, SampleSource
from modelmake.stage_args.verify import Reference

METRICS = ("accuracy", "top5", "perplexity", "wer")
"""The built-in metrics."""
LOWER_IS_BETTER = ("perplexity", "wer")
NATIVE_SUFFIXES = (".ort", ".tflite", ".xml", ".pte", ".engine")
"""The model files other than ONNX that `modelmake.load` runs."""
NAME_KEYS = ("id2label", "label_names", "labels", "class_names", "classes", "names")
"""The keys, in a model's metadata or its config, under which the names of its classes may be."""
NOT_RUN = "not_run"
"""The key, in a figure's data, of the reason why it could not be measured here. Otherwise it has `value`."""


class MeasuredModel(StageArgs):
    """A model to measure."""

    companions: Bundle | None = None
    """A config and a tokenizer to put beside a file that came without them."""
    beside: Sequence[Path] = ()
    """Those that it came with."""


class StoredModel(MeasuredModel):
    """A model in the store."""

    files: Bundle
    graph: Bundle | None = None
    """Its slot graph, which tells what sizes and values its inputs may have."""
    plugins: Sequence[Path] = ()
    gpu: str | None = None
    """This machine's GPU, if the model needs one."""


class FileModel(MeasuredModel):
    """A file in a runtime's own format, or a folder that holds a model."""

    path: Path


class ReferenceModel(MeasuredModel):
    """A source that only the checks can call, such as a PyTorch module."""

    reference: Reference
    signature: Bundle
    """Its data has the `inputs` and the `outputs`."""


class MetricArgs(StageArgs):
    """Measures a metric. Its "figure" lists the examples that the model gets wrong, in a file."""

    stage = "modelmake.stages.measure.metric:run"

    model: MeasuredModel
    metric: str
    """One of `METRICS`, or a reference to the user's function."""
    sources: Sequence[SampleSource]
    reading: Reading
    label_key: str = "label"
    names: Mapping[str, str] = {}
    """The rules' `metadata` under those of `NAME_KEYS` that it has, for a format that holds none."""
    output: str | None = None
    normalize: bool = False


class NewlyWrongArgs(StageArgs):
    """Saves the examples that a model gets wrong, and its baseline does not."""

    stage = "modelmake.stages.measure.newly_wrong:run"

    measuring: MetricArgs
    figure: Bundle
    baseline: Bundle | None


class LatencyArgs(StageArgs):
    """Times a model, in turns with its baseline if it has one."""

    stage = "modelmake.stages.measure.latency:run"

    model: MeasuredModel
    baseline: MeasuredModel | None
    shapes: FixedShapes
    threads: int
    machine: str
