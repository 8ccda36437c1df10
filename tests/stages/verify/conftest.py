import dataclasses

import numpy as np
import pytest

from modelmake.stage_args.onnx import LinkArgs, WeightTable
from modelmake.stage_args.samples import FileSamples, SamplesArgs
from modelmake.stage_args.verify import FullCheckArgs, OnnxUnderTest, QuickCheckArgs, Reference
from modelmake.stages import samples as sample_stage
from modelmake.stages.onnx import link
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.verify import full, quick
from tests.stages.onnx.small_models import import_model, parse


class NumpyReference(Reference):
    """A source that is a plain `function`, whose outputs have these `names`."""

    loader = f"{__name__}:numpy_source"


def numpy_source(job, args):
    def source(feeds):
        with np.errstate(all="ignore"):
            results = args.function(**feeds)
        if isinstance(results, dict):
            return results
        return dict(zip(args.names, results if isinstance(results, tuple) else [results], strict=True))

    return source


@pytest.fixture
def stored(job):
    def store(*samples):
        paths = [job.scratch / f"sample{index}.npz" for index in range(len(samples))]
        for path, arrays in zip(paths, samples, strict=True):
            np.savez(path, **arrays)
        sources = [FileSamples(label=path.name, paths=[path]) for path in paths]
        return sample_stage.run(job, SamplesArgs(sources=sources))["samples"]

    return store


@pytest.fixture
def verify(job):
    """Check a model, or its text, against a numpy function. With no function, at the quick level."""

    def run(model, function=None, *, dimensions=None, samples=None, inherited=False, **options):
        model = parse(model) if isinstance(model, str) else model
        parts = import_model(job, model)
        graph = dataclasses.replace(Graph.load(job.store, parts["graph"]), dimensions=dimensions or {})
        graph = graph.save(job.store)
        weights = [WeightTable(slots=parts["slots"])]
        linked = link.run(
            job, LinkArgs(graph=graph, weights=weights, metadata={}, external_data=None, extras=None)
        )
        artifact = OnnxUnderTest(model=linked["model"], graph=graph)
        given = {"artifact": artifact, "samples": samples, "inherited": inherited}
        if function is None:
            return quick.run(job, QuickCheckArgs(**given))["report"].data
        reference = NumpyReference(function=function, names=[value.name for value in model.graph.output])
        return full.run(job, FullCheckArgs(**given, reference=reference, **options))["report"].data

    return run
