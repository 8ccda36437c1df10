"""An artifact that generates, with each of its parts ready for a check."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import onnx

from modelmake.core.worker.job import Job
from modelmake.runtime.decoding import Part, is_decoder
from modelmake.runtime.model import TensorSpec
from modelmake.stage_args.verify import ModelUnderTest, NativeUnderTest
from modelmake.stages.onnx.generative import is_generative
from modelmake.stages.onnx.parts import files_of, split
from modelmake.stages.onnx.slots import Graph, signature
from modelmake.stages.verify.artifact import ArtifactUnderTest, load_candidate
from modelmake.stages.verify.feeds import Samples
from modelmake.stages.verify.generation.texts import Texts, lack_cache
from modelmake.stages.verify.subject import Subject


class Generator:
    """The parts of the artifact `args`, whose slot graph is `graph`."""

    def __init__(self, job: Job, args: ModelUnderTest, graph: Graph, whole: ArtifactUnderTest) -> None:
        self._job, self._args, self._graph, self._whole = job, args, graph, whole
        self.graphs = split(graph.model)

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
        stored = getattr(args, "graph", None)
        if stored is None:
            return None
        graph = Graph.load(job.store, stored)
        generator = cls(job, args, graph, whole)
        described = args.model.data if len(generator.graphs) == 1 else signature(generator._decoder)
        inputs = [TensorSpec.described(entry) for entry in described.get("inputs", ())]
        is_meant = is_generative(graph.model) or has_max_kl or (samples and lack_cache(samples, inputs))
        outputs = [value.name for value in generator._decoder.graph.output]
        return generator if len(generator.graphs) > 1 or (is_meant and is_decoder(inputs, outputs)) else None

    @cached_property
    def artifacts(self) -> Mapping[str, ArtifactUnderTest]:
        return dict.fromkeys(self.graphs, self._whole) if len(self.graphs) == 1 else dict(self._each())

    def open(self, *, as_deployed: bool = False) -> dict[str, Subject]:
        return {name: artifact.open(as_deployed=as_deployed) for name, artifact in self.artifacts.items()}

    def texts(self, subjects: Mapping[str, Subject]) -> Texts:
        return Texts(self._graph.model, {name: subject.interface for name, subject in subjects.items()})

    @property
    def _decoder(self) -> onnx.ModelProto:
        return list(self.graphs.values())[-1]

    def _each(self) -> Iterator[tuple[str, ArtifactUnderTest]]:
        for name, model in self.graphs.items():
            graph = Graph(model, self._graph.dimensions).save(self._job.store)
            args = self._args.replace(model=files_of(self._args.model, name), graph=graph)
            if isinstance(args, NativeUnderTest) and args.origin:
                args = args.replace(origin=files_of(args.origin, name))
            yield name, load_candidate(self._job, args)


def parts_of(subjects: Mapping[str, Subject]) -> dict[str, Part]:
    return {name: Part(subject.interface.inputs, subject.run) for name, subject in subjects.items()}
