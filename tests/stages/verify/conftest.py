import dataclasses

import numpy as np
import pytest

from modelmake.stages import samples as sample_stage
from modelmake.stages.onnx import link
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.verify import full, quick
from tests.stages.onnx.small_models import import_model, parse


def numpy_source(job, *, function, names):
    """The loader of a source that is a plain function."""

    def source(feeds):
        with np.errstate(all="ignore"):
            results = function(**feeds)
        if isinstance(results, dict):
            return results
        return dict(zip(names, results if isinstance(results, tuple) else [results], strict=True))

    return source


@pytest.fixture
def stored(job):
    def store(*samples):
        paths = [job.scratch / f"sample{index}.npz" for index in range(len(samples))]
        for path, arrays in zip(paths, samples, strict=True):
            np.savez(path, **arrays)
        return sample_stage.run(job, sources=[{"label": p.name, "paths": [p]} for p in paths])["samples"]

    return store


@pytest.fixture
def verify(job):
    """Check a model, or its text, against a numpy function. With no function, at the quick level."""

    def run(model, function=None, *, dimensions=None, samples=None, inherited=False, **options):
        model = parse(model) if isinstance(model, str) else model
        parts = import_model(job, model)
        graph = dataclasses.replace(Graph.load(job.store, parts["graph"]), dimensions=dimensions or {})
        graph = graph.save(job.store)
        weights = [{"slots": parts["slots"]}]
        linked = link.run(job, graph=graph, weights=weights, metadata={}, external_data=None, extras=None)
        subject = {"graph": graph, "model": linked["model"], "samples": samples, "inherited": inherited}
        if function is None:
            return quick.run(job, **subject)["report"].data
        reference = {"function": function, "names": [value.name for value in model.graph.output]}
        options = {"atol": None, "rtol": None, "loader": f"{__name__}:numpy_source", **options}
        return full.run(job, **subject, reference=reference, **options)["report"].data

    return run
