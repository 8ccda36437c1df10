"""`@frozen` classes behave as frozen dataclasses do."""

import pickle
from dataclasses import FrozenInstanceError, field, replace

import pytest

from modelmake.core.base.frozen import frozen


@frozen
class Point:
    x: int
    y: int = 2
    tags: tuple = field(default_factory=tuple)
    secret: str = field(default="", repr=False, compare=False)


def test_a_field_can_be_neither_set_nor_deleted():
    point = Point(1)
    for change in (
        lambda: setattr(point, "x", 5),
        lambda: setattr(point, "z", 5),
        lambda: delattr(point, "x"),
    ):
        with pytest.raises(FrozenInstanceError):
            change()
    assert (point.x, point.y, point.tags) == (1, 2, ())


def test_instances_are_values():
    point = Point(1, tags=("a",), secret="s")
    assert point == Point(1, 2, ("a",)) == pickle.loads(pickle.dumps(point)) != replace(point, y=3)
    assert len({point, replace(point, secret="t")}) == 1
    assert repr(point) == "Point(x=1, y=2, tags=('a',))"


@pytest.mark.parametrize(("values", "named"), [((), {}), ((1,), {"z": 1}), ((1, 2, (), "", 5), {})])
def test_wrong_arguments_are_refused(values, named):
    with pytest.raises(TypeError):
        Point(*values, **named)
