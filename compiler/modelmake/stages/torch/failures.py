"""Turns the exporter's failures into messages that name the model's own line, and the way out."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from modelmake.core.base.errors import ModelmakeError, StageError
from modelmake.stages import torch_private
from modelmake.stages.torch.messages import Line, at, failing_line, model_line
from modelmake.stages.torch.signature import Signature

_FRAME = re.compile(r'File "(.+?)", line (\d+)')


def own_error(error: BaseException) -> ModelmakeError | None:
    """An error of ours that the exporter has wrapped in its own."""
    return next((cause for cause in _causes(error) if isinstance(cause, ModelmakeError)), None)


def explained(error: BaseException, callers: Mapping[str, Sequence[Line]]) -> StageError:
    """Turn an exporter's error into one that names the model's line and a remedy.

    `callers` has the lines of the model that called each torch function.
    """
    causes = list(_causes(error))
    line = next(filter(None, map(failing_line, reversed(causes))), None)
    if any(isinstance(cause, GuardOnDataDependentSymNode) for cause in causes):
        return StageError(
            f"the model has data-dependent control flow, which a trace cannot follow.{at(line)}\n"
            "Write a branch with torch.cond or torch.where, and a loop with torch.while_loop. "
            "If the condition always holds, say so with torch._check."
        )
    if any(isinstance(cause, NotImplementedError) and "inequality" in str(cause) for cause in causes):
        return StageError(
            "the model works only at some sizes of a dynamic dimension, as when it halves and doubles it.\n"
            'Declare that dimension as a multiple of the whole stride, as in "float32[batch,3,32*h,32*w]".'
        )
    node = torch_private.node_being_translated(causes)
    if node is None:
        return StageError(
            f"torch.export cannot trace the model: {summary(causes[-1])}{at(line)}\n"
            "Write that step with torch operators on tensors. `compile log` has the whole trace."
        )
    operator = next((arg for arg in node.args[:1] if torch_private.is_operator(arg)), node.target)
    called = calling_line(node)
    # The node's own trace has only the frames of `forward` methods, and so misses a plain function.
    function = str(node.meta.get("torch_fn", ("", ""))[1]).partition(".")[2]
    lines = callers.get(function) or callers.get(getattr(operator, "__name__", ""))
    called = lines[0] if lines and called not in lines else called
    # An operator that writes to its arguments is wrapped in another, which the exporter cannot even look up.
    writes = operator is not node.target
    is_missing = writes or any(map(torch_private.is_missing_translation, causes))
    problem = "has no translation to ONNX." if is_missing else f"cannot be translated: {summary(causes[-1])}"
    key = f"torch.ops.{operator}" if torch_private.operator_schema(operator) else str(operator)
    name = torch_private.operator_name(operator)
    return StageError(
        f"the operator {name} {problem}{_schema(operator)}{at(called or line)}\n"
        + (
            "ONNX has no out-arguments, so use a form of it that returns its results. Then supply"
            if writes
            else "Supply"
        )
        + f' a translation with custom_translation_table="file.py:TABLE", where TABLE = {{{key}: function}} '
        "and the function is written with onnxscript. Or use other operators."
    )


def calling_line(node: Any) -> Line | None:
    """The line of the model that a traced node comes from."""
    frames = [Line(file, int(number)) for file, number in _FRAME.findall(node.meta.get("stack_trace") or "")]
    return model_line(reversed(frames))


def refused_examples(error: Exception, signature: Signature, sizes: Mapping[str, int]) -> StageError:
    inputs = ", ".join(map(str, signature.inputs))
    chosen = f" with {', '.join(f'{name}={size}' for name, size in sizes.items())}" if sizes else ""
    hint = ' A dynamic dimension can have an example size: "float32[batch,length=100]".' if sizes else ""
    return StageError(
        f"the model itself fails on {inputs}{chosen}: {summary(error)}{at(failing_line(error))}\n"
        f"Check the inputs' dtypes and shapes.{hint}"
    )


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0][:400]}".removesuffix(": ")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _schema(operator: Any) -> str:
    schema = torch_private.operator_schema(operator)
    if schema is None:
        return ""
    written = [arg.name for arg in schema.arguments if arg.alias_info and arg.alias_info.is_write]
    return f"\n  schema: {schema}" + (
        f"\n  out-arguments, which it writes to: {', '.join(written)}" if written else ""
    )
