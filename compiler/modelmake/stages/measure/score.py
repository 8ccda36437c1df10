"""What a metric finds for one example."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from modelmake.core.base.errors import StageError
from modelmake.runtime import CannotRunHere, InputError, ModelError
from modelmake.stages.measure.examples import Example


class Score(NamedTuple):
    """An example's errors, and what they are counted over. A figure comes from the sums of the two."""

    place: str
    errors: float
    """1 for a wrong class, the edits of a transcript, or the negative log-likelihood of a text."""
    out_of: int
    """1, the words of the transcript, or the tokens of the text."""
    expected: object = None
    actual: object = None


@contextmanager
def blaming(example: Example) -> Iterator[None]:
    """Name the example in an error that comes of running a model on it."""
    try:
        yield
    except CannotRunHere:
        raise
    except (InputError, ModelError) as error:
        raise StageError(f"{example.place} does not fit the model: {error}") from error
