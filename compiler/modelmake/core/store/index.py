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

from modelmake.core.base.hashing import hash_json

_SCHEMA = """
create table if not exists memos (name primary key, stamp, value) without rowid;
create table if not exists readings (id primary key, document) without rowid;
create table if not exists actions (name primary key, readings, document) without rowid;
create table if not exists outputs (name primary key, document) without rowid;
create table if not exists noop (name primary key, readings, document);
"""
_AT_ONCE = 200


class Index:
    """An open index, whose changes stay in memory until `flush`. Without `create`, none is made on disk."""

    def __init__(self, folder: Path, *, create: bool = True) -> None:
        self._path = folder / "index-1.sqlite"
        self._lock = threading.RLock()
        self._memos: dict[str, tuple[str, str]] = {}
        self._unsaved: list[tuple[str, Sequence[Any]]] = []
        self._read_sets: dict[str, dict[str, str] | None] = {}
        self._read_sets_changed = False
        on_disk = self._open() if create or self._path.exists() else None
        self._database = on_disk or _connect(":memory:")

    def memo(self, name: str, stamp: str) -> str | None:
        """The value that was remembered under `name`, if that was with the same `stamp`."""
        if name not in self._memos:
            rows = self._query("select stamp, value from memos where name = ?", name)
            self._memos[name] = tuple(rows[0]) if rows else ("", "")
        known, value = self._memos[name]
        return value if stamp and known == stamp else None

    def remember(self, name: str, stamp: str, value: str) -> None:
        self._memos[name] = (stamp, value)
        self._change("replace into memos values (?, ?, ?)", name, stamp, value)

    def derived(self, name: str, stamp: str, compute: Callable[[], str]) -> str:
        """The memo, which is computed and remembered if there is none for this `stamp`."""
        value = self.memo(name, stamp)
        if value is None:
            self.remember(name, stamp, value := compute())
        return value

    def action(self, name: str) -> Any:
        return self._document("select document from actions where name = ?", name)

    def read_set(self, identity: str) -> dict[str, str] | None:
        """The read set with this hash. Many actions share one, so each is stored and loaded once."""
        if identity not in self._read_sets:
            read_set = self._document("select document from readings where id = ?", identity)
            self._read_sets[identity] = read_set if hash_json(read_set) == identity else None
        return self._read_sets[identity]

    def save_action(self, target: str, name: str, document: object, read_set: object) -> None:
        """Save an action's last result, and delete its target's no-op entry."""
        self._change("delete from noop where name = ?", target)
        self._save_with_read_set("actions", name, document, read_set)

    def output(self, target: str) -> Any:
        return self._document("select document from outputs where name = ?", target)

    def outputs_below(self, folder: str) -> list[str]:
        """The targets with an output whose names start with `folder` and a slash."""
        rows = self._query("select name from outputs where name > ? and name < ?", f"{folder}/", f"{folder}0")
        return [name for (name,) in rows]

    def save_output(self, target: str, document: object) -> None:
        self._change("replace into outputs values (?, ?)", target, json.dumps(document))

    def drop_output(self, target: str) -> None:
        self._change("delete from outputs where name = ?", target)

    def noop_entries(self, targets: Sequence[str]) -> Iterator[Any]:
        """The no-op entry of each target, or None. A query for each would take longer than all the rest."""
        for start in range(0, len(targets), _AT_ONCE):
            some = targets[start : start + _AT_ONCE]
            select = f"select name, document from noop where name in ({','.join('?' * len(some))})"
            rows = dict(self._query(select, *some))
            try:
                documents = json.loads(f"[{','.join([rows.get(target, 'null') for target in some])}]")
            except ValueError:
                documents = []
            yield from documents if len(documents) == len(some) else [None] * len(some)

    def save_noop_entry(self, target: str, document: object, read_set: object) -> None:
        self._save_with_read_set("noop", target, document, read_set)

    def flush(self) -> None:
        with self._lock:
            changes, self._unsaved = self._unsaved, []
            if changes:
                with suppress(sqlite3.Error), self._database:
                    for statement, values in changes:
                        self._database.execute(statement, _bound(values))

    def close(self) -> None:
        if self._read_sets_changed:
            used = "select readings from actions union select readings from noop"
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

    def _save_with_read_set(self, table: str, name: str, document: object, read_set: object) -> None:
        self._read_sets_changed, identity = True, hash_json(read_set)
        self._change("replace into readings values (?, ?)", identity, json.dumps(read_set))
        self._change(f"replace into {table} values (?, ?, ?)", name, identity, json.dumps(document))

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
    """Query parameters as bytes, since SQLite's text cannot hold a file name that is not UTF-8."""
    return [value.encode(errors="surrogatepass") for value in values]


def _connect(path: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=10, check_same_thread=False)
    database.executescript(f"pragma synchronous = off; {_SCHEMA}")
    return database
