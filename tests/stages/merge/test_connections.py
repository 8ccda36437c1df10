from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from modelmake.core.base.errors import StageError
from modelmake.stages.onnx.slots import Dimension, Graph
from tests.stages.onnx.small_models import (
    floats,
    import_model,
    merge_graphs,
    merged,
    parse,
    run,
    shapes,
    unary,
)

ADD = parse("g (float[rows,3] input, float[rows,3] other) => (float[rows,3] y) { y = Add(input, other) }")


def test_one_symbolic_name_for_different_sizes_is_kept_apart(job):
    body = "<float[n] t, float[n] u> { t = Neg(x)\n u = Abs(t)\n v = Sqrt(u)\n y = Concat<axis=0>(v, v) }"
    doubling = parse(f"g (float[n] x) => (float[m] y) {body}")
    model = merged(job, doubling, doubling)
    inner = shapes(model.graph.value_info)
    assert (inner["K00-t"], inner["K00-y"]) == (["n"], inner["K01-t"])
    assert inner["K01-t"] != ["n"]
    assert_array_equal(run(model, x=np.float32([16, 81]))["y"], [2, 3] * 4)


def test_inputs_that_are_not_connected_have_dimensions_of_their_own(job):
    model = merged(job, unary("Neg"), unary("Abs"), connect={})
    assert shapes(model.graph.input) == {"K00-input": ["batch", 3], "K01-input": ["batch_2", 3]}
    assert shapes(model.graph.output) == {"K00-output": ["batch", 3], "K01-output": ["batch_2", 3]}


@pytest.mark.parametrize(
    ("first", "size"), [("float[batch,3]", "batch"), ("float[2,3]", 2), ("float[?,3]", "rows")]
)
def test_dimensions_are_unified_across_a_connection(job, first, size):
    model = merged(job, unary("Neg", first), ADD)
    assert shapes([*model.graph.input, *model.graph.output]) == {
        n: [size, 3] for n in ("input", "other", "y")
    }


def test_a_fixed_size_further_on_fixes_the_input(job):
    model = merged(job, unary("Neg", "float[?,c]"), unary("Abs", "float[1,3]"))
    assert shapes(model.graph.input) == {"input": [1, 3]}


def test_a_question_mark_is_not_a_name(job):
    part = unary("Neg", "float[a,b]")
    for value in (*part.graph.input, *part.graph.output):
        for dimension in value.type.tensor_type.shape.dim:
            dimension.dim_param = "?"
    assert shapes(merged(job, part, unary("Abs", "float[2,3]")).graph.input) == {"input": [2, 3]}


def test_formulas_follow_their_symbols(job):
    doubling = parse("g (float[n] x) => (float[m] y) { y = Concat<axis=0>(x, x) }")
    doubling.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "2*n"
    assert shapes(merged(job, doubling, doubling).graph.output) == {"y": ["2*(2*n)"]}
    assert shapes(merged(job, unary("Neg", "float[k]"), doubling).graph.output) == {"y": ["2*k"]}
    assert shapes(merged(job, unary("Neg", "float[4]"), doubling).graph.output) == {"y": [8]}


@pytest.mark.parametrize(
    ("taken", "shown", "fault"),
    [
        ("uint8[batch,3]", "uint8[batch,3]", "dtypes differ"),
        ("float[batch,3,1]", "float32[batch,3,1]", "ranks differ"),
        ("float[n,4]", "float32[n,4]", "sizes differ on axis 1"),
        ("seq(float[n,3])", "sequence of float32[n,3]", "dtypes differ"),
    ],
)
def test_a_mismatch_names_both_ends(job, taken, shown, fault):
    with pytest.raises(StageError, match=fault) as raised:
        merged(job, unary("Neg"), unary("Identity", taken))
    assert str(raised.value).splitlines()[:3] == [
        "cannot connect a.output to b.input",
        "  a.output is float32[batch,3]",
        f"  b.input  is {shown}",
    ]


@pytest.mark.parametrize("middle", ["float[p,q]", "float[?,?]", "float[]"])
def test_a_mismatch_is_seen_through_a_dynamic_part(job, middle):
    with pytest.raises(StageError, match=r"cannot connect b\.output to c\.input"):
        merged(job, unary("Neg"), unary("Abs", middle), unary("Neg", "float[n,4]"))


