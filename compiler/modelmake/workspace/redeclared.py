"""Tells whether a change can have altered a target's declaration, or the set-up of its project."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from modelmake.core.base.paths import workspace_path
from modelmake.core.graph.events import Listener
from modelmake.core.graph.target import TargetNode
from modelmake.core.inputs.changed_paths import ChangedPaths
from modelmake.core.inputs.reads import parse_read
from modelmake.core.inputs.syntax import syntax_hash
from modelmake.workspace.base_rules import BaseProject, base_projects
from modelmake.workspace.change import Change
from modelmake.workspace.declarations import Declarations
from modelmake.workspace.projects import project_of
from modelmake.workspace.setup_files import changed_setup_files
from modelmake.workspace.workspace import Workspace


class Redeclared:
    """`reads` has what the rules files of each project that is asked about were seen to read."""

    def __init__(
        self, workspace: Workspace, change: Change, reads: Mapping[str, Collection[str]], listener: Listener
    ) -> None:
        self.base: dict[str, BaseProject] = {}
        """Each project at the merge base, if anything has changed since."""
        if change.branch and (change.moved or change.edited):
            self.base = base_projects(workspace, change, change.branch, reads)
        self._root = workspace.root
        self._declared = workspace.targets.declared
        self._change = change
        self._reads = reads
        self._listener = listener
        self._declarations = Declarations(workspace.root)
        self._by_project: dict[str, str | None] = {}
        self._by_folder: dict[Path, str | None] = {}

    def reason(self, node: TargetNode) -> str | None:
        project = project_of(node.name)
        if project not in self._by_project:
            self._by_project[project] = self._of_whole(project)
        base = self.base.get(project)
        if self._by_project[project] or base is None or base.fault:
            return self._by_project[project]
        where = self._declared[node.name].rule.where
        if node.name not in base.hashes:
            return f"it is new ({where})"
        is_same = base.hashes[node.name] == self._declarations.hash(node)
        return None if is_same else f"its declaration changed ({where})"

    def _of_whole(self, project: str) -> str | None:
        """Why every target of a project is affected."""
        top = self._change.branch.top if self._change.branch else self._root
        folders = [
            f for f in (self._root / project, *(self._root / project).parents) if f.is_relative_to(top)
        ]
        if cause := next(filter(None, map(self._setup, folders)), None) or self._rules(
            project, self._change.named
        ):
            return cause
        base = self.base.get(project)
        if base is None or base.fault is None:
            return None
        cause = self._rules(project, self._change)
        if cause or base.has_unseen_reads:
            whose = "the root project" if project == "." else project
            self._listener.notice(
                f"the rules of {whose} cannot be compared with the merge base's: {base.fault}\n"
                "All its targets count as affected."
            )
            return cause or "its earlier declaration is not known"
        return None

    def _setup(self, folder: Path) -> str | None:
        if folder not in self._by_folder:
            self._by_folder[folder] = self._first(changed_setup_files(self._change, folder))
        return self._by_folder[folder]

    def _rules(self, project: str, changes: ChangedPaths) -> str | None:
        """Rules files share modules, and so state. Any of them could alter any target of their project."""
        files = (
            path
            for path in changes.matching(f"{project}/rules/*.[pP][yY]")
            if changes.alters(path, syntax_hash)
        )
        read = (path for read in self._reads[project] for path in parse_read(read).affected_by(changes))
        return self._first(files) or self._first(read)

    def _first(self, paths: Iterable[str]) -> str | None:
        return next((f"{workspace_path(self._root, path)} changed" for path in paths), None)
