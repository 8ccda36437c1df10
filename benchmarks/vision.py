"""Runs `benchmarks.exporters` in an environment of its own, since torchvision needs another torch.

python -m benchmarks.vision [--match REGEX] [--tools TOOL...] [--folder FOLDER] [--verbose]
"""

import subprocess
import sys

from benchmarks.harness import REPOSITORY, environment
from benchmarks.tools import programs_of

if __name__ == "__main__":
    python = programs_of("vision", REPOSITORY / ".tools/peers") / "python"
    command = [python, "-m", "benchmarks.exporters", *sys.argv[1:]]
    sys.exit(subprocess.run(command, env=environment()).returncode)
