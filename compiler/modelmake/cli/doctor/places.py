"""Checks the places that a build reads and writes: the project, the store and the remote cache."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from modelmake.cli.doctor.finding import Finding
from modelmake.core.base.errors import UsageError
from modelmake.core.base.hashing import hash_bytes
from modelmake.core.base.locks import locked
from modelmake.core.base.units import spell_size
from modelmake.core.remote.client import RemoteClient, UnavailableError, path_of
from modelmake.core.settings.context import store_folder
from modelmake.core.settings.remote import RemoteSettings, remote_settings
from modelmake.core.store.blobs import Store
from modelmake.workspace.projects import find_projects
from modelmake.workspace.settings import NoProjectError, find_settings
from modelmake.workspace.targets import Targets

_LITTLE_SPACE = 2 * 10**9
# A remote cannot be asked to delete, so every probe writes this one object.
_PROBE = b"compile doctor wrote this, and it may be removed.\n"
_PROBE_PLACE = ("data", hash_bytes(_PROBE))


def project(folder: Path) -> Iterator[Finding]:
    try:
        settings = find_settings(folder)
        targets = Targets(find_projects(settings, folder))
        yield _writable("build folder", settings.build_folder, "or set build_dir in [tool.modelmake]")
        nodes = targets.select([])
    except NoProjectError as error:
        yield _explained("rules", str(error))._replace(status="absent")
        return
    except UsageError as error:
        yield _explained("rules", str(error))
        return
    yield Finding("rules", "ok", f"{len(nodes)} target{'s' * (len(nodes) != 1)} in {settings.root}")
    lacking: dict[str, list[str]] = {}
    for node in targets.nodes.values():
        if node.unmet:
            lacking.setdefault(node.unmet, []).append(node.name)
    for unmet, names in lacking.items():
        others = f" and {len(names) - 1} more" if len(names) > 1 else ""
        yield _explained("targets", f'"{names[0]}"{others} cannot be built: {unmet}')


def store() -> Iterator[Finding]:
    folder = store_folder()
    found = _writable("folder", Store(folder).temporary, "or point MODELMAKE_CACHE_DIR elsewhere", folder)
    yield found
    if found.status == "ok":
        free = shutil.disk_usage(_nearest(folder)).free
        if free < _LITTLE_SPACE:
            remedy = "Free some with `compile cache gc --max-size`, or point MODELMAKE_CACHE_DIR elsewhere."
            yield Finding("space", "warning", f"only {spell_size(free)} free", remedy)
        else:
            yield Finding("space", "ok", f"{spell_size(free)} free")


def remote() -> Iterator[Finding]:
    try:
        settings = remote_settings(os.environ)
    except UsageError as error:
        yield Finding("settings", "fault", str(error), "Correct that variable, or unset it.")
        return
    if settings is None:
        yield Finding("settings", "absent", "no remote cache", "To share results, set MODELMAKE_REMOTE.")
        return
    secrets = [words for words, value in (("a token", settings.token), ("a key", settings.key)) if value]
    yield Finding("settings", "ok", settings.label + (f", with {' and '.join(secrets)}" if secrets else ""))
    with closing(RemoteClient(settings, on_failure=lambda _: None)) as client, client.blocking():
        yield (reading := _read(settings, client))
        if not settings.writable:
            yield Finding("write", "absent", "not tried, since MODELMAKE_REMOTE_MODE is read")
        elif reading.status == "ok":
            yield _write(settings, client)


def _read(settings: RemoteSettings, client: RemoteClient) -> Finding:
    remedy = "Check the address in MODELMAKE_REMOTE, and that this machine may reach it."
    try:
        answer = client.get(*_PROBE_PLACE, len(_PROBE))
    except UnavailableError:
        return Finding("read", "fault", settings.health.failure or "it failed", remedy)
    if answer not in (None, _PROBE):
        return Finding("read", "fault", "it answers with something else, such as a login page", remedy)
    return Finding("read", "ok", "it answers")


def _write(settings: RemoteSettings, client: RemoteClient) -> Finding:
    remedy = "Let this machine write to it, or set MODELMAKE_REMOTE_MODE=read."
    try:
        client.put(*_PROBE_PLACE, _PROBE)
        answer = client.get(*_PROBE_PLACE, len(_PROBE))
    except UnavailableError:
        return Finding("write", "fault", settings.health.failure or "it failed", remedy)
    if answer != _PROBE:
        return Finding("write", "fault", "it takes an upload, but does not give it back", remedy)
    # Each of a folder's subfolders belongs to whoever first wrote there.
    subfolders = Path(settings.address).glob(path_of("*", "*").removesuffix("/*"))
    if settings.scheme == "file" and (closed := [f for f in subfolders if not os.access(f, os.W_OK)]):
        remedy = "Have their owners make them writable for the group, and build with `umask 002`."
        return Finding(
            "write", "fault", f"{len(closed)} subfolders are read-only, such as {closed[0]}", remedy
        )
    return Finding("write", "ok", "an upload came back intact")


def _writable(name: str, folder: Path, alternative: str, shown: Path | None = None) -> Finding:
    """Try a write and a lock in `folder`, as a build would. Nothing is left behind, not even `folder`."""
    try:
        with tempfile.TemporaryDirectory(dir=_nearest(folder), prefix=".doctor-") as scratch:
            Path(scratch, "file").write_bytes(_PROBE)
            with locked(Path(scratch, "lock")):
                return Finding(name, "ok", f"{shown or folder} is writable")
    except (OSError, NotImplementedError) as error:
        cause = getattr(error, "strerror", None) or error
        remedy = f"Make it a writable folder with some free space, {alternative}."
        return Finding(name, "fault", f"cannot write to {shown or folder}: {cause}", remedy)


def _nearest(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if os.path.lexists(path))


def _explained(name: str, message: str) -> Finding:
    """An error message as a finding. Its last line is the remedy, unless that is part of a traceback."""
    detail, _, last = message.rpartition("\n")
    if detail and not last.startswith(" "):
        return Finding(name, "fault", detail, last)
    return Finding(name, "fault", message, "Correct that, and run `compile doctor` again.")
