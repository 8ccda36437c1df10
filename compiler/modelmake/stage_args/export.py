"""The arguments of the stages that load and trace a PyTorch model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypedDict

from modelmake.core.graph.action import StageArgs
from modelmake.core.store.bundle import Bundle
from modelmake.stage_args.verify import Reference

AUTO_CLASSES = {
    "feature-extraction": "AutoModel",
    "fill-mask": "AutoModelForMaskedLM",
    "text-classification": "AutoModelForSequenceClassification",
    "token-classification": "AutoModelForTokenClassification",
    "question-answering": "AutoModelForQuestionAnswering",
    "multiple-choice": "AutoModelForMultipleChoice",
    "image-classification": "AutoModelForImageClassification",
    "text-generation": "AutoModelForCausalLM",
    "text-generation-with-past": "AutoModelForCausalLM",
    "text2text-generation-with-past": "AutoModelForSeq2SeqLM",
    "automatic-speech-recognition-with-past": "AutoModelForSpeechSeq2Seq",
    "sentence-similarity": "AutoModel",
}
"""Each task of a transformers model, and the class that loads a model for it."""
CACHED_TASKS = tuple(task for task in AUTO_CLASSES if task.endswith("-with-past"))
"""The tasks whose decoder takes and gives a key-value cache."""
EMBEDDING_TASK = "sentence-similarity"


class CheckpointArgs(StageArgs):
    """Reads a checkpoint into the store, one blob for each tensor."""

    stage = "modelmake.stages.torch.checkpoint.stage:run"

    path: Path
    label: str
    key: str | None
    """The part of the checkpoint to read, from the keyword `weights_key`."""
    trust_pickle: bool
    of_encoder: bool = False
    """Whether to look for the weights where a folder's modules.json says that its encoder is."""
    after: Bundle | None = None
    """The output of a check that must pass first."""


class ModuleWeightsArgs(StageArgs):
    """Adds the weights of a sentence-transformers model's later modules to its encoder's checkpoint."""

    stage = "modelmake.stages.torch.pretrained.sentences.weights:run"

    skeleton: Bundle
    tensors: Bundle
    modules: Bundle
    """The modules' files of weights. Its data has each one's name, by the module's place."""
    label: str
    trust_pickle: bool


class ArchitectureArgs(StageArgs):
    """Sorts a transformers model's folder into the files that shape the graph and those that go with it."""

    stage = "modelmake.stages.torch.pretrained.files:run"

    folder: Path | Bundle
    label: str
    trust_remote_code: bool
    adapter: Bundle | None = None
    """What an adapter needs its base model to be like."""
    adapter_folder: Path | None = None
    """Its tokenizer and preprocessor files take the place of the model's."""
    task: str | None = None
    weights_folder: Path | Bundle | None = None
    """The keyword `weights`. Its sentence-transformers modules take the place of the model's."""


class TaskCheckArgs(StageArgs):
    """Refuses a task with a cache, if the model's config shows that it cannot work."""

    stage = "modelmake.stages.torch.pretrained.task_check:run"

    architecture: Bundle
    config: Mapping[str, Any] | None
    task: str
    trust_remote_code: bool
    commit: Bundle | None
    """It is given back unchanged, so that a download can wait for the check and keep its key."""


class BestTaskArgs(StageArgs):
    """Finds the task that keeps a model's trained head and its cache."""

    stage = "modelmake.stages.torch.pretrained.best_task:run"

    folders: Sequence[Bundle | Mapping[str, Path]]
    """The small files of a model, or of an adapter and then of its base."""
    label: str


class SampleSignatureArgs(StageArgs):
    """Infers the dtypes and shapes of a model's inputs from its samples."""

    stage = "modelmake.stages.export.sample_signature:run"

    samples: Bundle


class Checkpoint(StageArgs):
    """The outputs of the `checkpoint` stage, and how the rule asks to load them."""

    skeleton: Bundle
    tensors: Bundle
    """Only the tensors that a stage consults are in its key."""
    versions: Bundle
    label: str
    strict: bool
    is_chosen: bool
    """Whether `weights_key` has picked a part already."""


class Adapter(StageArgs):
    """A LoRA adapter for PEFT to load."""

    config: Bundle
    tensors: Bundle
    label: str
    is_merged: bool = True


class _Source(StageArgs):
    adapter: Adapter | None = None


class CodeSource(_Source):
    """A model that the user's code makes."""

    code: str
    config: Mapping[str, Any] | None = None
    dtype: str | None = None
    checkpoint: Checkpoint | None = None


class FileSource(_Source):
    """A model that is saved whole: a `.pt2`, TorchScript or pickle file."""

    file: Path
    trust_pickle: bool = False
    dtype: str | None = None
    checkpoint: Checkpoint | None = None


class PretrainedSource(_Source):
    """A transformers model."""

    architecture: Bundle
    config: Mapping[str, Any] | None = None
    dtype: str | None = None
    task: str | None = None
    has_own_weights: bool = False
    """The checkpoint came with the architecture."""
    trust_remote_code: bool = False
    has_own_call: bool = False
    """The rule declares the inputs or the method, or its samples hold a decoder's inputs."""
    has_array_samples: bool = False
    """The rule's samples say what the inputs are."""
    takes_cache: bool = True
    """The format that it is exported to can hold a key-value cache."""
    checkpoint: Checkpoint


ModelSource: TypeAlias = CodeSource | FileSource | PretrainedSource


class DeclaredInput(TypedDict):
    """One tensor among a model's arguments. It is a dict, since the `signature` stage stores it as JSON."""

    place: Sequence[str | int]
    """The keys and indices that lead to it."""
    dtype: str | None
    """With no dtype, the model is given None in that place."""
    dims: Sequence[int | str]


class Call(StageArgs):
    """How to call a model. Most fields are the keywords of `export` that have the same names."""

    method: str = "forward"
    inputs: Sequence[DeclaredInput] | None = None
    sampled: Bundle | None = None
    """The output of the `signature` stage, for a model that has no `inputs` and does not describe itself."""
    kwargs: Mapping[str, Any] = {}
    input_names: Sequence[str] = ()
    outputs: Sequence[str] = ()
    output_names: Sequence[str] = ()
    dynamic_axes: Mapping[str, Sequence[tuple[int, str | None]]] = {}
    dynamic_shapes: Any = None
    examples: Mapping[str, int] = {}
    """The size at which to trace each dynamic dimension."""
    ranges: Mapping[str, Sequence[int | None]] = {}


EXPORTERS = ("auto", "dynamo", "torchscript")


class TraceArgs(StageArgs):
    """Exports a model to a slot graph. The flags are the keywords of `export` that have the same names."""

    stage = "modelmake.stages.export.trace:run"

    model: ModelSource
    call: Call
    opset: int
    generative_opset: int | None = None
    """The opset to use in its place for a model with a cache."""
    export_params: bool
    keep_initializers_as_inputs: bool
    optimize: bool
    report: bool
    profile: bool
    dump_exported_program: bool
    custom_translation_table: str | None
    exporter: str = "auto"


class EagerReference(Reference):
    """A PyTorch model, run eagerly."""

    loader = "modelmake.stages.torch.reference:EagerModel"

    model: ModelSource
    call: Call
    boundaries: Bundle | None = None
    """The trace's outputs of each module. They are given only if the artifact is that traced model."""
    trace_notes: Bundle | None = None
    """The `doubts` that its trace leaves, and the `refusal` of the first exporter if the second stood in."""
