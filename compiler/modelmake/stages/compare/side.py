"""One of the models that are compared."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from modelmake.core.store.bundle import Bundle
from modelmake.runtime import decoder_beside, load_model
from modelmake.runtime.decoding import DECODER, ENCODER
from modelmake.stages.measure.loading import Loaded, described
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.onnx.split.wire import read_skeleton


@dataclass(frozen=True)
class Side:
    """A model file, and what is known of it without reading it."""

    name: str
    path: Path
    size: int
    is_whole: bool = False
    """Whether it stands for a folder, so that an encoder brings its decoder."""
    manifest: Mapping[str, Any] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)
    bundle: Bundle | None = None
    """The same files in the store, where each large tensor is a blob and so has a known hash."""
    plugins: Sequence[Path] = ()

    @property
    def format(self) -> str:
        return self.path.suffix.lower().removeprefix(".")

    @property
    def parts(self) -> dict[str, Path]:
        """The file of each part, by the prefix of its tensors' names."""
        if self.is_whole and (decoder := decoder_beside(self.path)):
            return {f"{ENCODER}/": self.path, f"{DECODER}/": decoder}
        return {"": self.path}

    def load(self, threads: int) -> Loaded:
        model = load_model(self.path, plugins=self.plugins, with_parts=self.is_whole, threads=threads)
        graph = None
        if self.format == "onnx":
            with suppress(DecodeError):
                graph = Graph(read_skeleton(self.path))
        return described(model, self.manifest, graph)
