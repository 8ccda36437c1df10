"""A fork server's import of transformers leaves out two libraries, and changes nothing else."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow
LEAN = "import modelmake.stages.torch.pretrained.lean_import"


def printed(*lines):
    return subprocess.check_output([sys.executable, "-c", "\n".join(["import sys", *lines])], text=True)


def test_each_library_is_imported_only_when_its_function_is_called():
    assert printed(
        LEAN,
        "print([name for name in sys.modules if name.startswith(('scipy', 'torchao'))])",
        "from transformers.loss.loss_for_object_detection import linear_sum_assignment",
        "print(linear_sum_assignment([[4, 1], [2, 5]])[1], sys.modules['scipy.optimize'].minimize.__name__)",
        "from transformers.quantizers.quantizer_torchao import flatten_tensor_state_dict",
        "print(flatten_tensor_state_dict({})[0], 'torchao' in sys.modules)",
    ).splitlines() == ["[]", "[1 0] minimize", "{} True"]


def test_a_library_that_was_imported_before_stays():
    same = "print(sys.modules['scipy.optimize'] is scipy.optimize)"
    assert printed("import scipy.optimize", LEAN, same) == "True\n"


def test_the_models_are_listed_as_ever_and_their_files_are_read_once():
    spy = [
        "opened = []",
        "is_model = lambda path: str(path).endswith('/modeling_zamba.py')",
        "sys.addaudithook(lambda event, args: event == 'open' and is_model(args[0]) and opened.append(1))",
    ]
    show = "import transformers.models as m; print(len(opened), sorted(dir(m)))"
    (once, lean), (_, plain) = (
        printed(*spy, first, show).split(" ", 1) for first in (LEAN, "import transformers.modeling_utils")
    )
    assert (once, lean) == ("1", plain)
