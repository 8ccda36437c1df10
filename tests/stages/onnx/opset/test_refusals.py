"""What is not converted, and how that is told."""

import onnx
import pytest

from modelmake.core.base.errors import StageError
from modelmake.stage_args.onnx import OPSETS
from modelmake.stages.onnx.opset import convert_opset, schemas
from modelmake.stages.onnx.opset.registry import LOWERING, RAISING
from tests.stages.onnx.opset.comparing import (
    LOCAL,
    converted,
    floats,
    function,
    parse,
    run,
    single,
)

REGIONS = "(float[1, 1, 4, 4] x, float[1, 4] r, int64[1] i) => (float[] y) { y = RoiAlign(x, r, i) }"


def refusal(model, opset):
    with pytest.raises(StageError) as error:
        convert_opset(model, opset)
    return str(error.value)


def test_every_blocking_node_is_listed_with_the_lowest_opset_that_works():
    model = parse(
        21,
        """g (string[2] a, bool c) => (string[2] joined, bool[2] same, string[2] again, float[2] fine) {
            [join] joined = StringConcat(a, a)
            same = If(c) <
                then_branch = yes () => (bool[2] r) { [compare] r = Equal(a, a) },
                else_branch = no () => (bool[2] s) { s = Constant<value = bool[2] {0, 0}>() }>
            again = local.Twice(a)
            f = Cast<to = 1>(same)
            [harmless] fine = Gelu(f)
        }"""
        + function(21, "Twice (v) => (w) { w = StringConcat(v, v) }"),
        LOCAL,
    )
    assert refusal(model, 17).splitlines() == [
        "cannot convert from opset 21 to 17. 3 nodes stand in the way:",
        "  StringConcat: it came with opset 20, and has no equivalent before",
        '    node "join"',
        '    the node that gives "w", in the function "Twice"',
        "  Equal: Equal does not take tensor(string) in opset 17",
        '    node "compare", in then_branch of the node that gives "same"',
        "The lowest opset that would work is 20.",
    ]
    converted(model, 20)


@pytest.mark.parametrize(
    ("opset", "target", "text", "reason"),
    [
        (19, 18, "(float[2] x) => (float8e4m3fn[2] y) { y = Cast<to = 17>(x) }", "tensor(float8e4m3fn)"),
        (
            14,
            13,
            "(float[1, 2, 3] x, float[1, 4, 3] w, float[1, 4, 4] r) => (float[1, 2, 1, 4] y)"
            "{ y = RNN<hidden_size = 4, layout = 1>(x, w, r) }",
            "layout=1",
        ),
        (
            16,
            13,
            REGIONS,
            "centres",
        ),
        (
            16,
            22,
            REGIONS,
            "highest opset that would work is 21",
        ),
        (25, 13, "(float[2] x, int2[2] t) => (int2[2] y) { y = CastLike(x, t) }", "tensor(int2)"),
        (13, 11, '(float[2] x, bool t) => (float[2] y) { y = Dropout(x, "", t) }', "training mode"),
        (10, 13, "(float[2] x) => (float[2] y, bool[2] m) { y, m = Dropout(x) }", "mask"),
        (13, 11, "(float[] x) => (float[] y) { y = Hardmax<axis = 1>(x) }", "rank"),
        (18, 17, "(float[2] x) => (float[2] y) { y = Softmox(x) }", "no such operator"),
        (
            6,
            13,
            "(float[2, 3] x, float[2] b) => (float[2, 3] y) { y = Add<broadcast = 1, axis = 0>(x, b) }",
            "no adapter",
        ),
    ],
)
def test_what_cannot_be_expressed_is_refused(opset, target, text, reason):
    assert reason in refusal(parse(opset, f"g {text}"), target)


@pytest.mark.parametrize("opset", [10, 29])
def test_a_target_out_of_range_is_refused(opset):
    assert "from 11 to 28" in refusal(single("Relu", 18, [floats(2)])[0], opset)


def test_the_newest_target_is_the_newest_that_onnx_runtime_loads():
    text, feeds = "g (float[2] x) => (float[2] y) { y = Relu(x) }", {"x": floats(2)}
    run(parse(OPSETS[-1], text), feeds)
    with pytest.raises(Exception, match=r"(?i)opset"):
        run(parse(OPSETS[-1] + 1, text), feeds)


def test_each_adapter_is_for_a_real_change():
    for operator, opset in (*LOWERING, *RAISING):
        assert onnx.defs.get_schema(operator, opset).since_version == opset


def test_raising_has_an_adapter_wherever_an_attribute_went_or_changed_its_default():
    unadapted = set()
    for new in onnx.defs.get_all_schemas_with_history():
        old = (
            not new.domain
            and new.since_version in schemas.REVIEWED
            and schemas.schema_at(new.name, new.since_version - 1)
        )
        if old and (new.name, new.since_version) not in RAISING:
            before, after = (schemas.defaults(s.name, s.since_version) for s in (old, new))
            unadapted |= {(new.name, name) for name in before if before[name] != after.get(name, "gone")}
    # Only its default can be carried over, and any other value is refused.
    assert unadapted == {("BatchNormalization", "spatial")}
