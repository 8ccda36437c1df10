"""Merges random small graphs in random ways, and compares with running the parts in turn."""

import os
import random

import numpy as np
import pytest

from tests.stages.onnx.small_models import floats, merged, parse, run

# Few names, so that parts clash with each other and with the prefixes.
NAMES = ["input", "output", "x", "y", "t", "w", "K00-x", "K01-input", "K00-output", "a.b", "x_2", "K01-t"]
SYMBOLS = ["batch", "n", "dim_2", "batch_2"]
OPSETS = [(11, 6), (13, 7), (17, 8), (18, 9), (21, 10)]
SEEDS = range(int(os.environ.get("MERGE_SEEDS", "150")))


def random_part(rng):
    """Its values have the shape [rows,3]. A few have twice the rows of the inputs, and are only outputs."""
    opset, ir_version = rng.choice(OPSETS)
    rows, doubled = rng.sample(SYMBOLS, 2)
    free = [f'"{name}"' for name in rng.sample(NAMES, len(NAMES))]
    inputs = [free.pop() for _ in range(rng.randint(1, 2))]
    values, nodes, weights, function = list(inputs), [], {}, ""
    for step in range(rng.randint(0, 4)):
        weight, result, p, q = free.pop(), free.pop(), rng.choice(values), rng.choice(values)
        weights[weight.strip('"')] = floats(3, seed=rng.randrange(1000))
        bodies = f"then_branch = a () => (float[{rows},3] r) {{ r = Mul({p}, {weight}) }}, "
        bodies += f"else_branch = b () => (float[{rows},3] r) <float[3] own = {{{step}, 1, 2}}>"
        bodies += f"{{ r = Add({q}, own) }}"
        loop = f"b (int64 i, bool go, float[{rows},3] s) => (bool on, float[{rows},3] r) "
        loop += f"{{ on = Identity(go)\n r = Sum(s, {weight}, {q}) }}"
        choices = [
            f"{result} = Sub({p}, {q})",
            f"{result} = Mul({p}, {weight})",
            f"{result} = Softmax<axis=0>({p})",
            f"c{step} = Constant<value = bool {{{rng.randint(0, 1)}}}>()\n {result} = If(c{step}) <{bodies}>",
            f'c{step} = Constant<value = int64 {{2}}>()\n {result} = Loop(c{step}, "", {p}) <body = {loop}>',
        ]
        nodes.append(rng.choice(choices + [f"{result} = local.Relu({p})"] * 2 * (ir_version >= 8)))
        values.append(result)
    if any("local." in node for node in nodes):
        body = rng.choice(["Neg(x)", "Tanh(x)", "Softmax(x)"])
        function = f'<domain: "local", opset_import: ["": {opset}]> Relu (x) => (y) {{ y = {body} }}'
    returned = {values[-1], rng.choice(values)}
    outputs = [f"float[{rows},3] {name}" for name in values if name in returned]
    if rng.random() < 0.3:
        nodes.append(f"twice = Concat<axis=0>({values[-1]}, {values[0]})")
        outputs.append(f"float[{doubled},3] twice")
    given, inner = (
        ", ".join(f"float[{rows},3] {name}" for name in group)
        for group in (inputs, [v for v in values if v not in returned and v not in inputs])
    )
    text = f"g ({given}) => ({', '.join(outputs)}) <{inner}> {{ {chr(10).join(nodes)} }} {function}"
    return parse(text, opset, ir_version, {"local": 1} if function else {}, **weights)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_composite_equals_its_parts_run_in_turn(job, seed):
    rng = random.Random(seed)
    parts = [random_part(rng)]
    for _ in range(rng.randint(1, 4)):
        parts.append(rng.choice(parts) if rng.random() < 0.2 else random_part(rng))
    if rng.random() < 0.3:
        parts[0] = merged(job, parts[0], random_part(rng), connect={}, prefix_io=rng.random() < 0.5)
    keys = "abcdefgh"[: len(parts)]

    values, connect, free = {}, {}, {}
    for key, part in rng.sample(list(zip(keys, parts, strict=True)), len(parts)):
        feeds, earlier = {}, dict(values)
        for value in part.graph.input:
            rows = len(next(iter(feeds.values()))) if feeds else None
            sources = [port for port, array in earlier.items() if rows in (None, len(array))]
            port = f"{key}.{value.name}"
            if sources and rng.random() < 0.75:
                connect[port] = rng.choice(sources)
                values[port] = values[connect[port]]
            else:
                values[port] = free[port] = floats(rows or rng.randint(1, 4), 3, seed=rng.randrange(1000))
            feeds[value.name] = values[port]
        values |= {f"{key}.{name}": array for name, array in run(part, **feeds).items()}

    def ports(side):
        return [
            f"{key}.{v.name}"
            for key, part in zip(keys, parts, strict=True)
            for v in getattr(part.graph, side)
        ]

    exposed = [port for port in ports("output") if port not in connect.values()]
    chosen = None
    if rng.random() < 0.3:
        exposed = rng.choices(list(values), k=3)
        chosen = {f"chosen{index}": port for index, port in enumerate(exposed)}
    model = merged(job, *parts, connect=connect, outputs=chosen, prefix_io=rng.random() < 0.3)
    given = [free[port] for port in ports("input") if port in free]
    results = run(model, **dict(zip((value.name for value in model.graph.input), given, strict=True)))
    for port, result in zip(exposed, results.values(), strict=True):
        np.testing.assert_allclose(result, values[port], rtol=1e-5, atol=1e-6, err_msg=port, strict=True)
