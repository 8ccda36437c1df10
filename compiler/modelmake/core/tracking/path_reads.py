"""Turns accesses to paths into reads, and keeps account of what the code wrote itself.

A read is reported as it is made, with its value, or for a file's bytes with the file's stamp. If that has
changed when the action ends, its result is thrown away.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from modelmake.core.base.paths import files_under, is_within, workspace_path
from modelmake.core.base.stamps import settled_stamp, stamp
from modelmake.core.inputs.module_paths import is_installed
from modelmake.core.inputs.outputs import STATE_FOLDER, is_output
from modelmake.core.inputs.reads import Read
from modelmake.core.inputs.reads.files import (
    BuildListingRead,
    ExistsRead,
    FileRead,
    LinkRead,
    ListingRead,
    ModuleListingRead,
    ModuleRead,
    PathRead,
    RelativeRead,
    SizeRead,
)
from modelmake.core.tracking.leftovers import Leftovers
from modelmake.core.tracking.path_sets import FolderSet, PathTree, steps
from modelmake.core.tracking.places import NOT_FILES, Places

_MOST_LINKS = 40


class Reader(Enum):
    """Who makes an access."""

    USER = auto()
    """The user's own Python, in the worker."""
    SCRIPT = auto()
    """A subprocess that may be running the user's code, such as a shell."""
    TOOL = auto()
    """A library, native code, or any other program."""


