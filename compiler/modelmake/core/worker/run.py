"""A worker's life: take an order, call the stage with its reads tracked, and report."""

import faulthandler
import importlib
import os
import socket
import sys
import threading
import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from modelmake.core.action import substitute
from modelmake.core.bundle import Bundle
from modelmake.core.errors import DamageError
from modelmake.core.failures import describe
from modelmake.core.job import THREADS, Job
from modelmake.core.keys import members
from modelmake.core.reads import compound
from modelmake.core.store import Store
from modelmake.core.worker.portable import portable
from modelmake.core.worker.preloaded import Preloaded
from modelmake.core.worker.protocol import LOG_FILE, Delivery, Order, line
from modelmake.core.worker.tracker import Tracker
from modelmake.core.worker.watch import watch


class _Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._lock = threading.RLock()
        os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.RLock()))

    def send(self, *message: object) -> None:
        with self._lock:
            self._connection.sendall(line(*message))


@dataclass
class _TrackedJob(Job):
    channel: _Channel
    tracker: Tracker
    order: Order
    _bundles: dict[int, tuple[str, Bundle]] = field(default_factory=dict)
    _extracted: dict[Path, tuple[str, Bundle]] = field(default_factory=dict)

    @property
    def shared(self) -> Path:
        return self.scratch.parent.parent / "shared"

    def progress(self, text: str) -> None:
        self.channel.send("progress", text)

    def warn(self, text: str) -> None:
        print(f"warning: {text}")
        self.channel.send("warning", portable(text, self.order))

    def notice(self, text: str) -> None:
        print(text)
        self.channel.send("notice", text)

    def do_not_cache(self, fault: str) -> None:
        self.channel.send("fault", fault)

    def consult(self, bundle: Bundle, member: str | None = None, *, why: str = "") -> None:
        self.tracker.note(compound("member", self._bundles[id(bundle)][0], member), why=why)

    def sibling(self, path: Path, name: str) -> Path:
        sibling = path.parent / name
        for folder, (where, bundle) in self._extracted.items():
            if path.is_relative_to(folder):
                member = os.path.relpath(sibling, folder)
                self.tracker.note(compound("member", where, member))
                if member in bundle.files and not sibling.exists():
                    self.store.extract({member: bundle.files[member]}, folder)
                return sibling
        self.tracker.read("file", sibling)
        return sibling

    def receive(self, where: str, value: Any) -> Any:
        """Turn an input's value into what the stage is given."""
        if not isinstance(value, Delivery):
            return value
        bundle = self.store.bundle(value.bundle)
        if value.member is None:
            self._bundles[id(bundle)] = (where, bundle)
            return bundle
        folder = self.scratch.parent / "inputs" / str(len(self._extracted))
        self._extracted[folder] = (where, bundle)
        self.store.extract(members(bundle, value.member), folder)
        return folder / value.member


def work(connection: socket.socket, order: Order, preloaded: Preloaded) -> None:
    channel = _Channel(connection)
    if preloaded.is_outdated():
        channel.send("outdated")
        return
    channel.send("started")
    outcome: tuple[object, ...]
    try:
        _enter(order, preloaded)
        if preloaded.failure:
            raise preloaded.failure
        outcome = ("outputs", _call_stage(channel, order, preloaded))
    except BaseException as error:
        trace = "".join(traceback.format_exception(error))
        damaged = isinstance(error, DamageError)
        outcome = ("damage" if damaged else "error", describe(error, order.root), trace)
        with suppress(OSError, ValueError):
            print(f"\n{trace}", file=sys.__stderr__)
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
    channel.send(*outcome)


def _enter(order: Order, preloaded: Preloaded) -> None:
    order.scratch.mkdir(parents=True)
    order.log_folder.mkdir(parents=True, exist_ok=True)
    with open(order.log_folder / LOG_FILE, "ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    faulthandler.enable()
    os.chdir(order.root / order.project)
    for name in os.environ.keys() - order.environment.keys() - preloaded.variables:
        del os.environ[name]
    os.environ.update(order.environment, PWD=os.getcwd())
    if order.gives_way:
        os.nice(10)
    if order.threads:
        os.environ.setdefault(THREADS, str(order.threads))
    sys.argv[:] = ["modelmake"]


def _call_stage(channel: _Channel, order: Order, preloaded: Preloaded) -> dict[str, str]:
    store = Store(order.store_folder, order.scratch.parent)
    tracker = Tracker(order, channel.send, preloaded)
    job = _TrackedJob(store, order.scratch, order.log_folder, channel, tracker, order)
    values = {where: job.receive(where, value) for where, value in order.values.items()}
    args = {name: substitute(value, name, values) for name, value in order.args.items()}
    with tracker.tracking():
        watch(tracker)
        module, _, function = order.stage.partition(":")
        outputs = getattr(importlib.import_module(module), function)(job, **args)
    return {name: store.put_bundle(bundle) for name, bundle in outputs.items()}
