"""A checkout's disposable SQLite index: file hashes by stamp, and what each target last did.

Nothing depends on it for being right. If it is damaged or cannot be written, it only remembers less.
"""

import json
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

_SCHEMA = """
create table if not exists memos (name primary key, stamp, value) without rowid;
create table if not exists readings (id primary key, document) without rowid;
create table if not exists actions (name primary key, readings, document) without rowid;
create table if not exists outputs (name primary key, document) without rowid;
create table if not exists summaries (name primary key, readings, document) without rowid;
"""
_AT_ONCE = 200


class Index:
    """With `create=False`, a missing index is not made."""

    def __init__(self, folder: Path, *, create: bool = True) -> None:
        self._path = folder / "index-1.sqlite"
        self._lock = threading.RLock()
        self._memos: dict[str, tuple[str, str]] = {}
        self._unsaved: list[tuple[str, Sequence[Any]]] = []
        self._read_sets_changed = False
        self._database = ((create or self._path.exists()) and self._open()) or _connect(":memory:")

    def memo(self, name: str, stamp: str) -> str | None:
        """What was remembered under `name`, if that was done at this `stamp`."""
        if name not in self._memos:
            rows = self._query("select stamp, value from memos where name = ?", name)
            self._memos[name] = tuple(rows[0]) if rows else ("", "")
        known, value = self._memos[name]
        return value if stamp and known == stamp else None

    def remember(self, name: str, stamp: str, value: str) -> None:
        self._memos[name] = (stamp, value)
        self._change("replace into memos values (?, ?, ?)", name, stamp, value)

    def derived(self, name: str, stamp: str, compute: Callable[[], str]) -> str:
        value = self.memo(name, stamp)
        if value is None:
            self.remember(name, stamp, value := compute())
        return value

    def action(self, name: str) -> Any:
        return self._document("select document from actions where name = ?", name)

    def read_set(self, identity: str) -> Any:
        return self._document("select document from readings where id = ?", identity)

    def save_action(self, target: str, name: str, document: object, identity: str, read_set: object) -> None:
        self._save_read_set(identity, read_set)
        self._change("delete from summaries where name = ?", target)
        self._change("replace into actions values (?, ?, ?)", name, identity, json.dumps(document))

    def output(self, target: str) -> Any:
        return self._document("select document from outputs where name = ?", target)

    def save_output(self, target: str, document: object) -> None:
        self._change("replace into outputs values (?, ?)", target, json.dumps(document))

    def drop_output(self, target: str) -> None:
        self._change("delete from outputs where name = ?", target)

    def summaries(self, targets: Sequence[str]) -> Iterator[Any]:
        """The summary of each target, or None. A query each would cost more than the rest of a no-op."""
        for start in range(0, len(targets), _AT_ONCE):
            some = targets[start : start + _AT_ONCE]
            select = f"select name, document from summaries where name in ({','.join('?' * len(some))})"
            rows = dict(self._query(select, *some))
            try:
                documents = json.loads(f"[{','.join([rows.get(target, 'null') for target in some])}]")
            except ValueError:
                documents = []
            yield from documents if len(documents) == len(some) else [None] * len(some)

    def save_summary(self, target: str, document: object, identity: str, read_set: object) -> None:
        self._save_read_set(identity, read_set)
        self._change("replace into summaries values (?, ?, ?)", target, identity, json.dumps(document))

    def flush(self) -> None:
        with self._lock:
            changes, self._unsaved = self._unsaved, []
            if changes:
                with suppress(sqlite3.Error), self._database:
                    for statement, values in changes:
                        self._database.execute(statement, _bound(values))

    def close(self) -> None:
        if self._read_sets_changed:
            used = "select readings from actions union select readings from summaries"
            self._change(f"delete from readings where id not in ({used})")
        with self._lock:
            self.flush()
            self._database.close()

    def _open(self) -> sqlite3.Connection | None:
        for _ in range(2):
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                return _connect(self._path)
            except (OSError, sqlite3.OperationalError):
                return None
            except (sqlite3.DatabaseError, UnicodeError):
                self._discard()
        return None

    def _save_read_set(self, identity: str, read_set: object) -> None:
        """Many actions read the same things, so readings are stored once, under their hash."""
        self._read_sets_changed = True
        self._change("replace into readings values (?, ?)", identity, json.dumps(read_set))

    def _discard(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def _change(self, statement: str, *values: str) -> None:
        with self._lock:
            self._unsaved.append((statement, values))

    def _query(self, statement: str, *values: str) -> list[Any]:
        with self._lock:
            try:
                rows = self._database.execute(statement, _bound(values)).fetchall()
                return [[cell.decode("utf-8", "surrogatepass") for cell in row] for row in rows]
            except (sqlite3.OperationalError, sqlite3.ProgrammingError):
                return []
            except (sqlite3.DatabaseError, UnicodeError, AttributeError):
                self._discard()
                return []

    def _document(self, statement: str, name: str) -> Any:
        rows = self._query(statement, name)
        with suppress(ValueError):
            return json.loads(rows[0][0]) if rows else None
        return None


def _bound(values: Sequence[str]) -> list[bytes]:
    """As bytes, since SQLite's text cannot hold a file name that is not UTF-8."""
    return [value.encode(errors="surrogatepass") for value in values]


def _connect(path: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=10, check_same_thread=False)
    database.executescript(f"pragma synchronous = off; {_SCHEMA}")
    return database
