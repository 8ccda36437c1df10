"""Converts small models, and compares them in ONNX Runtime with what they were."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import helper

from modelmake.stages.onnx.opset import convert_opset, set_ir_version

LOCAL = ', "local": 1'


def floats(*shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).normal(size=shape)).astype(dtype)


def ints(*values, dtype=np.int64):
    return np.array(values, dtype)


def parse(opset, text, imports=""):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}{imports}]>\n{text}')
    set_ir_version(model, None)
    return model


def run(model, feeds, optimized=False):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=False)
    return session.run(None, feeds)


def converted(model, opset):
    before = model.SerializeToString()
    result = convert_opset(model, opset)
    set_ir_version(result, None)
    assert model.SerializeToString() == before
    assert {entry.version for entry in result.opset_import if entry.domain in ("", "ai.onnx")} == {opset}
    onnx.checker.check_model(result, full_check=True)
    return result


def operators(model):
    return [node.op_type for node in model.graph.node if node.op_type != "Constant"]


def assert_gives(model, feeds, expected):
    for optimized in (False, True):
        for actual, wanted in zip(run(model, feeds, optimized), expected, strict=True):
            if isinstance(wanted, np.ndarray) and wanted.dtype.kind == "f":
                tolerance = {2: 4e-3, 4: 2e-5, 8: 1e-12}[wanted.itemsize]
                np.testing.assert_allclose(actual, wanted, tolerance, tolerance, strict=True)
            else:
                np.testing.assert_array_equal(actual, wanted, strict=True)


def assert_converts(model, feeds, *opsets):
    expected = run(model, feeds)
    for opset in opsets:
        assert_gives(converted(model, opset), feeds, expected)


def single(operator, opset, inputs, *, fixed=True, outputs=1, **attributes):
    """A model of one node, and its feeds. If `fixed`, sizes are static and later inputs are constants."""
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    node = helper.make_node(operator, names, [f"y{index}" for index in range(outputs)], "it", **attributes)
    graph, feeds = onnx.GraphProto(name="single", node=[node]), {}
    for index, (name, value) in enumerate(zip(names, inputs, strict=True)):
        if name and fixed and index:
            graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        elif name:
            value = feeds[name] = np.asarray(value)
            dims = value.shape if fixed or (index and value.ndim == 1) else [None] * value.ndim
            kind = helper.np_dtype_to_tensor_dtype(value.dtype)
            graph.input.append(helper.make_tensor_value_info(name, kind, dims))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    set_ir_version(model, None)
    for value, result in zip(model.graph.output, run(model, feeds), strict=True):
        kind = helper.np_dtype_to_tensor_dtype(result.dtype)
        value.type.CopyFrom(
            helper.make_tensor_type_proto(kind, result.shape if fixed else [None] * result.ndim)
        )
    return model, feeds


def assert_node_converts(operator, opset, targets, *inputs, **attributes):
    """Both with all that can be known beforehand, and with as little as can be."""
    for fixed in (True, False):
        assert_converts(*single(operator, opset, inputs, fixed=fixed, **attributes), *targets)


def function(opset, text):
    return f'\n<domain: "local", opset_import: ["": {opset}{LOCAL}]>\n{text}'
