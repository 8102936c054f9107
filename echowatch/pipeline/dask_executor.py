"""An executor on a dask.distributed cluster. Its workers must see the files at the same paths."""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

from distributed import Client, KilledWorker

from echowatch.catalog.inputs.ledger import QueuedFile
from echowatch.core.records import Window
from echowatch.errors import ConfigError, EchowatchError
from echowatch.pipeline.infer import (
    InferenceResult,
    WorkerContext,
    infer,
    load_engine,
    read_shared_files,
    start_fork_server,
)
from echowatch.pipeline.read import ReadResult
from echowatch.workers.pool import ProcessPool, WorkerLost

log = logging.getLogger(__name__)

T = TypeVar("T")
CONNECT_WITHIN_S = 10
COUNT_WORKERS_EVERY_S = 2
# A healthy worker reports to the scheduler at least every five seconds.
LEAST_SILENCE_S = 10
MOST_THREADS = 1024

_shared_fork_server, _starting = cache(start_fork_server), threading.Lock()


class DaskExecutor:
    """Reads and infers on the workers of the dask scheduler at `address`.

    Each worker does that in child processes, which it ends if they make no progress for `timeout_s`. A worker that is
    itself silent for that long is taken out of the cluster, and dask gives its tasks to the others.
    """

    def __init__(self, address: str, context: WorkerContext, timeout_s: float) -> None:
        try:
            self._client = Client(address, timeout=CONNECT_WITHIN_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ConfigError(f"--scheduler: no dask scheduler answers at {address}") from error
        self._executor = self._client.get_executor(pure=False)
        self._timeout_s, self._closed = timeout_s, threading.Event()
        self._threads: int | None = None
        try:
            threading.Thread(target=self._watch_workers, name="dask workers", daemon=True).start()
            self._share(context)
            self._share(replace(context, backend=self._submit(load_engine, []).result().backend))
        except BaseException:
            self.close()
            raise

    @property
    def workers(self) -> int:
        return self._threads or 1

    def read(self, files: Sequence[QueuedFile]) -> Future[list[ReadResult]]:
        return self._submit(read_shared_files, files)

    def infer(self, windows: Sequence[Window]) -> Future[InferenceResult]:
        return self._submit(infer, windows)

    def close(self) -> None:
        self._closed.set()
        self._client.close()

    def _watch_workers(self) -> None:
        heard: dict[tuple[str, float], float] = {}
        while not self._closed.is_set():
            with suppress(OSError, RuntimeError):  # the tasks themselves fail if the scheduler has gone
                workers, now = self._client.scheduler_info(n_workers=-1)["workers"], time.monotonic()
                heard = {(key := (name, each["last_seen"])): heard.get(key, now) for name, each in workers.items()}
                if not workers and self._threads != 0:
                    log.warning("waiting for the scheduler to have a worker")
                self._threads = sum(each["nthreads"] for each in workers.values())
                for (name, _), since in heard.items():
                    if now - since > max(self._timeout_s, LEAST_SILENCE_S):
                        log.warning("the dask worker %s has been silent for %.0f s, and is dropped", name, now - since)
                        self._client.sync(self._client.scheduler.unregister, address=name, stimulus_id="silent")  # type: ignore[union-attr]
            self._closed.wait(COUNT_WORKERS_EVERY_S)

    def _share(self, context: WorkerContext) -> None:
        """The context is a task's result, and not scattered data, so dask can make it again if its workers die."""
        self.context = context
        self._children = self._client.submit(_only_item, _Opaque([_Children(context, self._timeout_s)]), pure=False)

    def _submit(self, stage: Callable[[WorkerContext, Any], T], batch: Sequence[Any]) -> Future[T]:
        def pass_on(remote: Future[T]) -> None:
            error = remote.exception() if not remote.cancelled() else EchowatchError("the dask scheduler went away")
            if error:
                own.set_exception(WorkerLost("died") if isinstance(error, KilledWorker) else error)
            else:
                own.set_result(remote.result())

        own: Future[T] = Future()
        self._executor.submit(_Children.run, self._children, stage, _Opaque(batch)).add_done_callback(pass_on)
        return own


class _Children:
    """The child processes of one backfill on one dask worker. They end when dask forgets this object."""

    def __init__(self, context: WorkerContext, timeout_s: float) -> None:
        self._context, self._timeout_s = context, timeout_s
        self._pool: ProcessPool | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Children, (self._context, self._timeout_s)

    def run(self, stage: Callable[[WorkerContext, Any], T], batch: Sequence[Any]) -> T:
        with _starting:
            if not self._pool:
                self._pool = ProcessPool(_shared_fork_server(False), MOST_THREADS, self._context, self._timeout_s)
                weakref.finalize(self, self._pool.stop_idle)
        return self._pool.submit(stage, list(batch)).result()


class _Opaque(Sequence[Any]):
    """Hides its items from dask, which would search lists and dataclasses for tasks and rebuild them slowly."""

    def __init__(self, items: Sequence[Any]) -> None:
        self._items = items

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    def __len__(self) -> int:
        return len(self._items)


def _only_item(items: Sequence[T]) -> T:
    return items[0]
