import os
import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from modelmake.runtime.errors import CannotRunHere
from modelmake.runtime.tensors import TensorSpec
from modelmake.stages.onnx.slots import Dimension
from modelmake.stages.verify.check import check
from modelmake.stages.verify.compare import Tolerance
from modelmake.stages.verify.exact import ExactJudge
from modelmake.stages.verify.interface import Interface
from modelmake.stages.verify.judge import Mismatch
from modelmake.stages.verify.subject import Subject
from modelmake.stages.verify.threads import LARGE, side_threads

INTERFACE = Interface([TensorSpec("x", "float32", ("batch", 4))])


def doubled(feeds):
    return {"y": 2 * feeds["x"]}


def checked(artifact, source, *, may_overlap=True):
    subject = Subject(artifact, INTERFACE, may_overlap=may_overlap)
    return check(subject, source, None, ExactJudge(Tolerance(None, None), source, None))


def test_the_artifact_runs_while_the_source_does():
    both, calls = threading.Barrier(2, timeout=10), {"artifact": 0, "source": 0}

    def meeting(side, call):
        def run(feeds):
            calls[side] += 1
            if calls[side] == call:
                both.wait()
            return doubled(feeds)

        return run

    report = checked(meeting("artifact", 1), meeting("source", 2))
    assert report == checked(doubled, doubled, may_overlap=False)
    assert not both.broken


def test_the_artifact_never_gets_what_the_source_refuses():
    given = []

    def source(feeds):
        if len(feeds["x"]) == 1:
            raise ValueError("one row is too few")
        return doubled(feeds)

    checked(lambda feeds: given.append(len(feeds["x"])) or doubled(feeds), source)
    assert len(set(given)) > 1
    assert 1 not in given


def test_a_mismatch_is_not_hidden_by_a_source_that_cannot_run_the_next_case():
    first = []

    def source(feeds):
        first.append(feeds["x"])
        if not np.array_equal(feeds["x"], first[0]):
            raise CannotRunHere("no kernel")
        return doubled(feeds)

    with pytest.raises(Mismatch):
        checked(lambda feeds: {"y": -feeds["x"]}, source)
    with pytest.raises(CannotRunHere):
        checked(doubled, source)


def test_an_empty_input_runs_with_nothing_beside_it(tmp_path):
    def side(feeds):
        (marker := tmp_path / f"{os.getpid()}-{threading.get_ident()}").touch()
        time.sleep(0.02)
        if not feeds["x"].size:
            empty.append(len(list(tmp_path.glob(f"{os.getpid()}-*"))))
        marker.unlink()
        return doubled(feeds)

    empty, interface = [], replace(INTERFACE, dimensions={"batch": Dimension(2, 0, 9)})
    check(
        Subject(side, interface, may_overlap=True), side, None, ExactJudge(Tolerance(None, None), side, None)
    )
    assert empty == [1, 1]


def test_a_source_may_reuse_the_list_that_it_returns():
    kept = []

    def source(feeds):
        kept[:] = [2 * feeds["x"]]
        return {"y": kept}

    assert checked(lambda feeds: {"y": [2 * feeds["x"]]}, source)["status"] == "passed"


@pytest.mark.parametrize(("given", "small", "large"), [("1", 1, 1), ("2", 1, 2), ("7", 4, 7), ("", 0, 0)])
def test_each_side_of_a_small_model_has_half_of_the_threads(monkeypatch, given, small, large):
    monkeypatch.setenv("OMP_NUM_THREADS", given)
    assert (side_threads(LARGE - 1), side_threads(LARGE)) == (small, large)
