"""An executor on a dask.distributed cluster. Its workers must see the files at the same paths."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, TypeVar

from distributed import Client, KilledWorker

from echowatch.catalog.inputs.ledger import QueuedFile
from echowatch.core.records import Window
from echowatch.errors import ConfigError, EchowatchError
from echowatch.pipeline.infer import InferenceResult, WorkerContext, infer, load_engine, read_files
from echowatch.pipeline.read import ReadResult
from echowatch.workers.pool import WorkerLost

log = logging.getLogger(__name__)

T = TypeVar("T")
CONNECT_WITHIN_S = 10
COUNT_WORKERS_EVERY_S = 5


class DaskExecutor:
    """Reads and infers on the workers of the dask scheduler at `address`."""

    def __init__(self, address: str, context: WorkerContext) -> None:
        try:
            self._client = Client(address, timeout=CONNECT_WITHIN_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ConfigError(f"--scheduler: no dask scheduler answers at {address}") from error
        self._executor = self._client.get_executor(pure=False)
        self._threads, self._counted = 0, 0.0
        try:
            if not self._client.nthreads():
                log.warning("waiting for the scheduler's first worker")
            self._share(context)
            self._share(replace(context, backend=self._submit(load_engine, []).result().backend))
        except BaseException:
            self.close()
            raise

    @property
    def workers(self) -> int:
        if time.monotonic() - self._counted > COUNT_WORKERS_EVERY_S:
            self._threads, self._counted = sum(self._client.nthreads().values()), time.monotonic()
        return max(self._threads, 1)

    def read(self, files: Sequence[QueuedFile]) -> Future[list[ReadResult]]:
        return self._submit(_read_shared_files, files)

    def infer(self, windows: Sequence[Window]) -> Future[InferenceResult]:
        return self._submit(infer, windows)

    def close(self) -> None:
        self._client.close()

    def _share(self, context: WorkerContext) -> None:
        """The context is a task's result, and not scattered data, so dask can make it again if its workers die."""
        self.context = context
        self._remote_context = self._client.submit(_only_item, _Opaque([context]), pure=False)

    def _submit(self, stage: Callable[[WorkerContext, Any], T], batch: Sequence[Any]) -> Future[T]:
        def pass_on(remote: Future[T]) -> None:
            error = remote.exception() if not remote.cancelled() else EchowatchError("the dask scheduler went away")
            if error:
                own.set_exception(WorkerLost("died") if isinstance(error, KilledWorker) else error)
            else:
                own.set_result(remote.result())

        own: Future[T] = Future()
        self._executor.submit(stage, self._remote_context, _Opaque(batch)).add_done_callback(pass_on)
        return own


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


def _read_shared_files(context: WorkerContext, files: Sequence[QueuedFile]) -> list[ReadResult]:
    """Without this check, a worker that cannot see the archive would reject every file in it."""
    if not files[0].path.parent.is_dir():
        raise ConfigError(f"a worker cannot see {files[0].path.parent}: mount the archive at that path on every node")
    return read_files(context, files)
