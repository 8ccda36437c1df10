"""How each tool is installed, and how it builds the ResNet-50 pipeline."""

import subprocess
import sys
import venv
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.harness import PROGRAMS, Ran, run

PINS = Path(__file__).parent / "peers"


@dataclass(frozen=True)
class Tool:
    title: str
    command: str
    converted: str | None = "out/converted.onnx"
    int8: str = "out/int8.onnx"
    variables: dict[str, str] = field(default_factory=dict)
    """`{cache}` stands for a folder that the tool's checkouts share."""
    committed: tuple[str, ...] = ()
    """Files that the tool writes and its users commit, so that a clone has them."""
    remembers: bool = True
    """Whether it keeps more than its last outputs. If not, a fresh clone is a cold build."""

    def build(self, programs: Path, folder: Path) -> Ran:
        program, *arguments = self.command.split()
        variables = {
            name: value.format(cache=folder.parent / "cache") for name, value in self.variables.items()
        }
        return run(folder, programs / program, *arguments, **variables)


TOOLS = {
    "modelmake": Tool(
        "modelmake",
        "compile build converted int8",
        "build/converted/model.onnx",
        "build/int8/model.onnx",
        {"MODELMAKE_CACHE_DIR": "{cache}"},
    ),
    "script": Tool("script", "python script.py", remembers=False),
    "doit": Tool("doit", "doit", remembers=False),
    "dvc": Tool(
        "DVC", "dvc repro", variables={"DVC_SITE_CACHE_DIR": "{cache}/site"}, committed=("dvc.lock",)
    ),
    "snakemake": Tool(
        "Snakemake",
        "snakemake --cores 2 --cache",
        variables={"SNAKEMAKE_OUTPUT_CACHE": "{cache}", "XDG_CACHE_HOME": "{cache}/user"},
    ),
    "olive": Tool(
        "Olive",
        "olive run --config olive.json",
        converted=None,
        int8="out/model.onnx",
        # Olive hashes all of `script_dir`, so bytecode written there would make its second run a miss.
        variables={"XDG_CACHE_HOME": "{cache}/user", "PYTHONDONTWRITEBYTECODE": "1"},
    ),
}


def programs_of(tool: str, kept: Path) -> Path:
    """The folder of the tool's command. A peer's virtual environment is made anew when its pins change."""
    pins = PINS / f"{tool}.txt"
    if not pins.exists():
        return PROGRAMS
    home = kept / tool
    stamp = home / "pins.txt"
    if not stamp.exists() or stamp.read_text() != pins.read_text():
        print(f"installing {tool} in {home}", file=sys.stderr)
        venv.create(home, clear=True, symlinks=True, with_pip=True)
        subprocess.run([home / "bin/python", "-m", "pip", "install", "--quiet", "-r", pins], check=True)
        stamp.write_text(pins.read_text())
    return home / "bin"
