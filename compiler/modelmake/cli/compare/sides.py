"""Finds the models that `compile compare` is given: targets, their earlier versions, files and folders."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from modelmake.core.base.errors import DamageError, ModelmakeError, UsageError
from modelmake.core.base.hashing import hash_file
from modelmake.core.build.manifest import MANIFEST, manifest_of, read_manifest
from modelmake.core.build.output_folders import OutputFolders
from modelmake.core.cache.last_results import LastResults
from modelmake.core.graph.action import Output
from modelmake.core.graph.gate import Verdict
from modelmake.core.settings.context import store_folder
from modelmake.core.store.blobs import Store
from modelmake.core.store.index import Index
from modelmake.core.worker.job import Job
from modelmake.rules.inputs.download import is_remote
from modelmake.runtime import model_file
from modelmake.stages.compare import Side
from modelmake.stages.measure.loading import first_model, unpacked
from modelmake.stages.samples import Sample, stored_samples
from modelmake.workspace.artifacts import find_artifact, names_target, states
from modelmake.workspace.fetch import local_file
from modelmake.workspace.selection import Selection
from modelmake.workspace.workspace import Workspace

_MOST_SAMPLES = 32


class Sides:
    """Resolves names to models. Copies go into `scratch`, and last until `stack` is closed."""

    def __init__(self, scratch: Path, stack: ExitStack) -> None:
        self.job = Job(Store(store_folder()), scratch, scratch)
        self._stack = stack
        self._targets: list[str] = []
        self._verdicts: list[Verdict] = []

    def named(self, selection: Selection) -> list[Side]:
        """The models, in order. One target alone comes after the version that it replaced."""
        names = self._narrowed(selection) if selection.tags or selection.excluded else selection.patterns
        sides = [self._target(name) if self._is_target(name) else self._file(name) for name in names]
        if len(sides) > 1:
            return [self._with_baseline_figures(side) for side in sides]
        if not self._targets:
            raise UsageError(f"{names[0]} is no target, so it has no earlier version.\nName a second model.")
        return [self._previous(sides[0]), sides[0]]

    def samples(self) -> list[Sample]:
        """An even choice among the real inputs of the first target that was checked on some."""
        for name in self._targets:
            if check := self._workspace.targets.nodes[name].checks.get("full"):
                for where, leaf in check.action.leaves.items():
                    is_data = where.endswith(("samples", "calibration"))
                    if is_data and isinstance(leaf, Output) and (found := self._stored_samples(leaf)):
                        return found
        return []

    def _stored_samples(self, output: Output) -> list[Sample]:
        # They may be on the remote only.
        with suppress(DamageError):
            if result := LastResults(self._index, remember=False).last(output.action):
                bundle = self.job.store.bundle(result.record.outputs[output.name])
                step = math.ceil(len(bundle.data["names"]) / _MOST_SAMPLES) or 1
                return list(islice(stored_samples(self.job.store, bundle), 0, None, step))
        return []

    @cached_property
    def _workspace(self) -> Workspace:
        return Workspace(Path())

    @cached_property
    def _index(self) -> Index:
        return self._stack.enter_context(closing(Index(self._workspace.context.state_folder, create=False)))

    @cached_property
    def _outputs(self) -> OutputFolders:
        return OutputFolders(self._workspace.context, self.job.store, self._index)

    def _narrowed(self, selection: Selection) -> Sequence[str]:
        """The files that are named, and then the targets that `--tag` and `--exclude` leave."""
        files = [name for name in selection.patterns if is_remote(name) or Path(name).exists()]
        patterns = tuple(name for name in selection.patterns if name not in files)
        targets = self._workspace.targets.names(replace(selection, patterns=patterns))
        if not targets:
            raise UsageError("--exclude leaves no target to compare.")
        return [*files, *(f"//{name}" for name in targets)]

    def _is_target(self, name: str) -> bool:
        if is_remote(name) or Path(name).is_file():
            return False
        try:
            return names_target(name, Path()) and bool(self._workspace.node(name))
        except UsageError:
            if Path(name).is_dir():
                return False
            raise

    def _target(self, given: str) -> Side:
        path, plugins = find_artifact(given, Path())
        node = self._workspace.node(given)
        state = states(self._workspace, [f"//{node.name}"])[node.name]
        folder = self._outputs.folder(node.name)
        self._targets.append(node.name)
        self._verdicts += state.gates
        manifest, bundle = read_manifest(folder) or {}, None
        with suppress(DamageError):
            bundle = self.job.store.bundle(self._outputs.published(node.name)[0] or "")
        path = model_file(self._model_in(folder, path, manifest))
        return Side(
            node.name,
            path,
            state.size or 0,
            is_whole=True,
            manifest=manifest,
            metrics=state.metrics,
            bundle=bundle,
            plugins=plugins,
        )

    def _previous(self, present: Side) -> Side:
        _, previous = self._outputs.published(present.name)
        if previous is None:
            raise ModelmakeError(
                f'this checkout has published no other version of "{present.name}".\nName a second model.'
            )
        manifest = previous["manifest"] or {}
        try:
            bundle = self.job.store.bundle(previous["bundle"])
            path = unpacked(self.job, bundle, folder := Path(mkdtemp(dir=self.job.scratch)))
        except DamageError:
            raise ModelmakeError(
                f'the earlier version of "{present.name}" is no longer in the store.\nName a second model.'
            ) from None
        path = model_file(path if self._workspace.targets.nodes[present.name].is_model else folder)
        return replace(
            present,
            name=f"{present.name} (before)",
            path=path,
            size=bundle.size,
            manifest=manifest,
            metrics=manifest.get("metrics", {}),
            bundle=bundle,
        )

    def _file(self, name: str) -> Side:
        given = self._stack.enter_context(local_file(name))
        is_folder = given.is_dir()
        manifest = (read_manifest(given) or {}) if is_folder else manifest_of(given.absolute())
        listed = manifest.get("files", {})
        first = given / next(iter(listed)) if is_folder and listed and "parts" in manifest else given
        path = model_file(self._model_in(given, first, manifest) if is_folder else given)
        # A file that has been replaced since is not the one that the manifest describes.
        hashes = [file.get("hash") for file in listed.values()]
        if hash_file(first if first.is_file() else path) not in hashes:
            manifest = {}
        if is_folder:
            files = [given / file for file in listed] if manifest else list(given.iterdir())
        else:
            files = [path, path.with_name(f"{path.name}.data"), path.with_name(f"{path.name}_data")]
            files += [path.with_suffix(".bin")] if path.suffix == ".xml" else []
        size = sum(file.stat().st_size for file in files if file.is_file() and file.name != MANIFEST)
        # Of a package's variants, only the first was measured.
        metrics = manifest.get("metrics", {}) if is_folder or "client" not in manifest else {}
        if not is_folder and len(manifest.get("parts", ())) > 1:
            manifest = {}
        return Side(name=name, path=path, size=size, is_whole=is_folder, manifest=manifest, metrics=metrics)

    def _model_in(self, folder: Path, first: Path, manifest: Mapping[str, Any]) -> Path:
        if manifest.get("archive"):
            folder = Path(mkdtemp(dir=self.job.scratch))
        return first_model(first, manifest, folder)

    def _with_baseline_figures(self, side: Side) -> Side:
        """A model with no gates of its own may have been measured as another's baseline."""
        figures = {
            verdict["name"]: verdict["baseline"]["value"]
            for verdict in self._verdicts
            if verdict["kind"] == "metric"
            and verdict.get("baseline", {}).get("name") == side.name.removeprefix("./")
        }
        return replace(side, metrics=figures | dict(side.metrics))
