"""Reading and judging on a dask.distributed cluster. Its workers must see the files at the same paths."""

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
from echowatch.pipeline.infer import Judged, WorkerContext, judge_windows, read_files, try_engine
from echowatch.pipeline.read import ReadResult
from echowatch.workers.pool import WorkerLost

log = logging.getLogger(__name__)
T = TypeVar("T")
CONNECT_WITHIN_S = 10
COUNT_WORKERS_EVERY_S = 5


def _same(kit: WorkerContext) -> WorkerContext:
    return kit


def _read_shared(kit: WorkerContext, files: Sequence[QueuedFile]) -> list[ReadResult]:
    """A worker without the archive would otherwise reject all of it."""
    if not files[0].path.parent.is_dir():
        raise ConfigError(f"a worker cannot see {files[0].path.parent}: mount the archive at that path on every node")
    return read_files(kit, files)


class DaskExecutor:
    def __init__(self, address: str, kit: WorkerContext) -> None:
        try:
            self._client = Client(address, timeout=CONNECT_WITHIN_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ConfigError(f"--scheduler: no dask scheduler answers at {address}") from error
        self.bundle, self._executor = kit.bundle, self._client.get_executor(pure=False)
        self._threads, self._counted = 0, 0.0
        try:
            if not self._client.nthreads():
                log.warning("waiting for the scheduler's first worker")
            self._share(kit)
            self._share(replace(kit, backend=self._submit(try_engine, []).result().backend))
        except BaseException:
            self.close()
            raise

    @property
    def width(self) -> int:
        """Workers come and go."""
        if time.monotonic() - self._counted > COUNT_WORKERS_EVERY_S:
            self._threads, self._counted = sum(self._client.nthreads().values()), time.monotonic()
        return max(self._threads, 1)

    def read(self, files: Sequence[QueuedFile]) -> Future[list[ReadResult]]:
        return self._submit(_read_shared, files)

    def judge(self, windows: Sequence[Window]) -> Future[Judged]:
        return self._submit(judge_windows, windows)

    def close(self) -> None:
        self._client.close()

    def _share(self, kit: WorkerContext) -> None:
        """As a task's result and not as scattered data, it can be made again if its workers die."""
        self._kit = self._client.submit(_same, kit, pure=False)

    def _submit(self, stage: Callable[[WorkerContext, Any], T], batch: Sequence[Any]) -> Future[T]:
        def settle(remote: Future[T]) -> None:
            error = remote.exception() if not remote.cancelled() else EchowatchError("the dask scheduler went away")
            if error:
                own.set_exception(WorkerLost("died") if isinstance(error, KilledWorker) else error)
            else:
                own.set_result(remote.result())

        own: Future[T] = Future()
        self._executor.submit(stage, self._kit, _Opaque(batch)).add_done_callback(settle)
        return own


class _Opaque(Sequence[Any]):
    """Dask searches plain lists and dataclasses for tasks, which is slow and rebuilds them."""

    def __init__(self, items: Sequence[Any]) -> None:
        self._items = items

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    def __len__(self) -> int:
        return len(self._items)
