"""The reads that `compile watch` watches, and the wait for one of them to change."""

import os
import time
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress

import watchfiles

from modelmake.core.base.errors import ModelmakeError
from modelmake.core.base.stamps import settled_stamp
from modelmake.core.graph.action import Action, Code, Config, File, Glob, Program
from modelmake.core.inputs.reads import Read, parse_read
from modelmake.core.inputs.reads.base import PathlessRead
from modelmake.core.inputs.reads.code import ModelmakeRead
from modelmake.core.inputs.reads.files import ContentRead, FileRead, GlobRead
from modelmake.core.inputs.snapshot import Snapshot
from modelmake.core.settings.context import Context
from modelmake.core.store.index import Index
from modelmake.core.tracking.reported_reads import ReportedReads
from modelmake.workspace.unfinished_files import is_being_written

_QUIET_SECONDS = 0.03
# File events only say when to look. There are none from another machine, or from a folder that is new.
_POLL_SECONDS = 0.5


class _InstalledRead(Read):
    """The stamp of all the installed packages."""

    kind = "packages"

    def observe(self, snapshot: Snapshot) -> str:
        return snapshot.packages.stamp


TOOLCHAIN = (ModelmakeRead.of(), _InstalledRead.of())
"""The reads after whose change `watch` has to start anew."""


class WatchedReads:
    """Reads, each with the state that it had when it was added.

    The state of a file's content is its stamp, so that a file is not read while it is being written. That of
    any other read is its value.
    """

    def __init__(self, context: Context) -> None:
        self.states: dict[Read, str | None] = {}
        self._context = context

    def add(self, reads: Iterable[str]) -> None:
        """Watch these reads for a change from now on."""
        self.states |= self._present(r for r in map(parse_read, reads) if not isinstance(r, PathlessRead))

    def add_seen(self, values: Mapping[str, str]) -> None:
        """Watch reads that had these values. One that no longer has its value counts as changed."""
        self.add(new := [read for read in values if read not in self.states])
        with self._snapshot() as snapshot:
            for read in map(parse_read, new):
                if read in self.states and _value(read, snapshot) != values[read]:
                    self.states[read] = None

    def add_reported(self, reported: ReportedReads) -> None:
        """Watch what rules files read, for a change since they read it. Their own writes do not count."""
        self.add_seen({read: value for read, value in reported.values.items() if value is not None})
        self.states |= {parse_read(read): stamp for read, stamp in reported.stamps.items()}
        self.add(reported.self_changed | (reported.values.keys() - self.states.keys()))

    def declared(self, actions: Iterable[Action]) -> list[Read]:
        """The reads that these actions are sure to make, also of files that are missing or broken."""
        reads: list[Read] = []
        with self._snapshot() as snapshot:
            for leaf in (leaf for action in actions for leaf in action.leaves.values()):
                match leaf:
                    case File(pattern) | Glob(pattern):
                        reads += [GlobRead.of(pattern), *map(FileRead.of, snapshot.files(pattern))]
                    case Config(path) | Program(path) | Code(_, str(path)):
                        reads.append(FileRead.of(path))
        return reads

    def wait_for_change(self, tell: Callable[[str], None]) -> Collection[str]:
        """Return the reads that have changed, once they stop changing and being written."""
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

    def wait_for_writers(self, reads: Iterable[Read], tell: Callable[[str], None]) -> None:
        """Wait until none of the files is being written. `tell` is given the name of one that takes long."""
        for name in (read.name for read in reads if isinstance(read, ContentRead)):
            looks = 0
            while is_being_written(os.path.join(self._context.root, name)):
                time.sleep(_QUIET_SECONDS)
                if (looks := looks + 1) == 10:
                    tell(name)

    def _changed(self) -> dict[Read, str]:
        return {
            read: state for read, state in self._present(self.states).items() if state != self.states[read]
        }

    def _present(self, reads: Iterable[Read]) -> dict[Read, str]:
        states = {}
        with self._snapshot() as snapshot:
            for read in reads:
                is_content = isinstance(read, ContentRead)
                path = os.path.join(snapshot.root, read.name)
                states[read] = settled_stamp(path) if is_content else _value(read, snapshot)
        return states

    def _wake_ups(self) -> Generator[object, None, None]:
        paths = {os.path.join(self._context.root, path) for read in self.states for path in read.paths()}
        folders = {f for p in paths for f in (p, os.path.dirname(p), os.path.dirname(os.path.realpath(p)))}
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

    @contextmanager
    def _snapshot(self) -> Iterator[Snapshot]:
        with closing(Index(self._context.state_folder, create=False)) as index:
            yield Snapshot(self._context, index)


def _value(read: Read, snapshot: Snapshot) -> str:
    try:
        return read.value(snapshot)
    except (ModelmakeError, OSError):
        return "unreadable"
