"""Runs the real command on a terminal."""

import os
import pty
import re
import subprocess
from contextlib import suppress

from tests.projects import PROGRAMS


def on_terminal(project, *arguments, **variables):
    """All that it wrote there. The variables go in its environment."""
    ours, theirs = pty.openpty()
    environment = project.environment(**{"COLUMNS": "140", "TERM": "xterm", "NO_COLOR": "", **variables})
    process = subprocess.Popen(
        [PROGRAMS / "compile", *arguments], cwd=project.root, env=environment, stdout=theirs
    )
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as screen, suppress(OSError):
        while chunk := screen.read(4096):
            shown += chunk
    assert process.wait() == 0
    return shown.decode()


def plain(shown):
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", shown)
