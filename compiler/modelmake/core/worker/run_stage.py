"""What a worker does: it calls a stage with its reads tracked, and reports the outcome."""

import faulthandler
import gc
import importlib
import os
import resource
import socket
import sys
import threading
import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from modelmake.core.base.errors import DamageError
from modelmake.core.graph.action import substitute
from modelmake.core.inputs.module_paths import count_as_not_installed
from modelmake.core.inputs.reads.code import ModelmakeRead
from modelmake.core.inputs.reads.files import FileRead, ModuleRead
from modelmake.core.inputs.reads.members import MemberRead
from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle
from modelmake.core.tracking.hooks import hooked, tracking
from modelmake.core.tracking.tracker import Tracker
from modelmake.core.worker.error_messages import describe
from modelmake.core.worker.job import THREADS, Job
from modelmake.core.worker.own_code import OwnCode
from modelmake.core.worker.portable_paths import portable
from modelmake.core.worker.preloaded import Preloaded
from modelmake.core.worker.protocol import LOG_FILE, StoredInput, WorkRequest, encode_message, receive_request

_MOST_BYTES_TO_STAY = 768 << 20


class _Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._lock = threading.RLock()
        os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.RLock()))

    def send(self, *message: object) -> None:
        with self._lock:
            self._connection.sendall(encode_message(*message))


@dataclass
class _TrackedJob(Job):
    """The `Job` of a real worker, which reports to the main process."""

    channel: _Channel
    tracker: Tracker
    request: WorkRequest
    _bundles: dict[int, tuple[str, Bundle]] = field(default_factory=dict)
    _extracted: dict[Path, tuple[str, Bundle]] = field(default_factory=dict)

    @property
    def shared(self) -> Path:
        return self.scratch.parent.parent / "shared"

    @property
    def is_forced(self) -> bool:
        return self.request.is_forced

    def progress(self, text: str) -> None:
        self.channel.send("progress", text)

    def warn(self, text: str) -> None:
        print(f"warning: {text}")
        self.channel.send("warning", portable(text, self.request))

    def notice(self, text: str) -> None:
        print(text)
        self.channel.send("notice", text)

    def do_not_cache(self, fault: str) -> None:
        self.channel.send("fault", fault)

    def consult(self, bundle: Bundle, member: str | None = None, *, why: str = "") -> None:
        self.tracker.note(MemberRead.of_parts(self._bundles[id(bundle)][0], member), why=why)

    def sibling(self, path: Path, name: str) -> Path:
        sibling = path.parent / name
        for folder, (where, bundle) in self._extracted.items():
            if path.is_relative_to(folder):
                member = os.path.relpath(sibling, folder)
                self.tracker.note(MemberRead.of_parts(where, member))
                if member in bundle.files and not sibling.exists():
                    self.store.extract({member: bundle.files[member]}, folder)
                return sibling
        self.tracker.read(FileRead, sibling)
        return sibling

    def receive(self, where: str, value: Any) -> Any:
        """Turn an input's value into what the stage is given."""
        if not isinstance(value, StoredInput):
            return value
        bundle = self.store.bundle(value.bundle)
        if value.member is None:
            self._bundles[id(bundle)] = (where, bundle)
            return bundle
        folder = self.scratch.parent / "inputs" / str(len(self._extracted))
        self._extracted[folder] = (where, bundle)
        self.store.extract(bundle.subset(value.member).files, folder)
        return folder / value.member


def work(connection: socket.socket, request: WorkRequest, preloaded: Preloaded, own_code: OwnCode) -> None:
    """Run `request`, and those that follow it, for as long as each leaves its worker to the next."""
    channel = _Channel(connection)
    while _run(channel, request, preloaded, own_code):
        # A session that only a cycle holds would keep its memory while the worker waits.
        gc.collect()
        request = receive_request(connection)


