"""The reads that a build made or may make, each with a witness, and the wait for one of them to change."""

import os
import time
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress

import watchfiles

from modelmake.core.base.errors import ModelmakeError
from modelmake.core.base.stamps import settled_stamp
from modelmake.core.graph.action import Action, Code, Config, File, Glob, Program
from modelmake.core.inputs.packages import installed
from modelmake.core.inputs.reads import parts_of
from modelmake.core.inputs.snapshot import Snapshot
from modelmake.core.settings.context import Context
from modelmake.core.store.index import Index
from modelmake.workspace.projects import WILDCARD
from modelmake.workspace.writers import is_being_written

TOOLCHAIN = ("modelmake:", "packages:")

# These are witnessed by their stamps, so that a file is not read while it is being written.
_CONTENT = ("file:", "module:", "config:")
_CONSTANT = ("env:", "environment:", "machine:", "member:", "package:", "pin:", "python:")
_QUIET_SECONDS = 0.03
# Events only say when to look. There are none from another machine, or from a folder that is new.
_POLL_SECONDS = 0.5


class Followed:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._witnesses: dict[str, str | None] = {}

    def add(self, reads: Iterable[str]) -> None:
        """Follow these from now on."""
        self._witnesses.update(self.witnesses(read for read in reads if not read.startswith(_CONSTANT)))

    def add_witnessed(self, witnesses: Mapping[str, str | None]) -> None:
        """Follow these from when their witnesses were taken. One that has none is followed from now on."""
        self.add(read for read, witness in witnesses.items() if witness is None)
        self._witnesses.update((read, witness) for read, witness in witnesses.items() if witness is not None)

    def witnesses(self, reads: Iterable[str]) -> dict[str, str]:
        with self._snapshot() as snapshot:
            return {read: self._witness(read, snapshot) for read in reads}

    def add_seen(self, values: Mapping[str, str]) -> None:
        """Follow what a build has read. What no longer has that value has changed already."""
        new = [read for read in values if read not in self._witnesses and not read.startswith(_CONSTANT)]
        self.add(new)
        with self._snapshot() as snapshot:
            for read in new:
                if _value(read, snapshot) != values[read]:
                    self._witnesses[read] = None

    def declared(self, actions: Iterable[Action]) -> list[str]:
        """The reads that these actions are sure to make, also of files that are missing or broken."""
        reads = []
        with self._snapshot() as snapshot:
            for leaf in (leaf for action in actions for leaf in action.leaves.values()):
                match leaf:
                    case File(pattern) | Glob(pattern):
                        reads += [f"matches:{pattern}", *(f"file:{path}" for path in snapshot.files(pattern))]
                    case Config(path) | Program(path) | Code(_, str(path)):
                        reads.append(f"file:{path}")
        return reads

    def wait_for_change(self, tell: Callable[[str], None]) -> Collection[str]:
        """Return the reads that have changed, once they stand still. `tell` is told of a long write."""
        changed = self._changed()
        with closing(self._wake_ups()) as wake_ups:
            while not changed:
                next(wake_ups)
                start = time.monotonic()
                if not (changed := self._changed()):
                    # With very many inputs, looking must not keep a processor busy.
                    time.sleep(4 * (time.monotonic() - start))
        before = None
        while changed != before:
            self.wait_for_writers(changed, tell)
            time.sleep(1 if changed.keys() & TOOLCHAIN else _QUIET_SECONDS)
            before, changed = changed, self._changed()
        return changed

    def wait_for_writers(self, reads: Iterable[str], tell: Callable[[str], None]) -> None:
        for name in (read.partition(":")[2] for read in reads if read.startswith(_CONTENT)):
            looks = 0
            while is_being_written(os.path.join(self._context.root, name)):
                time.sleep(_QUIET_SECONDS)
                if (looks := looks + 1) == 10:
                    tell(name)

    def _changed(self) -> dict[str, str]:
        present = self.witnesses(self._witnesses)
        return {read: witness for read, witness in present.items() if witness != self._witnesses[read]}

    def _witness(self, read: str, snapshot: Snapshot) -> str:
        if read.startswith(_CONTENT):
            return settled_stamp(os.path.join(self._context.root, read.partition(":")[2]))
        return installed().stamp if read == "packages:" else _value(read, snapshot)

    def _wake_ups(self) -> Generator[object, None, None]:
        folders = {folder for read in self._witnesses for folder in self._folders(read)}
        # The system limits how many folders can be watched, and one may vanish before it is.
        with suppress(OSError, RuntimeError):
            yield from watchfiles.watch(
                *filter(os.path.isdir, folders),
                watch_filter=None,
                recursive=False,
                step=10,
                debounce=50,
                rust_timeout=int(_POLL_SECONDS * 1000),
                yield_on_timeout=True,
                ignore_permission_denied=True,
            )
        while True:
            time.sleep(_POLL_SECONDS)
            yield None

    def _folders(self, read: str) -> Iterator[str]:
        kind, _, name = read.partition(":")
        if kind == "import":
            yield from (os.path.join(self._context.root, folder) for folder in parts_of(read)[1])
        elif read not in TOOLCHAIN:
            path = os.path.join(self._context.root, WILDCARD.split(name)[0] if kind == "matches" else name)
            yield from (path, os.path.dirname(path), os.path.dirname(os.path.realpath(path)))

    @contextmanager
    def _snapshot(self) -> Iterator[Snapshot]:
        with closing(Index(self._context.state_folder, create=False)) as index:
            yield Snapshot(self._context, index)


def _value(read: str, snapshot: Snapshot) -> str:
    try:
        return snapshot.value(read)
    except (ModelmakeError, OSError):
        return "unreadable"
