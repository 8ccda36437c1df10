"""An artifact that generates, with each of its parts ready for a check."""

from collections.abc import Iterator, Mapping

import onnx

from modelmake.core.worker.job import Job
from modelmake.runtime.decoding import Part, is_decoder
from modelmake.runtime.tensors import TensorSpec
from modelmake.stage_args.verify import ModelUnderTest, NativeUnderTest
from modelmake.stages.onnx.generative import is_generative
from modelmake.stages.onnx.parts import files_of, part_names, split
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.verify.artifact import ArtifactUnderTest, load_candidate
from modelmake.stages.verify.feeds import Samples
from modelmake.stages.verify.generation.texts import Texts, lack_cache
from modelmake.stages.verify.subject import Subject


class Generator:
    """The parts of the artifact `whole`, which was made from `args`."""

    def __init__(self, job: Job, args: ModelUnderTest, whole: ArtifactUnderTest) -> None:
        self._job, self._args, self._whole = job, args, whole
        stored = getattr(args, "graph", None)
        self._graph = Graph.load(job.store, stored) if stored else Graph(onnx.ModelProto())

    @classmethod
    def of(
        cls,
        job: Job,
        args: ModelUnderTest,
        whole: ArtifactUnderTest,
        samples: Samples | None,
        *,
        has_max_kl: bool,
    ) -> "Generator | None":
        """The artifact as a generator, if it is checked as one.

        It is if it was exported for generation. So is any other decoder with the usual names, if it has a
        limit on its divergence, or samples that hold tokens and no cache.
        """
        generator = cls(job, args, whole)
        if len(part_names(generator._graph.model)) > 1:
            return generator
        inputs = [TensorSpec.described(entry) for entry in whole.described.get("inputs", ())]
        outputs = [entry["name"] for entry in whole.described.get("outputs", ())]
        is_meant = (
            is_generative(generator._graph.model) or has_max_kl or (samples and lack_cache(samples, inputs))
        )
        return generator if is_meant and is_decoder(inputs, outputs) else None

    def open(self, *, as_deployed: bool = False) -> dict[str, Subject]:
        return {name: artifact.open(as_deployed=as_deployed) for name, artifact in self._artifacts()}

    def texts(self, subjects: Mapping[str, Subject]) -> Texts:
        shape = list(subjects.values())[-1].traits["logits"].shape or [None]
        interfaces = {name: subject.interface for name, subject in subjects.items()}
        return Texts(self._graph.model, interfaces, shape[-1] if isinstance(shape[-1], int) else None)

    def _artifacts(self) -> Iterator[tuple[str, ArtifactUnderTest]]:
        if len(graphs := split(self._graph.model)) == 1:
            yield "model", self._whole
            return
        for name, model in graphs.items():
            graph = Graph(model, self._graph.dimensions).save(self._job.store)
            args = self._args.replace(model=files_of(self._args.model, name), graph=graph)
            if isinstance(args, NativeUnderTest) and args.origin:
                args = args.replace(origin=files_of(args.origin, name))
            yield name, load_candidate(self._job, args)


def parts_of(subjects: Mapping[str, Subject]) -> dict[str, Part]:
    return {name: Part(subject.interface.inputs, subject.run) for name, subject in subjects.items()}
