"""Builds `sources/` with an earlier release, and keeps what that stores in `ca1669b/`.

git worktree add ../release ca1669b
python tests/stored_formats/regenerate.py ../release
"""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SOURCES = Path(__file__).parent / "sources"
STORED = Path(__file__).parent / "ca1669b"
PORT = 8617
KEY = "the key of the signed remote"


@contextmanager
def serving(folder, port=0):
    """Serve a folder on loopback, and yield the port."""
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", port), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def regenerate(checkout, scratch):
    project = shutil.copytree(SOURCES, scratch / "project")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MODELMAKE_")}
    environment |= {"PYTHONPATH": str(checkout / "compiler"), "MODELMAKE_CACHE_DIR": str(scratch / "store")}
    with serving(SOURCES / "served", PORT):
        for remote, key in (("remote", ""), ("signed-remote", KEY)):
            variables = {"MODELMAKE_REMOTE": str(scratch / remote), "MODELMAKE_REMOTE_KEY": key}
            command = [sys.executable, "-m", "modelmake", "build", "--require-remote"]
            subprocess.run(command, cwd=project, env=environment | variables, check=True)

    shutil.rmtree(STORED, ignore_errors=True)
    # The notes in `uses` hold the project's absolute path, and the other files are empty.
    left_out = shutil.ignore_patterns("uses", "locks", "logs", "*.lock")
    for folder in (scratch / "store", scratch / "remote", scratch / "signed-remote", project / "build"):
        shutil.copytree(folder, STORED / folder.name, ignore=left_out)
    shutil.copy(project / "modelmake.lock", STORED)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        regenerate(Path(sys.argv[1]).resolve(), Path(scratch))
