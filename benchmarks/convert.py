"""How many of onnx's node test cases come out right in another opset, beside onnx.version_converter.

python -m benchmarks.convert [--opsets 17 13] [--match TEXT] [--verbose]
"""

import argparse
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx
import onnx.version_converter
import onnxruntime
from onnx.backend.test.case.test_case import TestCase

from modelmake.core.base.errors import StageError
from modelmake.stages.onnx.opset import convert_opset, set_ir_version

Convert = Callable[[onnx.ModelProto, int], onnx.ModelProto]


class Outcome(NamedTuple):
    kind: Literal["right", "refused", "wrong"]
    detail: str = ""


def ours(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    converted = convert_opset(model, opset)
    set_ir_version(converted, None)
    return converted


def stock(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    try:
        return onnx.version_converter.convert_version(model, opset)
    except Exception as error:
        raise StageError(str(error)) from error


def node_cases(match: str = "") -> Iterator[TestCase]:
    """The cases that ONNX Runtime passes as they are."""
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases(None)
    return (case for case in cases if match in case.name and _fault(case.model, case) is None)


def outcome(case: TestCase, convert: Convert, opset: int) -> Outcome:
    """A result is wrong unless it has the opset, passes the checker, loads, and gives the case's outputs."""
    try:
        model = convert(case.model, opset)
    except StageError as error:
        return Outcome("refused", str(error))
    if any(entry.version != opset for entry in model.opset_import if entry.domain in ("", "ai.onnx")):
        return Outcome("wrong", "it has another opset")
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return Outcome("wrong", str(error))
    fault = _fault(model, case)
    return Outcome("right") if fault is None else Outcome("wrong", fault)


def _fault(model: onnx.ModelProto, case: TestCase) -> str | None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=False)
        for inputs, expected in case.data_sets:
            feeds = {
                value.name: _plain(given) for value, given in zip(model.graph.input, inputs, strict=True)
            }
            _compare(session.run(None, feeds), _plain(list(expected)), case)
    except Exception as error:
        return str(error)
    return None


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if value is None else np.asarray(value)


def _compare(actual: Any, expected: Any, case: TestCase) -> None:
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            _compare(*pair, case)
    elif expected is None or expected.dtype.kind in "OUS":
        np.testing.assert_array_equal(actual, expected)
    elif expected.dtype.kind in "iub":
        np.testing.assert_array_equal(actual, expected, strict=True)
    else:
        np.testing.assert_allclose(actual, expected, case.rtol, case.atol, strict=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--opsets", type=int, nargs="+", default=[17, 13])
    parser.add_argument("--match", default="", help="only the cases with this in their name")
    parser.add_argument("--verbose", action="store_true", help="list each case that is not right")
    arguments = parser.parse_args()
    cases = list(node_cases(arguments.match))
    print(f"{len(cases)} cases\n{'opset':<7}{'converter':<24}{'right':>14}{'refused':>9}{'wrong':>7}")
    for opset in arguments.opsets:
        for name, convert in (("modelmake", ours), ("onnx.version_converter", stock)):
            outcomes = {case.name: outcome(case, convert, opset) for case in cases}
            counts = Counter(result.kind for result in outcomes.values())
            right = f"{counts['right']} ({counts['right'] / len(cases):.1%})"
            print(f"{opset:<7}{name:<24}{right:>14}{counts['refused']:>9}{counts['wrong']:>7}", flush=True)
            if arguments.verbose and convert is ours:
                for case_name, result in outcomes.items():
                    if result.kind != "right":
                        print(f"  {result.kind} {case_name}: {' '.join(result.detail.split())[:200]}")


if __name__ == "__main__":
    main()
