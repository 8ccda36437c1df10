"""What the page shows, as JSON data: the last build, filled in from the index and the manifests."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

from modelmake.cli import terminal
from modelmake.cli.artifact_details import operators, sections
from modelmake.cli.display import measured, verdict
from modelmake.cli.report.families import families
from modelmake.cli.report.imports import import_spans
from modelmake.core.base.errors import DamageError, UsageError
from modelmake.core.base.paths import workspace_path
from modelmake.core.base.text import printable
from modelmake.core.base.toposort import toposort
from modelmake.core.base.version import __version__
from modelmake.core.build.manifest import read_manifest
from modelmake.core.build.warnings import Warnings
from modelmake.core.cache.explain import summarize
from modelmake.core.cache.last_results import LastResults
from modelmake.core.graph.action import Action, Output, actions_for
from modelmake.core.graph.results import BuildResult, TargetResult
from modelmake.core.graph.target import TargetNode
from modelmake.core.inputs.resolution import Resolution
from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle
from modelmake.core.store.index import Index
from modelmake.workspace.artifacts import states
from modelmake.workspace.last_build import LastBuild, Step, load
from modelmake.workspace.projects import project_of
from modelmake.workspace.selection import Selection
from modelmake.workspace.workspace import Workspace

_NO_BUILD = LastBuild(0.0, 0.0, "off", None, (), (), {}, {}, ())
_MOST_ENTRIES = 200


def page_data(workspace: Workspace, selection: Selection) -> dict[str, Any]:
    last = load(workspace.context)
    nodes = toposort(_chosen(workspace, selection, last or _NO_BUILD), lambda node: node.sources)
    present = states(workspace, [f"//{node.name}" for node in nodes]) if nodes else {}
    with closing(Index(workspace.context.state_folder, create=False)) as index:
        reader = _Reader(workspace, nodes, last or _NO_BUILD, LastResults(index, remember=False))
        targets = [reader.target(node, present[node.name]) for node in nodes]
    return {
        "name": workspace.root.name,
        "version": __version__,
        "build": last and {"started": last.started, "seconds": last.seconds, "error": last.error},
        "imports": import_spans(last.imports) if last else [],
        "targets": targets,
        "families": families(workspace.targets, targets),
        "warnings": _warnings(targets),
    }


def _warnings(targets: Sequence[Mapping[str, Any]]) -> list[str]:
    results = {t["name"]: TargetResult(t["name"], "fresh", warnings=tuple(t["warnings"])) for t in targets}
    return BuildResult(results).warnings


def critical_path(actions: Sequence[Action], steps: Mapping[str, Step]) -> set[Action]:
    """Of the chains of actions that each needed the one before, the one that took longest.

    No number of jobs could have made the build shorter than that. Each of `actions` comes after its sources.
    """
    lengths: dict[Action, float] = {}
    for action in actions:
        step = steps.get(action.name)
        before = max((lengths[source] for source in action.upstream), default=0.0)
        lengths[action] = before + (step.end - step.start if step else 0.0)
    path, candidates = set(), actions
    while candidates:
        path.add(longest := max(candidates, key=lengths.__getitem__))
        candidates = longest.upstream
    return {action for action in path if action.name in steps}


def _chosen(workspace: Workspace, selection: Selection, last: LastBuild) -> Iterator[TargetNode]:
    """By default: the targets that a build would take, and those that the last one did."""
    targets = workspace.targets
    if selection:
        yield from targets.select(selection)
        return
    names = [*last.asked, *last.sources]
    built = set(map(project_of, names))
    for project in dict.fromkeys([*(default := targets.projects.default()), *sorted(built)]):
        try:
            declared = targets.load(project)
            yield from targets.plan(declared if project in default else set(names).intersection(declared))
        except UsageError as error:
            # A mistake in one project does not stop a build of another, nor its report.
            if project in built or not built:
                raise
            terminal.error(f"the report leaves out the project {project}.\n{error}", "warning")


class _Reader:
    def __init__(
        self, workspace: Workspace, nodes: Sequence[TargetNode], last: LastBuild, last_results: LastResults
    ) -> None:
        self._workspace = workspace
        self._last = last
        self._last_results = last_results
        self._store = Store(workspace.context.store_folder)
        self._asked = set(last.asked)
        self._involved = {*last.asked, *last.sources}
        self._unreached = set(last.unreached)
        asked = [node for node in nodes if node.name in self._asked]
        checked = toposort(asked, lambda node: node.checked_sources)
        self._checks = {node: node.checks[last.verify] for node in checked if last.verify in node.checks}
        figures = [figure for node in checked for figure in node.figures if last.verify == "full"]
        ran = [action[""] for node in nodes for action in node.actions if action.name in last.steps]
        actions = actions_for([*(node.files for node in asked), *self._checks.values(), *figures, *ran])
        self._critical = critical_path(actions, last.steps)
        self._needed: defaultdict[str, list[Action]] = defaultdict(list)
        known: dict[Action, Resolution] = {}
        for action in actions:
            self._needed[action.target].append(action)
            if (resolution := last_results.last(action)) and all(
                source in known for source in action.upstream
            ):
                known[action] = resolution
        self._warnings = Warnings(known)

    def target(self, node: TargetNode, present: TargetResult) -> dict[str, Any]:
        context = self._workspace.context
        folder = context.build_folder / node.name
        default = "fresh" if node.name in self._involved else "not asked for"
        status, reason, error = self._last.endings.get(node.name) or (default, None, None)
        manifest = read_manifest(folder)
        is_only_stored = node.name not in self._asked and status in ("fresh", "restored", "built")
        details = (is_only_stored and self._stored(node)) or manifest or {}
        # A latency is in no manifest, and nor is any figure of a source that was not written.
        if present.status == "fresh" and present.gates and details:
            details = {**details, "metrics": present.metrics, "gates": present.gates}
        state = "up to date" if present.status == "fresh" else "out of date" if manifest else "not written"
        return {
            "name": node.name,
            "rule": node.rule,
            "declared": self._workspace.targets.declared[node.name].rule.where,
            "sources": [source.name for source in node.sources],
            "status": status,
            "reason": reason,
            "lastChange": None if reason else self._last_change(node),
            "error": error and printable(error),
            "folder": workspace_path(context.root, folder),
            "state": state,
            "staleBecause": present.reason if state == "out of date" else None,
            "actions": list(filter(None, map(self._action, self._needed[node.name]))),
            **_described(details),
        }

    def _action(self, action: Action) -> dict[str, Any] | None:
        name = action.name
        if step := self._last.steps.get(name):
            status, is_critical = "failed" if step.failed else "ran", action in self._critical
            times = {"start": step.start, "end": step.end, "seconds": step.work}
            return {
                "kind": action.kind,
                "status": status,
                "reason": step.reason,
                "critical": is_critical,
                **times,
            }
        if name in self._unreached or (last := self._last_results.last(action)) is None:
            return None
        return {"kind": action.kind, "status": "cached", "seconds": last.record.seconds}

    def _last_change(self, node: TargetNode) -> str | None:
        last = self._last_results.last(node.files.action)
        return summarize(last.causes) if last else None

    def _stored(self, node: TargetNode) -> dict[str, Any] | None:
        """What the manifest would say, of a source that the build made but did not write."""
        if node.files.action not in self._needed[node.name] or not (bundle := self._bundle(node.files)):
            return None
        report = self._bundle(self._checks[node]) if node in self._checks else None
        files = {name: {"size": file.size} for name, file in bundle.files.items()}
        warnings = self._warnings.of(node, self._needed[node.name])
        return {**bundle.data, "files": files, "verification": report and report.data, "warnings": warnings}

    def _bundle(self, output: Output) -> Bundle | None:
        with suppress(DamageError):
            if last := self._last_results.last(output.action):
                return self._store.bundle(last.record.outputs[output.name])
        return None


def _described(details: Mapping[str, Any]) -> dict[str, Any]:
    """A manifest that was edited by hand may lack anything. Its target is then shown without details."""
    try:
        report, titled = details.get("verification"), sections(details)
        return {
            "size": sum(file["size"] for file in details["files"].values()) if details else None,
            "verdict": verdict(report),
            "gates": list(details.get("gates", ())),
            "measured": measured(details.get("gates", ())),
            "cosine": _cosine(report),
            "checked": bool(report) and details["verification"]["status"] == "passed",
            "warnings": [printable(text) for _, text in titled.pop("warnings", ())],
            "operators": operators(details),
            "sections": {title: _shortened(entries) for title, entries in titled.items()},
        }
    except (KeyError, TypeError, AttributeError, ValueError):
        return _described({})


def _cosine(report: Mapping[str, Any] | None) -> float | None:
    """How near a model is to its source, where the check compared their values."""
    if not report or report["status"] != "passed" or report["level"] != "full":
        return None
    # Only a lossy model's report has a size.
    cosine: float | None = report.get("cosine", None if "size" in report else 1.0)
    return cosine


def _shortened(entries: list[tuple[str, str]]) -> list[tuple[str, str]]:
    more = len(entries) - _MOST_ENTRIES
    return [*entries[:_MOST_ENTRIES], ("", f"and {more:,} more")] if more > 0 else entries