def test_a_mismatch_is_seen_behind_a_vague_output(job):
    vague = parse("g (float[2,3] x) => (float[h,w] y) { y = Transpose(x) }")
    with pytest.raises(StageError, match="axes 0, 1"):
        merged(job, vague, unary("Neg", "float[2,3]"))


def test_inputs_that_are_shared_must_fit(job):
    with pytest.raises(StageError, match=r"cannot connect a\.input to b\.input"):
        merged(job, unary("Neg"), unary("Neg", "float[n,4]"), connect={"a": "x", "b": "x"})


def test_a_sequence_passes_from_part_to_part(job):
    packing = parse("g (float[n] x) => (seq(float[n]) s) { s = SequenceConstruct(x, x) }")
    joining = parse("g (seq(float[k]) s) => (float[n] y) { y = ConcatFromSequence<axis=0>(s) }")
    model = merged(job, packing, joining)
    assert shapes(model.graph.output) != {"y": ["n"]}
    assert_array_equal(run(model, x=floats(3))["y"], np.tile(floats(3), 2))


def with_facts(job, model, **dimensions):
    graph = Graph.load(job.store, import_model(job, model)["graph"])
    return replace(graph, dimensions=dimensions).save(job.store)


def test_ranges_are_intersected_and_renamed(job):
    parts = [
        with_facts(job, unary("Neg"), batch=Dimension(2, 1, 8)),
        with_facts(job, ADD, rows=Dimension(5, 4, 64)),
        with_facts(job, unary("Abs"), batch=Dimension(7)),
    ]
    graph = Graph.load(job.store, merge_graphs(job, parts, connect={"b.input": "a"})["graph"])
    assert graph.dimensions == {"batch": Dimension(5, 4, 8), "batch_2": Dimension(7)}


def test_a_size_outside_the_next_range_is_refused(job):
    parts = [with_facts(job, unary("Neg", "float[9,3]")), with_facts(job, ADD, rows=Dimension(2, 1, 8))]
    with pytest.raises(StageError, match=r"b\.input  is float32\[rows=1\.\.8,3\]"):
        merge_graphs(job, parts)


@pytest.mark.parametrize(
    ("first", "facts", "shape", "dimensions"),
    [
        ("float[H]", {"H": Dimension(64, 40, 200)}, ["32*h"], {"h": Dimension(3, 2, 6)}),
        ('float["8*k"]', {"k": Dimension(2, None, 16)}, ["32*h"], {"h": Dimension(3, None, 4)}),
        ("float[96]", {}, [96], {}),
    ],
)
def test_an_input_becomes_the_multiple_that_a_later_part_needs(job, first, facts, shape, dimensions):
    parts = [
        with_facts(job, unary("Neg", first), **facts),
        with_facts(job, unary("Abs", 'float["32*h"]'), h=Dimension(3, None, 8)),
    ]
    graph = Graph.load(job.store, merge_graphs(job, parts)["graph"])
    assert list(shapes(graph.model.graph.input).values()) == [shape]
    assert graph.dimensions == dimensions


@pytest.mark.parametrize("size", [100, 320])
def test_a_size_that_is_no_allowed_multiple_is_refused(job, size):
    parts = [
        with_facts(job, unary("Neg", f"float[{size}]")),
        with_facts(job, unary("Abs", 'float["32*h"]'), h=Dimension(3, None, 8)),
    ]
    with pytest.raises(StageError, match=r"b\.input  is float32\[32\*h\]"):
        merge_graphs(job, parts)


@pytest.mark.parametrize(("first", "mask"), [("float[n]", "past+n"), ("float[1]", "past+1")])
def test_a_sum_follows_the_names_in_it(job, first, mask):
    text = 'g (float[seq] x, float[past] p, float["past+seq"] m) => (float[t] y) { y = Neg(m) }'
    parts = [
        with_facts(job, unary("Neg", first), n=Dimension(2)),
        with_facts(job, parse(text), seq=Dimension(2), past=Dimension(3, 0)),
    ]
    graph = Graph.load(job.store, merge_graphs(job, parts, connect={"b.x": "a"})["graph"])
    assert list(shapes(graph.model.graph.input).values())[1:] == [["past"], [mask]]
    assert graph.dimensions["past"] == Dimension(3, 0)
    assert mask not in graph.dimensions
