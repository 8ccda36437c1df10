"""Finds the mistakes that need no stage to see: a missing file, a bad config, a missing extra."""

import os
import re
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from modelmake.core.base.errors import UsageError, suggest
from modelmake.core.base.extras import needs_extra
from modelmake.core.build.build import Build
from modelmake.core.build.manifest import read_manifest
from modelmake.core.graph.action import Action, Code, Config, File, Glob, Label, Pin, Program, actions_for
from modelmake.core.graph.target import TargetNode
from modelmake.core.inputs.reads.files import ConfigRead
from modelmake.core.inputs.snapshot import Snapshot
from modelmake.core.settings.context import Context
from modelmake.core.settings.options import BuildOptions


def check_all(build: Build) -> None:
    """Raise UsageError if a target that the build has yet to look at is declared wrongly."""
    build.statuses.note_used(actions_for(build.needs(build.pending)))
    for target in build.pending:
        check(target, build.statuses.used[target.name], build.lookup.snapshot)


def check(target: TargetNode, actions: Iterable[Action], snapshot: Snapshot) -> None:
    """Raise UsageError if an input of one of a target's `actions` cannot be had."""
    try:
        if target.unmet:
            raise UsageError(target.unmet)
        for action in actions:
            for leaf in action.leaves.values():
                _check_input(action, leaf, snapshot)
    except UsageError as error:
        raise UsageError(f"{target.title}: {error}") from None


def check_remote(context: Context, options: BuildOptions) -> None:
    """Raise UsageError if the options need a remote cache or a cluster that is not set up."""
    cluster = options.cluster
    flag = "--cluster" if cluster else "--require-remote" if options.require_remote else None
    if flag and not context.remote:
        remedy = "Leave out --offline." if context.offline else "Set MODELMAKE_REMOTE."
        raise UsageError(f"{flag} needs a remote cache.\n{remedy}")
    if cluster and context.remote and not context.remote.writable:
        raise UsageError("--cluster passes artifacts through the remote cache.\nUnset MODELMAKE_REMOTE_MODE.")
    if cluster and not re.fullmatch(r"((tcp|tls)://)?[^/]+:\d+", cluster):
        raise UsageError(f'--cluster must be like tcp://HOST:PORT, not "{cluster}".')
    if cluster and not find_spec("distributed"):
        raise UsageError(needs_extra("--cluster", "Dask", "dask"))


def _check_input(action: Action, leaf: object, snapshot: Snapshot) -> None:
    root = snapshot.context.root
    if isinstance(leaf, File | Config | Glob):
        _refuse_output(snapshot.context, leaf.pattern if isinstance(leaf, Glob) else leaf.path)
    match leaf:
        case File(path) | Program(path) | Code(_, str(path)):
            _require(root, path)
        case Config(path):
            _require(root, path)
            ConfigRead.of(path).value(snapshot)
        case Pin(location):
            try:
                snapshot.context.pins.get(location)
            except UsageError as error:
                if isinstance(doubt := action.leaves.get("doubt"), Label):
                    raise UsageError(f"{doubt.text}\nAs a data set on the hub: {error}") from None
                raise
        case Glob(pattern) if not any(character in pattern for character in "*?["):
            _require(root, pattern)
        # A glob in `depends` may match nothing. One that is an argument must match.
        case Glob(pattern) if leaf not in action.depends and not snapshot.files(pattern):
            raise UsageError(f"no file matches {pattern}.\nPaths are relative to the project's folder.")


def _refuse_output(context: Context, path: str) -> None:
    """Refuse a path into another target's folder, which would be read before it was up to date."""
    full = context.root / path
    if not full.is_relative_to(context.build_folder):
        return
    for folder in (full, *full.parents):
        if manifest := read_manifest(folder):
            inner = "" if folder == full else f'.file("{full.relative_to(folder)}")'
            raise UsageError(
                f'{path} is an output of "{manifest.get("target")}".\n'
                f"Give what its rule returns, as target{inner}, so that it is built first."
            )


def _require(root: Path, path: str) -> None:
    full = os.path.join(root, path)
    if os.path.exists(full):
        return
    if os.path.islink(full):
        raise UsageError(f"{path} is a link to {os.readlink(full)}, which does not exist.")
    folder = os.path.dirname(path)
    names = os.listdir(root / folder) if (root / folder).is_dir() else []
    hint = suggest(os.path.basename(path), names) or "\nPaths are relative to the project's folder."
    raise UsageError(f"{path} does not exist.{hint}")
