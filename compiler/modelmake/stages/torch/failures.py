"""Turns the exporter's failures into messages that name the model's own line, and the way out."""

import re
from collections.abc import Iterator, Mapping, Sequence
from traceback import walk_tb
from typing import Any

from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from modelmake.core.base.errors import ModelmakeError, StageError
from modelmake.stages import torch_private
from modelmake.stages.torch.library_remedies import general_remedy, known_remedy
from modelmake.stages.torch.messages import (
    Line,
    at,
    between,
    failing_line,
    model_line,
    model_lines,
    traceback_lines,
)
from modelmake.stages.torch.signature import Signature

_FRAME = re.compile(r'File "(.+?)", line (\d+)(?:, in (\S+))?')
_TO_PYTHON = {"__bool__", "__int__", "__index__", "__float__", "item", "tolist", "is_nonzero"}
_NARROW_FLOAT = re.compile(r"\b(Half|BFloat16|HalfTensor|BFloat16Type|b?float16)\b")


def own_error(error: BaseException) -> ModelmakeError | None:
    """An error of ours that the exporter has wrapped in its own."""
    return next((cause for cause in _causes(error) if isinstance(cause, ModelmakeError)), None)


def explained(
    error: BaseException, callers: Mapping[str, Sequence[Line]], table: str | None = None
) -> StageError:
    """Turn an exporter's error into one that names the model's line and a remedy.

    `callers` has the lines of the model that called each torch function, and `table` names the user's
    translations if there are any.
    """
    causes = list(_causes(error))
    lines = failing_lines(error)
    if guards := [cause for cause in causes if isinstance(cause, GuardOnDataDependentSymNode)]:
        return _data_dependent(lines, _running_function(guards[-1]))
    if any(isinstance(cause, NotImplementedError) and "inequality" in str(cause) for cause in causes):
        return StageError(
            "the model works only at some sizes of a dynamic dimension, as when it halves and doubles it.\n"
            'Declare that dimension as a multiple of the whole stride, as in "float32[batch,3,32*h,32*w]".'
        )
    node = torch_private.node_being_translated(causes)
    if node is None:
        return StageError(
            f"torch.export cannot trace the model: {summary(causes[-1])}{between(lines)}\n"
            f"{remedy(error, 'Write that step with torch operators on tensors.')} "
            "`compile log` has the whole trace."
        )
    operator = next((arg for arg in node.args[:1] if torch_private.is_operator(arg)), node.target)
    called = calling_line(node)
    # The node's own trace has only the frames of `forward` methods, and so misses a plain function.
    function = str(node.meta.get("torch_fn", ("", ""))[1]).partition(".")[2]
    seen = callers.get(function) or callers.get(getattr(operator, "__name__", "")) or ()
    called = next((line for line in seen if called and line[:2] == called[:2]), seen[0] if seen else called)
    called = called or model_line(lines)
    lines = [*called.calls, called] if called else []
    # Whoever calls a layer of torch can choose another. A library's model makes that choice itself.
    is_own_choice = all(line.library in (None, "torch") for line in lines)
    # An operator that writes to its arguments is wrapped in another, which the exporter cannot even look up.
    writes = operator is not node.target
    is_missing = writes or any(map(torch_private.is_missing_translation, causes))
    problem = "has no translation to ONNX." if is_missing else f"cannot be translated: {summary(causes[-1])}"
    key = f"torch.ops.{operator}" if torch_private.operator_schema(operator) else str(operator)
    name = torch_private.operator_name(operator)
    if known := known_remedy(lines):
        return StageError(f"the operator {name} {problem}{between(lines)}\n{known}")
    entry = f"{{{key}: function}}"
    how = (
        f"as {entry} in {table}, where"
        if table
        else f'with custom_translation_table="file.py:TABLE", where TABLE = {entry} and'
    )
    supply = "Supply"
    if writes:
        supply = "ONNX has no out-arguments, so use a form of it that returns its results. Then supply"
    return StageError(
        f"the operator {name} {problem}{_schema(operator)}{at(called) if is_own_choice else between(lines)}\n"
        f"{supply} a translation {how} "
        f"the function is written with onnxscript.{' Or use other operators.' if is_own_choice else ''}"
    )


def failing_lines(error: BaseException) -> list[Line]:
    """The model's lines at which `error` arose, innermost first."""
    causes = list(_causes(error))[::-1]
    # An error in a later pass has only the text of the trace at which its node was made.
    quoted = (_quoted(str(cause).partition("Original traceback:")[2]) for cause in causes)
    return next(filter(None, map(model_lines, [*map(traceback_lines, causes), *quoted])), [])


def remedy(error: BaseException, in_own_code: str) -> str:
    """What to do about a failed trace. That is `in_own_code`, unless the failing line is a library's."""
    lines = failing_lines(error)
    if not lines or not lines[0].library:
        return in_own_code
    return known_remedy(lines, error=str(list(_causes(error))[-1])) or general_remedy(lines[0])


def _data_dependent(lines: Sequence[Line], function: str) -> StageError:
    problem = "the model has data-dependent control flow, which a trace cannot follow."
    if function and function not in _TO_PYTHON and all(line.library in (None, "torch") for line in lines):
        problem = (
            f"{function.strip('_')} makes a data-dependent choice inside torch, which a trace cannot follow."
        )
        otherwise = (
            "Give it sizes that do not depend on a tensor's values, or state their bounds with torch._check."
        )
    elif lines and lines[0].library:
        otherwise = general_remedy(lines[0])
    else:
        otherwise = (
            "Write a branch with torch.cond or torch.where, and a loop with torch.while_loop. "
            "If the condition always holds, say so with torch._check."
        )
    return StageError(f"{problem}{between(lines)}\n{known_remedy(lines, operator=function) or otherwise}")


def _running_function(error: BaseException) -> str:
    """The name of the torch function that the model's innermost line was calling, or nothing."""
    name = ""
    for frame, _ in reversed(list(walk_tb(error.__traceback__))):
        if model_lines([Line(frame.f_code.co_filename, 0)]):
            break
        if frame.f_code.co_name == "__torch_function__":
            name = getattr(frame.f_locals.get("func"), "__name__", name)
    return name


def _quoted(trace: str) -> list[Line]:
    """The lines of a printed traceback, innermost first."""
    return [Line(file, int(number), function) for file, number, function in _FRAME.findall(trace)][::-1]


def calling_line(node: Any) -> Line | None:
    """The line of the model that a traced node comes from."""
    return model_line(_quoted(node.meta.get("stack_trace") or ""))


def refused_examples(error: Exception, signature: Signature, sizes: Mapping[str, int]) -> StageError:
    inputs = ", ".join(map(str, signature.inputs))
    chosen = f" with {', '.join(f'{name}={size}' for name, size in sizes.items())}" if sizes else ""
    hint = ' A dynamic dimension can have an example size: "float32[batch,length=100]".' if sizes else ""
    if _NARROW_FLOAT.search(str(error)) and any(spec.dtype == "float32" for spec in signature.inputs):
        hint = ' If the model was saved in half precision, dtype="float32" widens it.'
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
    outs = f"\n  out-arguments, which it writes to: {', '.join(written)}" if written else ""
    return f"\n  schema: {schema}{outs}"
