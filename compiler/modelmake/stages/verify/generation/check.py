"""The `full` check of a generator: each step's logits, against those of its source on the whole text."""

from collections.abc import Callable, Iterator, Sequence
from pkgutil import resolve_name
from typing import Any

import numpy as np

from modelmake.core.base.errors import DamageError, StageError
from modelmake.core.worker.job import Job
from modelmake.runtime.decoding import ENCODER, PRESENT, Part
from modelmake.runtime.errors import CannotRunHere, ModelError
from modelmake.runtime.tensors import Values
from modelmake.stage_args.verify import MAX_KL, MIN_COSINE, FullCheckArgs, StoredReference
from modelmake.stages.onnx.parts import files_of
from modelmake.stages.verify.artifact import ArtifactUnderTest, Report
from modelmake.stages.verify.cases import Case
from modelmake.stages.verify.check import compare_on
from modelmake.stages.verify.compare import Tolerance
from modelmake.stages.verify.exact import ExactJudge
from modelmake.stages.verify.feeds import SAMPLE_REMEDY, Samples
from modelmake.stages.verify.generation.divergence import DivergenceJudge
from modelmake.stages.verify.generation.model import Generator, parts_of
from modelmake.stages.verify.generation.stepwise import Stepwise, Uncached, recording
from modelmake.stages.verify.generation.texts import Text
from modelmake.stages.verify.interface import Interface, Runner
from modelmake.stages.verify.judge import Judge, Mismatch, located
from modelmake.stages.verify.subject import Subject

# How many of a text's last positions are compared, and after how many such no further sample is taken.
_EXACT, _LOSSY = (32, 96), (512, 2048)
_MOST_ENCODED = 16
_COMPARED = ("last_hidden_state", "logits")
_NO_VALUES = 'output "logits" was NaN or infinite in every case; check the weights and the config'


