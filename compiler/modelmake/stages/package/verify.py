"""Checks a package: each graph is loaded from the packaged files, and must give its source's very outputs.

A package changes no value, and both sides run in one runtime, so there is no tolerance.
"""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np

from modelmake.core.base.errors import DamageError, StageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime import CannotRunHere
from modelmake.runtime.arrays import tensors_in
from modelmake.runtime.decoding import is_cache
from modelmake.runtime.tensors import Values, describe
from modelmake.stage_args.engines import EngineUnderTest
from modelmake.stage_args.package import PackageCheckArgs
from modelmake.stage_args.verify import OnnxUnderTest
from modelmake.stages.archive import unpack
from modelmake.stages.onnx.parts import files_of, split
from modelmake.stages.onnx.sessions import extract, open_model
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.samples import stored_samples
from modelmake.stages.verify.artifact import ArtifactUnderTest, Report, load_candidate
from modelmake.stages.verify.cases import Case, Cases
from modelmake.stages.verify.compare import distance, is_inexact
from modelmake.stages.verify.feeds import Samples
from modelmake.stages.verify.judge import Mismatch, values_at
from modelmake.stages.verify.onnx_graph import GraphAnalysis
from modelmake.stages.verify.subject import Subject
from modelmake.stages.verify.threads import LARGE

_MOST_CASES = 16
_WORST_FIRST = ("not run", "inconclusive")


class _OnnxPart(ArtifactUnderTest):
    def __init__(self, job: Job, model: Bundle, analysis: GraphAnalysis) -> None:
        super().__init__(job, model)
        self._analysis = analysis

    def open(self, *, as_deployed: bool = False) -> Subject:
        model = open_model(self.path, prepacks=self.needs_prepacking and self._model.size < LARGE)
        return Subject(model.run, self._analysis.interface(), self._analysis.traits())


def run(job: Job, args: PackageCheckArgs) -> Outputs:
    folder, reports = _unpacked(job, args.package), {}
    for variant, source, bundle in zip(
        args.package.data["variants"], args.sources, args.samples, strict=True
    ):
        samples = Samples.first(job.store, bundle, inherited=args.inherited)
        for part, make in _parts(job, source, list(variant["graphs"])):
            job.progress(f"running {(path := variant['graphs'][part])}")
            packaged = make()
            packaged.path = folder / path
            check = partial(_run_once, packaged, samples)
            if args.level == "full":
                check = partial(_compare, packaged, samples, make())
            try:
                reports[path] = packaged.report(args.level, check)["report"].data
            except DamageError:
                raise
            except StageError as error:
                raise StageError(f"{path}: {error}") from error
    report: Report = {"level": args.level, "status": "passed", "graphs": list(reports)}
    report["summary"] = "exact" if args.level == "full" else "runs"
    for status in _WORST_FIRST:
        if reasons := [f"{path}: {r['reason']}" for path, r in reports.items() if r["status"] == status]:
            report |= {"status": status, "reason": reasons[0], "summary": reasons[0].partition("; give")[0]}
            break
    if report["status"] == "inconclusive":
        job.warn(f"its check is inconclusive: {report['reason']}")
    return {"report": Bundle(data=report)}


def _unpacked(job: Job, package: Bundle) -> Path:
    folder = Path(tempfile.mkdtemp(dir=job.scratch))
    if archive := package.data["archive"]:
        unpack(file := extract(job, package), archive, folder)
        file.unlink()
    else:
        job.store.extract(package.files, folder)
    return folder


def _parts(
    job: Job, source: OnnxUnderTest | EngineUnderTest, names: list[str]
) -> Iterator[tuple[str, Callable[[], ArtifactUnderTest]]]:
    """Each part's name, and a function that makes it ready to be loaded."""
    if isinstance(source, OnnxUnderTest):
        graph = Graph.load(job.store, source.graph)
        for name, model in split(graph.model).items():
            analysis = GraphAnalysis(Graph(model, graph.dimensions))
            yield name, partial(_OnnxPart, job, files_of(source.model, name), analysis)
        return
    package = source.package if source.model.data["backend"] == "tensorrt" else None
    for name in names:
        part = files_of(source.model, name)
        engine = Bundle(part.files, {**source.model.data, **part.data})
        yield name, partial(load_candidate, job, source.replace(model=engine, package=package))


