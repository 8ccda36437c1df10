"""Runs the user's own function or program, and stores the folder that it wrote."""

import os
import re
import stat
import subprocess
from functools import cache
from pathlib import Path

from modelmake.core.base.errors import StageError
from modelmake.core.base.hashing import read_chunks
from modelmake.core.base.paths import UNHELD, entries_under
from modelmake.core.build.manifest import MANIFEST
from modelmake.core.store.bundle import EMPTY_FOLDER, Bundle
from modelmake.core.worker.error_messages import killed_by
from modelmake.core.worker.job import Job, Outputs
from modelmake.core.worker.protocol import LOG_FILE
from modelmake.core.worker.script_exit import as_script, close_files, leaving_no_process
from modelmake.stage_args.custom import CommandArgs, CustomArgs
from modelmake.stages import user_code

_LINES_SHOWN = 15
# Parts of the commands of processes that multiprocessing, loky and torch keep until Python has ended.
_HELPERS = (".forkserver import main", ".resource_tracker import main", "torch_shm_manager")


def call(job: Job, args: CustomArgs) -> Outputs:
    function = args.function
    out = _out(job)
    with leaving_no_process(function, _HELPERS), as_script(function):
        callee = user_code.load(function)
        if not callable(callee):
            raise StageError(f"{function} is a {type(callee).__name__}, not a function.")
        callee(out, **args.inputs, **args.params)
    close_files()
    return _collect(
        job, out, f"{function} wrote no file.\nWrite inside the folder that is its first argument."
    )


def execute(job: Job, args: CommandArgs) -> Outputs:
    user_code.start()
    argv = args.argv
    out = _out(job)
    paths = {**args.inputs, "out": out}

    def fill(match: re.Match[str]) -> str:
        return f"{{{match[1]}}}" if match[1] else str(paths.get(match[2], match[0]))

    words = [re.sub(r"\{\{([\w-]+)\}\}|\{([\w-]+)\}", fill, word) for word in argv]
    with leaving_no_process(argv[0], _HELPERS):
        try:
            status = subprocess.call([args.program or words[0], *words[1:]], env=os.environ | args.env)
        except OSError as error:
            hint = "A script needs a #! line with Unix line ends, and `chmod +x`."
            raise StageError(f"cannot run {argv[0]}: {error.strerror}.\n{hint}") from None
        if status:
            ending = f"exited with status {status}." if status > 0 else f"was {killed_by(-status)}"
            raise StageError("\n".join([f"{argv[0]} {ending}", *_last_lines(job.log_folder / LOG_FILE)]))
    return _collect(job, out, f"{argv[0]} wrote no file.\nPass it {{out}} in argv, and have it write there.")


def _out(job: Job) -> Path:
    (out := job.scratch / "out").mkdir()
    return out


def _collect(job: Job, out: Path, if_empty: str) -> Outputs:
    files = {}

    @cache
    def is_behind_link(folder: str) -> bool:
        is_link = stat.S_ISLNK(os.lstat(folder, dir_fd=UNHELD).st_mode)
        return is_link or (folder != str(out) and is_behind_link(os.path.dirname(folder)))

    for name in entries_under(out):
        if name.partition("/")[0].lower() == MANIFEST:
            raise StageError(
                f"it wrote {name}, but modelmake keeps its own {MANIFEST} there.\nUse another name."
            )
        if name.endswith("/"):
            files[name] = EMPTY_FOLDER
            continue
        path = f"{out}/{name}"
        mode = os.lstat(path, dir_fd=UNHELD).st_mode
        if stat.S_ISLNK(mode) or is_behind_link(os.path.dirname(path)):
            # Outputs are plain files, so a link is stored as what it points to, which makes that an input.
            real = Path(path).resolve()
            stored = job.store.put_file(real if real.is_relative_to(out) else job.sibling(real, real.name))
            mode = os.stat(real).st_mode
        else:
            stored = job.store.put_chunks(read_chunks(os.open(path, os.O_RDONLY, dir_fd=UNHELD)))
        files[name] = stored._replace(executable=bool(mode & stat.S_IXUSR))
    if not files:
        raise StageError(if_empty)
    return {"files": Bundle(files)}


def _last_lines(log: Path) -> list[str]:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 4096))
        return file.read().decode(errors="replace").splitlines()[-_LINES_SHOWN:]
