"""Executors run the reading and the inference. The one here uses worker processes on this machine."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

from echowatch.catalog.inputs.ledger import QueuedFile
from echowatch.core.host import CPU_COUNT
from echowatch.core.records import Window
from echowatch.engines.choice import Backend
from echowatch.errors import EngineError
from echowatch.pipeline.infer import InferenceResult, WorkerContext, infer, load_engine, read_files
from echowatch.pipeline.read import ReadResult
from echowatch.streams.stream import Stream
from echowatch.workers.fork_server import ForkServer
from echowatch.workers.pool import ProcessPool, WorkerLost

# Work at the lowest priority may get little time, and an engine may be slow to build.
BACKGROUND_TIMEOUT_FACTOR = 15
# Each holds its own CUDA context on the card.
GPU_PROCESSES = 4


class Executor(Protocol):
    """Runs the first two stages. A future fails with `WorkerLost` if its process dies or hangs."""

    context: WorkerContext

    @property
    def workers(self) -> int:
        """How many tasks it can run at once."""

    def read(self, files: Sequence[QueuedFile]) -> Future[list[ReadResult]]:
        """Start to read the files."""

    def infer(self, windows: Sequence[Window]) -> Future[InferenceResult]:
        """Start to run the detector on the windows."""

    def close(self) -> None:
        """Cancel what is not finished, and free the workers."""


class PoolSettings(NamedTuple):
    """How many worker processes a stream gets, and on what terms."""

    workers: int
    gpu_workers: int
    timeout_s: float
    niceness: int = 0


def daemon_pool(stream: Stream, hang_s: float) -> PoolSettings:
    """Return the pool for a stream in the daemon, where it shares the machine with the others."""
    needs = stream.resources
    return PoolSettings(min(CPU_COUNT, needs.live_workers), 1, hang_s * needs.timeout_factor, needs.niceness)


def backfill_pool(stream: Stream, hang_s: float, workers: int | None) -> PoolSettings:
    """Return the pool for a backfill, which may use the whole machine."""
    workers = workers or min(CPU_COUNT, stream.resources.job_workers)
    return PoolSettings(workers, min(workers, GPU_PROCESSES), hang_s * BACKGROUND_TIMEOUT_FACTOR)


class LocalExecutor:
    """Reads and infers in worker processes, so that a crash in native code does not end the program.

    On the CPU each process does both stages. With a GPU, only a few hold the engine, and the others read.
    Making one raises EngineError unless the model passes its probes.
    """

    def __init__(
        self,
        fork_server: ForkServer,
        context: WorkerContext,
        pool: PoolSettings,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        new_pool = partial(ProcessPool, fork_server, pool.workers, context, pool.timeout_s, pool.niceness, on_progress)
        self.workers = pool.workers
        self._readers = self._inferrers = new_pool()
        try:
            loading = self._inferrers.submit(load_engine, None, pool.timeout_s * BACKGROUND_TIMEOUT_FACTOR)
            self.engine_info = loading.result()
        except BaseException as error:
            self.close()
            if isinstance(error, WorkerLost):
                raise EngineError(f"{context.bundle.folder}: the process that was loading it {error}") from None
            raise
        # The back end that `auto` chose in the first process holds for all the others.
        self.context = self._inferrers.context = replace(context, backend=self.engine_info.backend)
        if self.context.backend == Backend.TENSORRT and context.stream.resources.network_stage == "infer":
            self._inferrers.resize(pool.gpu_workers)
            self._readers = new_pool()

    def read(self, files: Sequence[QueuedFile]) -> Future[list[ReadResult]]:
        return self._readers.submit(read_files, files)

    def infer(self, windows: Sequence[Window]) -> Future[InferenceResult]:
        return self._inferrers.submit(infer, windows)

    def stop_idle(self, expects_more: bool) -> None:
        """End idle processes to free memory. One that is kept makes the next input quicker."""
        self._readers.stop_idle(keep=self.context.stream.resources.idle_workers if expects_more else 0)

    def close(self) -> None:
        self._readers.close()
        self._inferrers.close()
