"""A Dask worker's side: run one action in this machine's checkout, and report all that it read."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import distributed

from modelmake.core.action import Code, Config, File, Output
from modelmake.core.bundle import Bundle
from modelmake.core.causes import Comparison, summarize
from modelmake.core.cluster.errand import Errand, GivenPins, Report
from modelmake.core.context import Context, store_folder
from modelmake.core.errors import ModelmakeError, StageError
from modelmake.core.events import Signals
from modelmake.core.executor import Executor
from modelmake.core.index import Index
from modelmake.core.keys import Valuer
from modelmake.core.paths import files_under
from modelmake.core.pool import Outcome, Pool
from modelmake.core.remote.depot import Depot
from modelmake.core.remote.line import Line, UnavailableError
from modelmake.core.remote.settings import remote_settings
from modelmake.core.snapshot import Snapshot
from modelmake.core.store import Store
from modelmake.core.upkeep.local import enforce_bound
from modelmake.core.upkeep.usage import Usage

_LARGEST_LOG_FILE = 8 << 20
_POLL_SECONDS = 0.2

# Each of Dask's threads keeps its own fork servers warm from one errand to the next.
_thread = threading.local()


def run(errand: Errand) -> Report:
    report = Report()
    try:
        _Attempt(errand, report).run()
    except UnavailableError:
        return Report(report.refusal)
    except (ModelmakeError, OSError) as error:
        return Report(report.refusal or str(error))
    return report


class _Attempt:
    def __init__(self, errand: Errand, report: Report) -> None:
        self._errand = errand
        self._report = report
        root = _checkout(errand)
        self._context = Context(
            root, root / errand.build_folder, store_folder(), GivenPins(errand.facts), errand.ignore_packages
        )
        self._store = Store(self._context.store_folder)

    def run(self) -> None:
        errand, report, store = self._errand, self._report, self._store
        settings = remote_settings({"MODELMAKE_REMOTE": errand.remote, **os.environ})
        if not (settings and settings.writable):
            raise StageError("it may not write to the remote cache")
        with ExitStack() as stack:
            stack.enter_context(closing(Usage(store, self._context.state_folder, ())))
            if errand.store_bound:
                stack.callback(enforce_bound, store, errand.store_bound)
            index = stack.enter_context(closing(Index(self._context.state_folder)))
            line = stack.enter_context(closing(Line(settings, lambda why: setattr(report, "refusal", why))))
            stack.enter_context(line.awaited())
            depot = stack.enter_context(closing(Depot(store, line, strong=errand.strong)))
            depot.unpack(errand.parcel)
            before = Snapshot(self._context, index)
            self._check_inputs(before, index)
            for encoded in errand.parcel.bundles.values():
                depot.fetch(Bundle.decode(encoded).blobs(), store.is_intact)

            signals = stack.enter_context(_until_cancelled())
            executor = stack.enter_context(closing(Executor(store, report, signals, 1, None, _pool(before))))
            outcome = executor.run_here(errand.action, before, self._known)
            if outcome.damaged:
                raise StageError("it could not get the action's inputs from the remote cache")
            if outcome.fault or _is_machine_fault(outcome, errand.action.timeout):
                raise StageError((outcome.fault or outcome.error or "").partition("\n")[0])

            now = Snapshot(self._context, index)
            valuer = self._check_inputs(now, index)
            report.readings, moved = outcome.journal.settle(now, lambda r: valuer.member(errand.action, r))
            touched = any(now.stamps.get(name) != stamp for name, stamp in before.stamps.items())
            if moved or touched or now.packages.folders != before.packages.folders:
                raise StageError("its inputs changed while the action ran")
            if outcome.outputs is not None:
                report.parcel = depot.send(outcome.outputs.values())
                store.added += sum(store.bundle(name).size for name in outcome.outputs.values())
            report.outcome, report.log = replace(outcome, lazy=True), dict(self._log())

    def _known(self, output: Output) -> str:
        return self._errand.inputs[output.action.target, output.action.label, output.name]

    def _check_inputs(self, snapshot: Snapshot, index: Index) -> Valuer:
        action, valuer = self._errand.action, Valuer(snapshot, self._store, index, self._known)
        comparison = Comparison(action, self._store, lambda _: ())
        if differences := summarize(list(comparison.facts(self._errand.facts, valuer.facts(action)))):
            raise StageError(f"its inputs differ from ours: {differences}")
        return valuer

    def _log(self) -> Iterator[tuple[str, bytes]]:
        folder = self._context.log_folder(self._errand.action.target) / self._errand.action.label
        with suppress(OSError):
            for name in files_under(folder):
                if (folder / name).stat().st_size <= _LARGEST_LOG_FILE:
                    yield name, (folder / name).read_bytes()


def _checkout(errand: Errand) -> Path:
    """The one that the worker was told of or started in, or else the caller's own, on a shared disk."""
    given = os.environ.get("MODELMAKE_WORKSPACE")
    places = [Path(given).expanduser()] if given else [Path.cwd(), errand.root]
    folders = [folder.resolve() for folder in places if (folder / errand.action.project / "rules").is_dir()]
    if not folders:
        raise StageError("it has no checkout of the workspace. Start it in one, or set MODELMAKE_WORKSPACE")
    leaves = errand.action.leaves.values()
    named = [leaf.path for leaf in leaves if isinstance(leaf, File | Config)]
    named += [leaf.file for leaf in leaves if isinstance(leaf, Code) and leaf.file]
    # It may have been started in another project.
    return min(folders, key=lambda folder: sum(not (folder / name).exists() for name in named))


def _is_machine_fault(outcome: Outcome, timeout: float | None) -> bool:
    """Whether the stage was killed, or its libraries did not load. No read would show why."""
    if outcome.outputs is not None or (timeout and outcome.seconds > timeout):
        return False
    return outcome.traceback is None or not outcome.journal.modules


def _pool(snapshot: Snapshot) -> Pool:
    """A fork server holds what it imported, so it must not outlive an upgrade."""
    packages = snapshot.packages
    installed = (snapshot.value("modelmake:"), {name: packages.version(name) for name in packages.folders})
    if getattr(_thread, "installed", None) != installed:
        if hasattr(_thread, "pool"):
            _thread.pool.close()
        _thread.installed, _thread.pool = installed, Pool()
    pool: Pool = _thread.pool
    return pool


@contextmanager
def _until_cancelled() -> Iterator[Signals]:
    """Dask cannot stop a running task. It only marks one whose caller has cancelled it, or has died."""
    worker, signals, done = distributed.get_worker(), Signals(), threading.Event()
    task = worker.state.tasks[worker.get_current_task()]

    def watch() -> None:
        while not done.wait(_POLL_SECONDS):
            if task.state == "cancelled":
                signals.cancelled.set()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield signals
    finally:
        done.set()