class PathReads:
    """The reads of paths in one run. Each method is told of an access just before it is made.

    Paths are absolute. An access is incidental unless the user's own Python makes it. Outside the workspace,
    the other readers also keep caches and temporary files.
    """

    def __init__(self, root: Path, build_folder: Path, send: Callable[..., None]) -> None:
        self.root = root
        self.places = Places(root)
        self.runs_user_code = False
        self.modules: set[str] = set()
        """The source files that have been imported."""
        self._build_folder = str(build_folder)
        self._send = send
        self._reads: dict[Read, str] = {}
        """Each read that has been reported, with its path."""
        self._read_paths = PathTree()
        self._tentative: set[Read] = set()
        self._incidental: dict[Read, str | None] = {}
        """Those made outside the workspace and only incidentally, with their stamps."""
        self._by_tools: dict[Read, str | None] = {}
        """Those made in the workspace and only by tools, with their values."""
        self._sought: set[str] = set()
        """The paths outside the workspace that a script has looked for."""
        self._leftovers = Leftovers(root)
        self._written: set[str] = set()
        self._replaced: set[str] = set()
        self._made_folders: set[str] = set()
        self._own_folders = FolderSet()

    def start_user_code(self) -> None:
        self.runs_user_code = True

    def own_folder(self, path: str) -> None:
        """Ignore all reads in a folder from now on, but for those through links that lead out of it."""
        self._own_folders.add(os.path.normpath(path))
        self._own_folders.add(os.path.realpath(path))

    def is_own(self, path: str) -> bool:
        """Whether the code has made a path, or been given it to work in."""
        path = os.path.normpath(path)
        return path in self._replaced or bool(self._own_folders.holding(path))

    def has_made(self, folder: str) -> bool:
        return folder in self._made_folders

    def source(self, path: str, *, follow_last: bool = True) -> str | None:
        """The path that an access gets its data from, past any links of the code's own. None if no input."""
        for _ in range(_MOST_LINKS):
            if NOT_FILES.match(f"{path}/"):
                return None
            own = self._own_steps(path if follow_last else os.path.dirname(path))
            link = next(filter(os.path.islink, own), None)
            if link is None:
                return None if self.is_own(path) else path
            path = os.path.join(os.path.dirname(link), os.readlink(link)) + path[len(link) :]
        return None

    def read(
        self, kind: type[PathRead], path: str, reader: Reader = Reader.USER, tentative: bool = False
    ) -> None:
        """Report a read. One that is only ever made as `tentative` can be withdrawn."""
        if not (source := self._input(path, follow_last=kind is not LinkRead)):
            return
        place, incidental = os.path.normpath(source), reader is not Reader.USER
        if (kind is not FileRead or tentative) and self._tells_nothing(kind, place, incidental):
            return
        if kind is ListingRead and is_within(place, self._build_folder):
            kind = BuildListingRead
        read = kind.of(workspace_path(self.root, source))
        if read in self._reads:
            if not tentative:
                self._tentative.discard(read)
            if not incidental:
                self._incidental.pop(read, None)
            if reader is not Reader.TOOL:
                self._by_tools.pop(read, None)
            return
        taken, value = (settled_stamp(source), None) if kind is FileRead else (None, read.observe_at(source))
        self.note(read, place, value, stamp=taken)
        if tentative:
            self._tentative.add(read)
        if incidental and self.places.is_outside(place):
            self._incidental[read] = taken
            if reader is Reader.SCRIPT and not self.places.is_state(place):
                self._sought.add(place)
        elif reader is Reader.TOOL:
            self._by_tools[read] = value
        if place in self._written:
            self._changing(read)

    def examined(self, path: str, reader: Reader) -> None:
        """Report a `stat` whose purpose is not known. Tools such as make take times for content."""
        self.read(FileRead if os.path.isfile(path) else ExistsRead, path, reader, tentative=True)

    def imported(self, path: str, value: str | None = None, why: str = "") -> None:
        """Report that a source file is read as a module. `value` is the hash of its syntax, if known."""
        if source := self._input(path):
            self.modules.add(place := os.path.normpath(source))
            read = ModuleRead.of(workspace_path(self.root, source))
            self.note(read, place, value or read.observe_at(source), why=why)

    def note(
        self, read: Read, path: str, value: str | None = None, *, stamp: str | None = None, why: str = ""
    ) -> None:
        """Report a read of `path` as it is given, unless that has been done."""
        if read not in self._reads:
            self._reads[read] = path
            self._read_paths.add(path)
            self._send("read", read, value, stamp, why)
            if os.path.isabs(read.name):
                self._send("read", self._companion(read), None, None, "")

    def withdraw(self, kind: type[PathRead], path: str) -> bool:
        """Take back a read if it is tentative, and tell whether it was."""
        if is_tentative := (read := kind.of(workspace_path(self.root, path))) in self._tentative:
            self._forget(read)
        return is_tentative

    def writing(self, path: str, flags: int) -> None:
        """Report what an `open` with these flags changes, if anything."""
        if flags & os.O_EXCL and flags & os.O_CREAT:
            self.creating(path)
        elif flags & os.O_ACCMODE != os.O_RDONLY and not flags & os.O_DIRECTORY:
            self.changing(path, bool(flags & os.O_TRUNC))

    def creating(self, path: str) -> None:
        """Report a call that makes a file or a link, unless the path is taken."""
        if not os.path.lexists(path):
            self.changing(path, True)

    def making_folder(self, path: str) -> None:
        if self.is_own(path) or os.path.lexists(path):
            return
        self.changing(path, False)
        self._made_folders.add(place := os.path.normpath(path))
        if self.places.is_outside(place):
            self.own_folder(place)

    def removing_tree(self, path: str) -> None:
        """Report that a folder is removed with all in it. Whatever is there later is the code's own."""
        if not (os.path.isfile(path) or os.path.islink(path) or self.is_own(path)):
            for inner in {place := os.path.normpath(path), *self._read_paths.within(place)}:
                self.changing(inner, True)
            self.own_folder(place)

    def moving(self, source: str, destination: str) -> None:
        if not os.path.lexists(source) or _is_filled_folder(destination):
            # The call is going to fail.
            self.read(ExistsRead, destination, Reader.TOOL)
            return
        is_folder, place = os.path.isdir(source) and not os.path.islink(source), os.path.normpath(source)
        is_own_folder = is_folder and (self.is_own(place) or place in self._made_folders)
        if is_folder and not is_own_folder and self.is_own(destination):
            # No read is recorded where it is going.
            self.read(ListingRead, source)
            for name in files_under(source):
                self.read(FileRead, f"{source}/{name}")
        if is_folder and not self._own_folders.holding(place):
            for inner in self._read_paths.within(place):
                self.changing(inner, False)
        self.changing(source, True)
        # What a folder of the user's brings along is still theirs.
        self.changing(destination, not is_folder or is_own_folder)
        if is_own_folder:
            self.own_folder(destination)

    def touching(self, path: str) -> None:
        """Report a call that changes a file's ctime and not its bytes, as `chmod` and `link` do."""
        if self._input(path):
            with suppress(OSError):
                self._send("touching", os.stat(path).st_ino)

    def changing(self, path: str, replaced: bool) -> None:
        """Report that `path` is written or removed. If it is `replaced`, none of it stays."""
        if self.is_own(path) or NOT_FILES.match(path) or is_installed(path):
            return
        place = os.path.normpath(path)
        name, parent = (workspace_path(self.root, each) for each in (path, os.path.dirname(place)))
        reader = Reader.TOOL if FileRead.of(name) in self._by_tools else Reader.SCRIPT
        if self.withdraw(FileRead, path):
            self.read(ExistsRead, path, reader)
        if replaced and place in self._made_folders:
            for listing in (ListingRead, BuildListingRead):
                self._forget(listing.of(name))
        reads: list[Read] = [kind.of(name) for kind in (FileRead, ExistsRead, SizeRead, LinkRead)]
        reads += [kind.of(each) for kind in (ListingRead, BuildListingRead) for each in (name, parent)]
        for read in filter(self._reads.__contains__, reads):
            self._changing(read)
        if place not in self._written and not os.path.lexists(path):
            self._leftovers.add(place)
        self._written.add(place)
        if replaced and not os.path.isdir(path):
            self._replaced.add(place)

    def finish(self) -> None:
        """Take back the reads that have turned out to be no inputs."""
        for module in self.modules:
            self.withdraw(FileRead, module)
        for read, taken in list(self._incidental.items()):
            path = self._reads[read]
            if path in self._written and self.places.is_state(path) and stamp(path) != taken:
                self._forget(read)
        if self._written:
            for read, path in list(self._reads.items()):
                self._settle(read, path)
        for path in filter(os.path.lexists, self._sought & self._written):
            self._note_own_work(self._leftovers.as_left(path), path)

    def _settle(self, read: Read, path: str) -> None:
        """Replace or drop a read of a path that the step then wrote, so that it causes no second run."""
        is_for_folder = isinstance(read, ExistsRead) and path in self._made_folders
        if isinstance(read, ModuleListingRead):
            if any(is_within(file, path) for file in self._written if file.endswith((".py", ".so", "-info"))):
                self._send("changing", read, None)
        elif read in self._by_tools or (is_for_folder and not self.places.is_outside(path)):
            instead, seen = self._leftovers.as_left(path), self._by_tools.get(read)
            if type(read) is ListingRead and not instead:
                instead = self._leftovers.listing(read, path, seen)
            is_look = isinstance(read, ExistsRead | SizeRead) or (isinstance(read, LinkRead) and not seen)
            if instead or (is_look and path in self._replaced):
                self._forget(read)
                self._note_own_work(instead, path)

    def _note_own_work(self, reads: Mapping[Read, str], path: str) -> None:
        for read, value in reads.items():
            self.note(read, path, value)
            self._send("changing", read, None)

    def _changing(self, read: Read) -> None:
        # What a program looked for and then made, away from the workspace, is its cache or a temporary file.
        if read in self._incidental and not self._incidental[read] and not isinstance(read, ListingRead):
            self._forget(read)
        else:
            content = read.observe_at(self._reads[read]) if isinstance(read, FileRead) else None
            self._send("changing", read, content)

    def _forget(self, read: Read) -> None:
        if path := self._reads.pop(read, None):
            self._read_paths.remove(path)
            self._tentative.discard(read)
            self._incidental.pop(read, None)
            self._by_tools.pop(read, None)
            self._send("forget", read)
            if os.path.isabs(read.name):
                self._send("forget", self._companion(read))

    def _companion(self, read: Read) -> Read:
        return RelativeRead.of_parts(read, os.path.relpath(read.name, self.root))

    def _input(self, path: str, *, follow_last: bool = True) -> str | None:
        source = self.source(path, follow_last=follow_last)
        if source is None or is_installed(place := os.path.normpath(source)):
            return None
        return None if is_within(place, f"{self._build_folder}/{STATE_FOLDER}") else source

    def _own_steps(self, path: str) -> Iterator[str]:
        """The steps to a path that the code has made, or that lie inside a folder of its own."""
        inside = len(self._own_folders.holding(path) or path)
        return (step for step in steps(path) if len(step) > inside or step in self._replaced)

    def _tells_nothing(self, kind: type[PathRead], path: str, incidental: bool) -> bool:
        """Whether a look at a path, short of reading its bytes, shows only what is no input."""
        if incidental and self.places.is_cache(path):
            return True
        if is_within(path, self._build_folder) and is_output(self._build_folder, path):
            return True
        if issubclass(kind, ListingRead):
            return False
        is_above_own = is_within(self._build_folder, path) or self._own_folders.has_one_within(path)
        return path in self._made_folders or is_above_own or self.places.is_given(path)


def read_by_open(flags: int) -> type[PathRead] | None:
    """The kind of read that an `open` with these flags makes, if any."""
    if flags & os.O_EXCL and flags & os.O_CREAT:
        return ExistsRead
    if flags & os.O_ACCMODE == os.O_WRONLY or flags & os.O_TRUNC:
        return None
    return ExistsRead if flags & (os.O_DIRECTORY | getattr(os, "O_PATH", 0)) else FileRead


def _is_filled_folder(path: str) -> bool:
    with suppress(OSError):
        return not os.path.islink(path) and bool(os.listdir(path))
    return False
