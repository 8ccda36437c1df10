"""Runs a decoder on its samples step by step, with its cache, for a stage that measures activations."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import onnx

from modelmake.core.base.errors import StageError
from modelmake.runtime.decoding import DECODER, ENCODER, Part, is_decoder
from modelmake.runtime.errors import CannotRunHere, ModelError
from modelmake.runtime.tensors import Array, Values
from modelmake.stages.onnx.generative import PAST_ENCODER_LENGTH, PAST_LENGTH
from modelmake.stages.onnx.parts import part_names
from modelmake.stages.verify.feeds import Samples
from modelmake.stages.verify.generation.stepwise import Stepwise
from modelmake.stages.verify.generation.texts import Texts, lack_cache
from modelmake.stages.verify.interface import Interface, Runner

Run = tuple[str, Values, Values]
"""A sample's label, the inputs of one run, and its outputs."""


def is_looped(model: onnx.ModelProto, interface: Interface, samples: Samples) -> bool:
    """Whether the samples are only what a decoder starts from."""
    outputs = [value.name for value in model.graph.output]
    is_alone = is_decoder(interface.inputs, outputs) and lack_cache(samples, interface.inputs)
    return is_alone or len(part_names(model)) > 1


def looped_runs(model: onnx.ModelProto, interface: Interface, samples: Samples, run: Runner) -> Iterator[Run]:
    """Each step of each sample. `run` runs `model`, which may be both parts side by side."""
    interfaces = {"model": interface}
    if len(part_names(model)) > 1:
        interfaces = {name: _of_part(interface, name) for name in (ENCODER, DECODER)}
    steps: list[tuple[Values, Values]] = []
    parts = _SideBySide(interfaces, run, steps).parts()
    try:
        for text in Texts(model, interfaces).real(samples, parts):
            steps.clear()
            Stepwise(parts, last=1)(text.feeds())
            yield from ((text.label, feeds, outputs) for feeds, outputs in steps)
    except CannotRunHere:
        raise
    except ModelError as error:
        raise StageError(f"the model cannot run on its samples:\n  {error}\nCorrect them.") from error


def _of_part(interface: Interface, part: str) -> Interface:
    prefix = f"{part}/"
    inputs = [
        replace(s, name=s.name.removeprefix(prefix)) for s in interface.inputs if s.name.startswith(prefix)
    ]
    return Interface(inputs, interface.dimensions)


class _SideBySide:
    """The parts of one graph, of which a run takes the inputs of all. The decoder's runs go into `steps`."""

    def __init__(
        self, interfaces: dict[str, Interface], run: Runner, steps: list[tuple[Values, Values]]
    ) -> None:
        self._interfaces, self._run, self._steps = interfaces, run, steps
        self._feeds: dict[str, Array] = {}

    def parts(self) -> dict[str, Part]:
        return {
            name: Part(one.inputs, partial(self._run_part, name)) for name, one in self._interfaces.items()
        }

    def _run_part(self, part: str, feeds: Values) -> Values:
        prefix = f"{part}/" if len(self._interfaces) > 1 else ""
        self._feeds |= {prefix + name: array for name, array in feeds.items()}
        if part == ENCODER:
            self._feeds |= {f"{DECODER}/{name}": array for name, array in self._idle_decoder(feeds).items()}
        outputs = self._run(self._feeds)
        if part != ENCODER:
            self._steps.append((dict(self._feeds), outputs))
        return {name.removeprefix(prefix): v for name, v in outputs.items() if name.startswith(prefix)}

    def _idle_decoder(self, encoder_feeds: Values) -> Values:
        """Inputs for a first step of one token, for the decoder to do while the encoder runs."""
        # ONNX Runtime takes one name for one size throughout a graph.
        sizes: dict[object, int] = dict.fromkeys((PAST_LENGTH, PAST_ENCODER_LENGTH), 0)
        for spec in self._interfaces[ENCODER].inputs:
            sizes.update(zip(spec.shape or (), encoder_feeds[spec.name].shape, strict=True))
        return {
            spec.name: np.ones(
                [n if isinstance(n, int) else sizes.get(n, 1) for n in spec.shape or ()], spec.dtype
            )
            for spec in self._interfaces[DECODER].inputs
        }
