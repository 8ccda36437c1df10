"""The environment of onnx2tf, whose pins conflict with modelmake's. uv makes it, whole or not at all."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from platformdirs import user_cache_path

from modelmake.core.base.errors import ModelmakeError
from modelmake.core.base.extras import needs_extra
from modelmake.core.base.hashing import hash_file
from modelmake.core.base.locks import locked

_PINS = Path(__file__).with_name("onnx2tf.txt")
_PYTHON = "3.12"
_LINES_SHOWN = 8


def home() -> Path:
    """The folder of onnx2tf's environment.

    It is outside the store, where `compile cache gc` would take it and a remote might get it.
    """
    return user_cache_path("modelmake-tools", appauthor=False)


def python() -> Path:
    return home() / f"onnx2tf-{hash_file(_PINS)[:16]}" / "bin" / "python"


def install() -> None:
    """Make the environment, unless another process has done so meanwhile."""
    if find_spec("uv") is None:
        raise ModelmakeError(needs_extra("installing onnx2tf", "uv", "tflite"))
    folder = python().parent.parent
    partial = folder.with_name(f"{folder.name}.partial")
    home().mkdir(parents=True, exist_ok=True)
    with locked(folder.with_name(f"{folder.name}.lock")):
        if python().exists():
            return
        # The first is left by a kill, and the second by the removal of the Python that it links to.
        for leftover in (partial, folder):
            shutil.rmtree(leftover, ignore_errors=True)
        try:
            _fill(partial)
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def _fill(folder: Path) -> None:
    uv, inner = [sys.executable, "-m", "uv", "--quiet"], str(folder / "bin" / "python")
    _run(
        [*uv, "venv", "--no-project", "--relocatable", "--python", _interpreter(), str(folder)],
        f"Install Python {_PYTHON} and put it on PATH, or let uv download it.",
    )
    _run(
        [*uv, "pip", "install", "--python", inner, "--no-deps", "--requirement", str(_PINS)],
        "Check the network. For a package mirror, set UV_DEFAULT_INDEX, and SSL_CERT_FILE if it needs that.",
    )
    _run([inner, "-I", "-c", "import onnx2tf.onnx2tf"], "Install the system library that it names.")


def _interpreter() -> str:
    """uv looks on PATH and then downloads one, but does not see pyenv's versions unless they are active."""
    root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    return str(max(root.glob(f"versions/{_PYTHON}.*/bin/python"), default=_PYTHON))


def _run(command: list[str], remedy: str) -> None:
    ended = subprocess.run(command, cwd=home(), capture_output=True, text=True, errors="replace")
    if ended.returncode:
        said = "\n".join(f"  {line}" for line in ended.stderr.strip().splitlines()[-_LINES_SHOWN:])
        raise ModelmakeError(
            f"cannot install onnx2tf:\n{said}\n{remedy} Then run `compile setup onnx2tf` again."
        )
