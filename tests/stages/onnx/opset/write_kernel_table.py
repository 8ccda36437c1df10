"""Rewrites `kernel_table.py` from the installed ONNX Runtime, which must be the CPU package.

Run it with `python -m tests.stages.onnx.opset.write_kernel_table` after a change to that package's version.
"""

from collections import defaultdict
from pathlib import Path

from modelmake.stages.onnx.opset import kernel_table

_OPEN_ENDED = 2**31 - 1


def installed_kernels():
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

    return [k for k in get_all_opkernel_def() if not k.domain and k.provider == "CPUExecutionProvider"]


def versions_of(kernel):
    """A kernel with no last version serves only the schema that it was written for."""
    first, last = kernel.version_range
    return first, first if last == _OPEN_ENDED else last


def _table():
    rows = defaultdict(set)
    for kernel in installed_kernels():
        takes = sorted(kernel.type_constraints.items())
        # Kernels that differ only in the types of their last variable share a row.
        *others, (variable, kinds) = takes or [("", ())]
        rows[kernel.op_name, *versions_of(kernel), " ".join(_spelled(*o) for o in others), variable] |= {
            *kinds
        }
    return "".join(
        " ".join(filter(None, [name, str(first), str(last), others, variable and _spelled(variable, kinds)]))
        + "\n"
        for (name, first, last, others, variable), kinds in sorted(rows.items())
    )


def _spelled(variable, kinds):
    short = (kind[len("tensor(") : -1] if kind.startswith("tensor(") else kind for kind in kinds)
    return f"{variable}={'|'.join(sorted(short))}"


if __name__ == "__main__":
    path = Path(kernel_table.__file__)
    path.write_text(f'{path.read_text().partition("KERNELS = ")[0]}KERNELS = """\\\n{_table()}"""\n')
