"""Copying on several threads gives what copying in turn does."""

import threading

import pytest

from modelmake.stages.copying import copy_each

SIZES = {"large": 1 << 30, "small": 1, "larger": 1 << 31, "empty": 0}


def test_large_tensors_go_to_other_threads_and_the_results_keep_their_order():
    results = copy_each(lambda _: threading.current_thread() is threading.main_thread(), SIZES)
    assert list(results.items()) == [("large", False), ("small", True), ("larger", False), ("empty", True)]


def test_the_first_failure_in_order_is_raised_though_a_later_one_came_sooner():
    later_failed = threading.Event()

    def copy(name):
        if name == "larger":
            later_failed.set()
            raise ValueError(name)
        if name == "small":
            assert later_failed.wait(30)
            raise ValueError(name)

    with pytest.raises(ValueError, match="small"):
        copy_each(copy, SIZES)