class GenerationCheck:
    """Compares the parts of an artifact that generates with its source, on whole texts."""

    def __init__(self, job: Job, args: FullCheckArgs, generator: Generator) -> None:
        self._job, self._args = job, args
        self._last, self._enough = _EXACT if args.limits is None else _LOSSY
        self._subjects = generator.open(as_deployed=args.limits is not None)
        self._texts = generator.texts(self._subjects)
        self._has_values = False
        self._sources: dict[str, Any] = {}
        self._source_parts: dict[str, Part] = {}

    def compare(self, samples: Samples | None, whole: ArtifactUnderTest, loss_remedy: str) -> Report:
        source, artifact = self._load_source(), Stepwise(parts_of(self._subjects), self._last)
        traits = {
            name: part.traits[name]
            for part in self._subjects.values()
            for name in _COMPARED
            if name in part.traits
        }
        subject = Subject(artifact, Interface(()), traits, is_native=True)
        judge = self._judge(source, samples is not None, loss_remedy)
        seen: list[Text] = []
        try:
            report = compare_on(subject, source, self._cases(source, samples, seen), judge)
            other_doubts = self._compare_other_outputs()
        except Mismatch as mismatch:
            case = mismatch.case
            whole.keep({"inputs": case.feeds, "expected": case.expected, "actual": mismatch.actual or {}})
            lines = [str(mismatch), self._located(case, whole), mismatch.remedy]
            raise StageError("\n".join(filter(None, lines))) from mismatch
        report |= {"data": "samples" if samples else "seeded", "cases": len(seen)}
        report |= {"steps": sum(len(t.steps) for t in seen), "longest": max(sum(t.steps) for t in seen)}
        doubts = [] if self._has_values else [_NO_VALUES]
        doubts += [*judge.doubts, *other_doubts]
        doubts += [
            f"a text of {length} tokens is too costly to run; narrow `ranges` to the sizes that you need"
            for length in self._texts.too_costly
        ]
        if doubts and report["status"] == "passed":
            summary = doubts[0].partition(";")[0]
            report |= {"status": "inconclusive", "reason": ". ".join(doubts), "summary": summary}
        return report

    def on_each_part(self, check: Callable[[Any, Sequence[Case], str], Report]) -> Report:
        """Run `check` on each part, with the source's own steps as cases. Of a figure, the highest counts."""
        self._subjects.clear()  # Their sessions may hold much memory.
        report: Report = {}
        for name, runs in self._steps(self._source_parts, self._texts.shortest().feeds()).items():
            cases = [Case(dict(feeds), outputs, {}) for feeds, outputs in runs]
            for figure, value in check(self._sources[name], cases, name).items():
                report[figure] = max(value, report.get(figure, 0.0))
        return report

    def _compare_other_outputs(self) -> list[str]:
        """Compare the outputs that decoding does not use, on the source's own steps. Returns the doubts."""
        doubts: list[str] = []
        others = {
            name: [
                out for out in subject.traits if out not in _COMPARED and not out.startswith(f"{PRESENT}.")
            ]
            for name, subject in self._subjects.items()
        }
        if self._args.limits is not None or not self._source_parts or not any(others.values()):
            return doubts
        for name, runs in self._steps(self._source_parts, self._texts.unpadded().feeds()).items():
            judge = ExactJudge(Tolerance(self._args.atol, self._args.rtol), self._sources[name])
            cases = [Case(dict(feeds), outputs, {}) for feeds, outputs in runs]
            compare_on(self._subjects[name], self._sources[name], cases, judge)
            doubts += judge.doubts
        return doubts

    def _load_source(self) -> Runner:
        reference = self._args.reference
        load = resolve_name(reference.loader)
        if isinstance(reference, StoredReference):
            parts = {
                name: reference.replace(model=files_of(reference.model, name)) for name in self._subjects
            }
            self._sources = {name: load(self._job, part) for name, part in parts.items()}
        else:
            self._sources = dict.fromkeys(self._subjects, source := load(self._job, reference))
            if getattr(source, "generates", False):
                return Uncached(source, self._last)
        self._source_parts = {
            name: Part(subject.interface.inputs, self._sources[name])
            for name, subject in self._subjects.items()
        }
        # A source whose sizes are bounded may not take a whole text at once.
        return Stepwise(self._source_parts, self._last, at_once=self._texts.fit_one_step)

    def _judge(self, source: Runner, has_samples: bool, loss_remedy: str) -> Judge:
        limits, tolerance = self._args.limits, Tolerance(self._args.atol, self._args.rtol)
        if limits is None:
            return ExactJudge(tolerance, source)
        if limits.min_cosine == MIN_COSINE:
            limits = limits.replace(min_cosine=None)
        if unused := [keyword for keyword in limits.keywords() if keyword != "max_kl"]:
            self._job.warn(f"{' and '.join(unused)} changes nothing here: a language model is held to max_kl")
        max_kl = MAX_KL if limits.max_kl is None else limits.max_kl
        return DivergenceJudge(max_kl, tolerance, has_samples=has_samples, remedy=loss_remedy)

    def _cases(self, source: Runner, samples: Samples | None, seen: list[Text]) -> Iterator[Case]:
        for text in self._texts.seeded(with_long=self._args.limits is None):
            yield self._case(source, text, seen, is_real=False)
        if samples is None:
            return
        compared = 0
        real = self._texts.real(samples, self._source_parts or parts_of(self._subjects))
        for count, text in enumerate(real, 1):
            yield self._case(source, text, seen, is_real=True)
            compared += int(text.mask[:, -self._last :].sum())
            if compared >= self._enough or (ENCODER in self._subjects and count == _MOST_ENCODED):
                return

    def _case(self, source: Runner, text: Text, seen: list[Text], *, is_real: bool) -> Case:
        seen.append(text)
        label = f"{text.label}, in steps of {', '.join(map(str, text.steps[:12]))}"
        try:
            expected = source(text.feeds())
        except (DamageError, StageError, CannotRunHere):
            raise
        except Exception as error:  # The source is any code, and refuses in its own way.
            remedy = SAMPLE_REMEDY if is_real else "Narrow `ranges` to what it takes."
            raise StageError(
                f"the source cannot run on {label}:\n  {type(error).__name__}: {error}\n{remedy}"
            ) from error
        is_token = text.mask[:, -self._last :].astype(bool)
        self._has_values |= bool(np.isfinite(expected["logits"]).any(-1)[is_token].any())
        return _Case(text.feeds(), expected, {}, sample=label, is_real=is_real)

    def _located(self, case: Case, whole: ArtifactUnderTest) -> str | None:
        """The place at which a late step diverges. Only a model of one part can be looked into."""
        if len(self._subjects) > 1 or not isinstance(case, _Case):
            return None
        try:
            ((name, runs),) = self._steps(parts_of(self._subjects), case.feeds).items()
        except ModelError:
            return None
        # The last step of several tokens has a past, and enough values to measure a loss on.
        feeds = next((f for f, _ in reversed(runs) if f["input_ids"].shape[1] > 1), runs[-1][0])
        return located(self._sources[name], feeds, whole.path)

    def _steps(self, parts: dict[str, Part], feeds: Values) -> dict[str, list[tuple[Values, Values]]]:
        runs: dict[str, list[tuple[Values, Values]]] = {}
        Stepwise(recording(parts, runs), last=feeds["steps"].sum())(feeds)
        return runs


class _Case(Case):
    """A text, whose label tells its steps."""

    def __str__(self) -> str:
        rows, length = Text.of(self.feeds).ids.shape
        return f"{rows} × {length} tokens ({self.sample})"
