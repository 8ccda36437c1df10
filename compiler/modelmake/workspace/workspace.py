"""A loaded workspace, and the builds that can be made of it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from modelmake.core.base.errors import UsageError
from modelmake.core.build.build import Build
from modelmake.core.graph.events import Listener
from modelmake.core.graph.target import TargetNode
from modelmake.core.inputs.module_paths import base_path
from modelmake.core.inputs.outputs import STATE_FOLDER
from modelmake.core.settings.context import Context, store_folder
from modelmake.core.settings.options import BuildOptions
from modelmake.core.settings.remote import remote_settings
from modelmake.workspace.lockfile import LockFile
from modelmake.workspace.preflight import check_remote
from modelmake.workspace.projects import find_projects
from modelmake.workspace.settings import find_settings
from modelmake.workspace.targets import Targets

if TYPE_CHECKING:
    from modelmake.core.worker.pool import Pool


class Workspace:
    """The workspace that `start` lies in. A project's rules files run when its targets are first selected.

    If it is `locked`, the lock file must not change. If it is `offline`, nothing may use the network.
    """

    def __init__(self, start: Path, *, locked: bool = False, offline: bool = False) -> None:
        base_path()  # A relative PYTHONPATH is settled now, before rules run in another folder.
        self.settings = settings = find_settings(start)
        self.root = settings.root
        self.targets = Targets(find_projects(settings, start))
        self.lock_file = LockFile(self.root, settings.build_folder / STATE_FOLDER, locked=locked)
        self.context = Context(
            self.root,
            settings.build_folder,
            store_folder(),
            self.lock_file,
            settings.ignore_packages,
            remote=remote_settings(os.environ),
            store_bound=settings.cache_size,
        )
        if offline:
            self.context = self.context.without_network()

    def node(self, name: str) -> TargetNode:
        """The one target that a name or a glob matches."""
        nodes = self.targets.select([name])
        if len(nodes) > 1:
            raise UsageError(f'"{name}" matches {len(nodes)} targets.\nName one of them.')
        return nodes[0]

    @contextmanager
    def build(
        self,
        nodes: Sequence[TargetNode],
        options: BuildOptions,
        listener: Listener | None = None,
        pool: "Pool | None" = None,
        *,
        remote: bool = True,
    ) -> Iterator[Build]:
        """A build of these targets, not yet started. With `remote=False` it uses no remote cache."""
        context = self.context if remote else replace(self.context, remote=None)
        options = replace(options, memory=self.settings.memory)
        check_remote(context, options)
        with closing(Build(context, nodes, options, listener, pool)) as build:
            yield build