def _cases(subject: Subject, samples: Samples | None, who: str) -> Cases:
    """A decoder gets seeded inputs if the samples are prompts, or its encoder's inputs, with no cache."""
    caches = {spec.name for spec in subject.interface.inputs if is_cache(spec.name)}
    if samples and caches:
        _, arrays = next(iter(stored_samples(samples.store, samples.bundle)))
        samples = samples if caches <= arrays.keys() else None
    return Cases(subject.run, subject.interface, samples, who)


def _run_once(packaged: ArtifactUnderTest, samples: Samples | None) -> Report:
    subject = packaged.open()
    _cases(subject, samples, "the packaged model").one()
    return {"status": "passed"}


def _compare(packaged: ArtifactUnderTest, samples: Samples | None, source: ArtifactUnderTest) -> Report:
    cases, blank, random = _reference_runs(source, samples)
    # A large model's copy would fill the disk until the stage ends.
    shutil.rmtree(source.path.parent)
    try:
        run = packaged.open().run
    except CannotRunHere as error:
        raise StageError(f"its source runs here, but the packaged model does not.\n  {error}") from error
    doubts = [
        f'output "{name}" was empty or NaN in every case; give `samples` for which it is not'
        for name in blank
    ]
    for case in cases:
        actual = run(case.feeds)
        if list(actual) != list(case.expected):
            raise Mismatch("the outputs have other names than the source's", case, str(list(actual)))
        for name in actual:
            if not (difference := _difference(name, actual, case.expected)):
                continue
            if name not in random:
                packaged.keep({"inputs": case.feeds, "expected": case.expected, "actual": actual})
                raise Mismatch(f'output "{name}" differs from the source\'s', case, difference)
            doubts.append(f'output "{name}" is random, so it was not compared; give the noise as an input')
    return {"status": "inconclusive", "reason": doubts[0]} if doubts else {"status": "passed"}


def _reference_runs(
    source: ArtifactUnderTest, samples: Samples | None
) -> tuple[list[Case], list[str], set[str]]:
    """As few cases as give each output some values; the outputs that never had any; and those that vary."""
    subject = source.open()
    make_cases = partial(_cases, subject, samples, "the source")
    cases, blank = [], [name for name, traits in subject.traits.items() if 0 not in (traits.shape or ())]
    for case in islice(chain([make_cases().one()], make_cases()), _MOST_CASES):
        cases.append(case)
        if not (blank := [name for name in blank if not _has_values(name, case.expected)]):
            break
    again = subject.run(cases[0].feeds)
    varying = {name for name in again if _difference(name, again, cases[0].expected)}
    return cases, blank, varying | {name for name, traits in subject.traits.items() if traits.random}


def _has_values(name: str, outputs: Values) -> bool:
    arrays = (array for _, array in tensors_in(name, outputs[name]))
    return any(np.isfinite(array).any() if is_inexact(array) else array.size for array in arrays)


def _difference(name: str, actual: Values, expected: Values) -> str | None:
    ours, theirs = (dict(tensors_in(name, outputs[name])) for outputs in (actual, expected))
    kinds = [", ".join(map(describe, arrays.values())) for arrays in (ours, theirs)]
    if ours.keys() != theirs.keys() or kinds[0] != kinds[1]:
        return f"the artifact gives {kinds[0]} and the source {kinds[1]}"
    for label, array in theirs.items():
        if (error := distance(ours[label], array)).any():
            return values_at(np.unravel_index(error.argmax(), error.shape), ours[label], array)
    return None
