"""A Dask worker's side: runs one action in this machine's checkout, and reports all that it read."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import distributed

from modelmake.core.base.errors import ModelmakeError, StageError
from modelmake.core.base.paths import files_under
from modelmake.core.cache.explain import Comparison, summarize
from modelmake.core.cache.gc.local_store import enforce_bound
from modelmake.core.cache.gc.usage import using
from modelmake.core.graph.action import Code, Config, File
from modelmake.core.graph.events import Signals
from modelmake.core.inputs.resolver import InputResolver
from modelmake.core.inputs.snapshot import Snapshot
from modelmake.core.remote.client import RemoteClient, UnavailableError
from modelmake.core.remote.transfers import Transfers
from modelmake.core.run.cluster.messages import GivenPins, TaskRequest, TaskResponse
from modelmake.core.run.executor import Executor
from modelmake.core.run.input_changes import after_run
from modelmake.core.settings.context import Context, store_folder
from modelmake.core.settings.options import BuildOptions
from modelmake.core.settings.remote import remote_settings
from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle
from modelmake.core.store.index import Index
from modelmake.core.worker.monitor import Outcome
from modelmake.core.worker.pool import Pool

_LARGEST_LOG_FILE = 8 << 20
_POLL_SECONDS = 0.2
_POOL = Pool()
"""The fork servers that all tasks share."""


def run(request: TaskRequest) -> TaskResponse:
    """The Dask task: run the requested action, or say why this worker cannot."""
    response = TaskResponse()
    try:
        with ExitStack() as stack:
            _run(request, response, stack)
    except UnavailableError:
        return TaskResponse(response.refusal)
    except (ModelmakeError, OSError) as error:
        return TaskResponse(response.refusal or str(error))
    return response


def _run(request: TaskRequest, response: TaskResponse, stack: ExitStack) -> None:
    action, root, pins = request.action, _checkout(request), GivenPins(request.inputs)
    context = Context(root, root / request.build_folder, store_folder(), pins, request.ignore_packages)
    store = Store(context.store_folder)
    stack.enter_context(using(store, context.state_folder, ()))
    if request.store_bound:
        stack.callback(enforce_bound, store, request.store_bound)
    snapshot = Snapshot(context, stack.enter_context(closing(Index(context.state_folder))))
    transfers = _connect(request, response, store, stack)
    transfers.unpack(request.packed)
    resolver = InputResolver(
        snapshot, store, lambda output: request.upstream[output.action.name, output.name]
    )
    if differences := list(Comparison(action, store).inputs(request.inputs, resolver.inputs(action))):
        raise StageError(f"its inputs differ from ours: {summarize(differences)}")
    for encoded in request.packed.bundles.values():
        transfers.fetch(Bundle.decode(encoded).blobs(), store.is_intact)

    signals = stack.enter_context(_until_cancelled())
    executor = stack.enter_context(closing(Executor(store, response, signals, BuildOptions(jobs=1), _POOL)))
    outcome = executor.run_here(action, resolver)
    if outcome.damaged:
        raise StageError("it could not get the action's inputs from the remote cache")
    if outcome.fault or _is_machine_fault(outcome, action.timeout):
        raise StageError((outcome.fault or outcome.error or "").partition("\n")[0])
    if (after := after_run(action, resolver.inputs(action), resolver, outcome.reported)).changed:
        raise StageError("its inputs changed while the action ran")
    if outcome.outputs is not None:
        response.packed = transfers.send(outcome.outputs.values())
        store.count_as_added(outcome.outputs.values())
    response.outcome, response.read_set = replace(outcome, lazy=True), after.read_set
    response.log = dict(_log_files(context.log_folder(action.target) / action.label))


def _connect(request: TaskRequest, response: TaskResponse, store: Store, stack: ExitStack) -> Transfers:
    settings = remote_settings({"MODELMAKE_REMOTE": request.remote, **os.environ})
    if not (settings and settings.writable):
        raise StageError("it may not write to the remote cache")
    client = stack.enter_context(closing(RemoteClient(settings, partial(setattr, response, "refusal"))))
    stack.enter_context(client.blocking())
    return stack.enter_context(closing(Transfers(store, client, sha256=request.sha256)))


def _log_files(folder: Path) -> Iterator[tuple[str, bytes]]:
    with suppress(OSError):
        for name in files_under(folder):
            if (folder / name).stat().st_size <= _LARGEST_LOG_FILE:
                yield name, (folder / name).read_bytes()


def _checkout(request: TaskRequest) -> Path:
    """The workspace to run in: MODELMAKE_WORKSPACE, the current folder, or the caller's on a shared disk."""
    given = os.environ.get("MODELMAKE_WORKSPACE")
    places = [Path(given).expanduser()] if given else [Path.cwd(), request.root]
    folders = [folder.resolve() for folder in places if (folder / request.action.project / "rules").is_dir()]
    if not folders:
        raise StageError("it has no checkout of the workspace. Start it in one, or set MODELMAKE_WORKSPACE")
    leaves = request.action.leaves.values()
    named = [leaf.path for leaf in leaves if isinstance(leaf, File | Config)]
    named += [leaf.file for leaf in leaves if isinstance(leaf, Code) and leaf.file]
    # The worker may have been started in another project, so prefer the folder with the action's files.
    return min(folders, key=lambda folder: sum(not (folder / name).exists() for name in named))


def _is_machine_fault(outcome: Outcome, timeout: float | None) -> bool:
    """Whether the stage was killed, or its libraries did not load. The read set would not show that."""
    if outcome.outputs is not None or (timeout and outcome.seconds > timeout):
        return False
    return outcome.traceback is None or not outcome.is_preloaded or not outcome.reported.modules


@contextmanager
def _until_cancelled() -> Iterator[Signals]:
    """Signals that are set when the caller cancels or dies. Dask only marks the task, and lets it run."""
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
