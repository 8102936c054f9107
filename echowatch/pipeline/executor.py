"""Who does the reading and the judging on this machine."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import NamedTuple, Protocol

from echowatch.catalog.inputs.ledger import QueuedFile
from echowatch.core.host import CPU_COUNT
from echowatch.core.records import Window
from echowatch.engines.bundle import Bundle
from echowatch.engines.choice import Backend
from echowatch.errors import EngineError
from echowatch.pipeline.infer import Judged, WorkerContext, judge_windows, read_files, try_engine
from echowatch.pipeline.read import ReadResult
from echowatch.streams.stream import Stream
from echowatch.workers.pool import ForkServer, ProcessPool, WorkerLost

# Work at the lowest priority may rightly get little time, and an engine may rightly be slow to build.
MEEK_PATIENCE = 15
# A scene uses every core, but not all of the time.
SCENES_AT_ONCE = 2
# Each holds a context of its own on the card.
GPU_PROCESSES = 4
# A daemon's streams are light, and each has its own processes.
LIVE_PROCESSES = 8


class Executor(Protocol):
    """A future fails with `WorkerLost` if the process that was doing it did."""

    bundle: Bundle

    @property
    def width(self) -> int:
        """How many things it can do at once."""

    def read(self, files: Sequence[QueuedFile]) -> Future[list[ReadResult]]: ...

    def judge(self, windows: Sequence[Window]) -> Future[Judged]: ...

    def close(self) -> None: ...


class Staffing(NamedTuple):
    width: int
    gpu_judges: int
    patience_s: float
    niceness: int = 0


def live_staffing(stream: Stream, hang_s: float) -> Staffing:
    """A scene takes minutes of every core, so scenes come one at a time and give way to the other streams."""
    needs = stream.resources
    return Staffing(min(CPU_COUNT, needs.live_workers), 1, hang_s * needs.timeout_factor, needs.niceness)


def backfill_staffing(stream: Stream, hang_s: float, workers: int | None) -> Staffing:
    width = workers or min(stream.resources.job_workers, CPU_COUNT)
    return Staffing(width, min(width, GPU_PROCESSES), hang_s * MEEK_PATIENCE)


class LocalExecutor:
    """Files and models meet native code only in child processes. On the CPU each does both stages."""

    def __init__(
        self,
        fork_server: ForkServer,
        kit: WorkerContext,
        staffing: Staffing,
        on_advance: Callable[[], None] = lambda: None,
    ) -> None:
        """Raises EngineError unless the model passes its probes."""
        self.bundle, self.width, self._reads_scenes = (
            kit.bundle,
            staffing.width,
            kit.stream.resources.network_stage == "read",
        )
        manner = staffing.patience_s, staffing.niceness, on_advance
        self._readers = self._judges = ProcessPool(fork_server, self.width, kit, *manner)
        try:
            self.trial = self._readers.submit(try_engine, None, staffing.patience_s * MEEK_PATIENCE).result()
        except BaseException as error:
            self.close()
            if isinstance(error, WorkerLost):
                raise EngineError(f"{kit.bundle.folder}: the process that was loading it {error}") from None
            raise
        # What `auto` came to in the first process holds for all, whose engine that process has also built.
        self._readers.shared = kit = replace(kit, backend=self.trial.backend)
        if kit.backend == Backend.TENSORRT and not self._reads_scenes:
            self._readers.rest()
            self._judges = ProcessPool(fork_server, staffing.gpu_judges, kit, *manner)
            self._judges.submit(try_engine, None)  # so that the first input finds it loaded

    def read(self, files: Sequence[QueuedFile]) -> Future[list[ReadResult]]:
        return self._readers.submit(read_files, files)

    def judge(self, windows: Sequence[Window]) -> Future[Judged]:
        return self._judges.submit(judge_windows, windows)

    def rest(self, expects_more: bool) -> None:
        """Give memory back. A process that is kept spares the next input the loading of its libraries."""
        self._readers.rest(keep=int(expects_more and not self._reads_scenes))

    def close(self) -> None:
        self._readers.close()
        self._judges.close()