def _run(channel: _Channel, request: WorkRequest, preloaded: Preloaded, own_code: OwnCode) -> bool:
    """Run one request, and tell whether the worker stays for another."""
    if preloaded.is_outdated() or own_code.is_outdated():
        channel.send("outdated")
        return False
    if not preloaded.is_usable:
        channel.send("unusable")
        return False
    channel.send("started")
    outcome: tuple[object, ...]
    stays, earlier_peak = False, _peak_memory() if request.shares_worker else 0
    try:
        _enter(request, preloaded)
        outputs, imported = _call_stage(channel, request, preloaded, own_code)
        peak = _peak_memory()
        if stays := request.shares_worker and peak < _MOST_BYTES_TO_STAY:
            channel.send("stays", *imported.difference(preloaded.modules))
        # Below the peak of an earlier action, this one's is not known.
        outcome = ("outputs", outputs, peak if peak > earlier_peak else 0)
    except BaseException as error:
        trace = "".join(traceback.format_exception(error))
        damaged = isinstance(error, DamageError)
        outcome = ("damage" if damaged else "error", describe(error, request.root), trace)
        with suppress(OSError, ValueError):
            print(f"\n{trace}", file=sys.__stderr__)
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
    channel.send(*outcome)
    return stays


def _peak_memory() -> int:
    """The most bytes that this process has held, or one of the children that it has waited for."""
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return peak if sys.platform == "darwin" else peak << 10


def _enter(request: WorkRequest, preloaded: Preloaded) -> None:
    """Set up the process for the action: its log, its folder and its environment."""
    request.scratch.mkdir(parents=True)
    request.log_folder.mkdir(parents=True, exist_ok=True)
    with open(request.log_folder / LOG_FILE, "ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    faulthandler.enable()
    os.chdir(request.root / request.project)
    for name in os.environ.keys() - request.environment.keys() - preloaded.variables:
        del os.environ[name]
    os.environ.update(request.environment, PWD=os.getcwd())
    # Importing modelmake has set it, but a program that calls `build` may have cleared its environment since.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    if request.low_priority:
        os.nice(10)
    if request.threads:
        os.environ.setdefault(THREADS, str(request.threads))
    sys.argv[:] = ["modelmake"]


def _call_stage(
    channel: _Channel, request: WorkRequest, preloaded: Preloaded, own_code: OwnCode
) -> tuple[dict[str, str], set[str]]:
    """The hash of each of the stage's outputs, and the top-level modules that it is known to have used."""
    store = Store(request.store_folder, request.scratch.parent)
    count_as_not_installed(request.store_folder)
    count_as_not_installed(request.build_folder)
    tracker = Tracker(request.root, request.project, request.build_folder, channel.send)
    for folder in (request.scratch.parent, request.log_folder, store.root):
        tracker.own_folder(folder)
    tracker.stored = tuple(f"{store.root}/{section}/" for section in ("blobs", "reads", "records"))
    tracker.note_modules(preloaded.modules)
    for file in preloaded.files:
        tracker.note_path(ModuleRead if file.endswith(".py") else FileRead, file)
    job = _TrackedJob(store, request.scratch, request.log_folder, channel, tracker, request)
    values = {where: job.receive(where, value) for where, value in request.values.items()}
    args = substitute(request.args, values)
    tracker.wants_store_thread = args.loads_stored_models
    with hooked(tracker) if args.reads_only_the_store else tracking(tracker):
        module, _, function = request.stage.partition(":")
        stage = getattr(importlib.import_module(module), function)
        # The two contracts differ if modelmake was upgraded under the process that made the key.
        has_contract = request.contract is not None and request.contract == args.contract
        own_code.report(
            [] if has_contract else [__name__, module],
            lambda path, value: tracker.note(ModelmakeRead.at(path), value),
        )
        outputs = stage(job, args)
    return {name: store.put_bundle(bundle) for name, bundle in outputs.items()}, tracker.installed.names
