"""The caller's side: sends an action to the cluster, and accepts the result if its reads match ours."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import distributed

from modelmake.core.base.errors import ModelmakeError, StoppedError
from modelmake.core.base.paths import workspace_path
from modelmake.core.base.scratch import remove
from modelmake.core.cache.explain import Comparison, summarize
from modelmake.core.cache.lookup import CacheLookup
from modelmake.core.graph.action import Action, output_of
from modelmake.core.remote.blob_format import PackedBundles
from modelmake.core.remote.client import UnavailableError
from modelmake.core.remote.session import RemoteSession
from modelmake.core.run.cluster import worker
from modelmake.core.run.cluster.messages import TaskRequest, TaskResponse
from modelmake.core.run.executor import Executor
from modelmake.core.store.blobs import stays_inside
from modelmake.core.tracking.reported_reads import ReportedReads
from modelmake.core.worker.monitor import Outcome

_SECONDS_TO_CONNECT = 10
_SECONDS_WITHOUT_WORKERS = 30
_POLL_SECONDS = 0.5


class _RunLocallyError(Exception):
    """The cluster gave no usable result. The message says why."""


class ClusterExecutor(Executor):
    """Runs actions on the cluster, or locally with a warning if it cannot."""

    def __init__(self, session: RemoteSession, *arguments: Any) -> None:
        """`arguments` are those of `Executor`."""
        super().__init__(*arguments)
        address = self.options.cluster
        self._session = session
        self._warnings: set[str] = set()
        self._abandoned = False
        # Dask would log a traceback for each error that we report ourselves.
        for name in ("distributed", "distributed.client"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        try:
            self._client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
            self.jobs = self.options.jobs or max(sum(self._client.nthreads().values()), self.jobs)
        except (OSError, ValueError) as error:
            raise ModelmakeError(
                f"cannot reach a Dask scheduler at {address}: {error}\n"
                "Start one with `dask scheduler`, or leave out --cluster."
            ) from error
        self._cleanup.callback(self._client.close)
        self._turns = threading.Semaphore(self.jobs)

    @contextmanager
    def turn(self, action: Action, lookup: CacheLookup) -> Iterator[None]:
        with self._turns:
            if self._signals.stopped.is_set():
                raise StoppedError
            yield

    def run(self, action: Action, lookup: CacheLookup) -> Outcome:
        try:
            # A failure of the remote has been reported already.
            with suppress(UnavailableError):
                if self._session.cache.client.writable and not (self._abandoned or action.is_timed):
                    remove(lookup.snapshot.context.log_folder(action.target) / action.label)
                    return self._accept(action, lookup, self._submit(self._request(action, lookup)))
        except _RunLocallyError as error:
            if str(error) not in self._warnings:
                self._warnings.add(str(error))
                self._listener.notice(f"{action.target}: {action.kind} runs on this machine, since {error}")
        with super().turn(action, lookup):
            return super().run(action, lookup)

    def _request(self, action: Action, lookup: CacheLookup) -> TaskRequest:
        context, settings = lookup.snapshot.context, self._session.settings
        outputs = filter(None, map(output_of, action.leaves.values()))
        upstream = {(o.action.name, o.name): lookup.known(o) for o in outputs}
        self._session.uploader.wait(action.upstream)
        with self._session.cache.client.blocking():
            for source in action.upstream:
                self._session.cache.locate(lookup.resolved[source])
            packed = self._session.cache.transfers.send(upstream.values())
        return TaskRequest(
            action=replace(action),  # A copy, without its cached list of upstream actions.
            inputs=lookup.resolver.inputs(action),
            upstream=upstream,
            packed=packed,
            root=context.root,
            build_folder=Path(workspace_path(context.root, context.build_folder)),
            ignore_packages=context.ignore_packages,
            store_bound=context.store_bound,
            remote=settings.label,
            sha256=bool(settings.key),
        )

    def _submit(self, request: TaskRequest) -> TaskResponse:
        """Run a task and wait for it. If a worker is lost, Dask moves the task to another."""
        name = f"modelmake-{request.action.kind}-{os.urandom(8).hex()}"
        try:
            future = self._client.submit(worker.run, request, key=name)
            last_had_workers = time.monotonic()
            while not self._signals.cancelled.is_set():
                with suppress(TimeoutError):
                    response: TaskResponse = future.result(_POLL_SECONDS)
                    return response
                if self._client.status == "running" and self._client.nthreads():
                    last_had_workers = time.monotonic()
                elif self._abandoned or time.monotonic() - last_had_workers > _SECONDS_WITHOUT_WORKERS:
                    self._abandoned = True
                    raise _RunLocallyError(f"the cluster has had no worker for {_SECONDS_WITHOUT_WORKERS} s.")
        except _RunLocallyError:
            raise
        except distributed.KilledWorker as error:
            raise _RunLocallyError("each worker that tried it was lost.") from error
        except Exception as error:
            if not self._signals.cancelled.is_set():
                if self._client.status != "running":
                    self._abandoned = True
                    raise _RunLocallyError("the cluster's scheduler was lost.") from error
                said = str(error).partition("\n")[0].rstrip(".")
                raise _RunLocallyError(
                    f"the cluster failed: {type(error).__name__}: {said}.\n"
                    "Its scheduler and its workers need the same modelmake as this machine."
                ) from error
        raise StoppedError

    def _accept(self, action: Action, lookup: CacheLookup, response: TaskResponse) -> Outcome:
        if response.outcome is None:
            raise _RunLocallyError(f"a worker could not: {(response.refusal or '').rstrip('.')}.")
        ours = lookup.resolver.read_set(action, response.read_set)
        if ours != response.read_set:
            comparison = Comparison(action, self.store)
            differences = summarize(list(comparison.read_set(ours, response.read_set, {})))
            raise _RunLocallyError(f"what a worker read differs from ours: {differences}.")
        if response.packed:
            self._receive(response.packed, check_blobs=lookup.check_blobs)
        for text in response.notices:
            self._listener.notice(text)
        folder = lookup.snapshot.context.log_folder(action.target) / action.label
        for name in filter(stays_inside, response.log):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(response.log[name])
        # The worker's stamps mean nothing here. These values are checked again, as a local worker's are.
        reported = ReportedReads(dict(ours), notes=response.outcome.reported.notes)
        return replace(response.outcome, reported=reported)

    def _receive(self, packed: PackedBundles, *, check_blobs: bool) -> None:
        """Store a worker's bundles. With `check_blobs`, fetch them too: a worker checks only sizes."""
        transfers = self._session.cache.transfers
        transfers.unpack(packed)
        if not check_blobs:
            return
        blobs = {blob for name in packed.bundles for blob in self.store.bundle(name).blobs()}
        with self._session.cache.client.blocking():
            transfers.fetch(blobs, self.store.is_intact)
        if not all(self.store.is_intact(blob.hash) for blob in blobs):
            raise _RunLocallyError("a worker's result is damaged on the remote cache.")
