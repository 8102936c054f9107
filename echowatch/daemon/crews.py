"""Who does the reading and the judging on this machine."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import Protocol

from echowatch.catalog.ledger import QueuedFile
from echowatch.cores import CPU_COUNT
from echowatch.daemon.children import Children, Nursery
from echowatch.daemon.intake import Arrival
from echowatch.daemon.process import LOWEST_PRIORITY
from echowatch.daemon.stages import Judged, Kit, judge_windows, judge_with, read_files
from echowatch.engines.bundle import Bundle
from echowatch.engines.choice import Backend
from echowatch.engines.engine import Engine
from echowatch.records import Window

# Work at the lowest priority may rightly get little time.
MEEK_PATIENCE = 15
# A scene uses every core, but not all of the time.
SCENES_AT_ONCE = 2
# Each holds a context of its own on the card.
GPU_PROCESSES = 4
# A daemon's streams are light, and each has its own readers.
LIVE_READERS = 8


class Crew(Protocol):
    """A future fails with `Died` if the process that was doing it did."""

    bundle: Bundle

    @property
    def width(self) -> int:
        """How many things it can do at once."""

    def read(self, files: Sequence[QueuedFile]) -> Future[list[Arrival]]: ...
    def judge(self, windows: Sequence[Window]) -> Future[Judged]: ...
    def close(self) -> None: ...


class LiveCrew:
    """Strange files meet native code only in child processes. Windows are judged here, on the daemon's one engine."""

    def __init__(
        self, nursery: Nursery, kit: Kit, engine: Engine, hang_s: float, on_advance: Callable[[], None]
    ) -> None:
        self.bundle, self._engine = kit.bundle, engine
        if kit.stream.maps_areas:
            # A scene takes minutes of every core, so scenes come one at a time and give way to the other streams.
            self.width, patience_s, niceness = 1, hang_s * MEEK_PATIENCE, LOWEST_PRIORITY
        else:
            self.width, patience_s, niceness = min(CPU_COUNT, LIVE_READERS), hang_s, 0
        self._readers = Children(nursery, self.width, kit, patience_s, niceness, on_advance)
        self._judges = ThreadPoolExecutor(self.width, "judge")

    def read(self, files: Sequence[QueuedFile]) -> Future[list[Arrival]]:
        return self._readers.submit(read_files, files)

    def judge(self, windows: Sequence[Window]) -> Future[Judged]:
        return self._judges.submit(judge_with, self._engine, windows)

    def rest(self) -> None:
        self._readers.rest()

    def close(self) -> None:
        self._readers.close()
        self._judges.shutdown(cancel_futures=True)


class BackfillCrew:
    """A process for each core. On the CPU each does both stages; on a GPU a few others do the judging."""

    def __init__(self, nursery: Nursery, kit: Kit, hang_s: float, workers: int | None = None) -> None:
        def children(size: int, own: Kit) -> Children:
            return Children(nursery, size, own, hang_s * MEEK_PATIENCE)

        self.bundle, self.width = (
            kit.bundle,
            workers or (min(SCENES_AT_ONCE, CPU_COUNT) if kit.stream.maps_areas else CPU_COUNT),
        )
        with closing(children(1, kit)) as scout:
            kit = with_one_backend(kit, scout.submit(judge_windows, []))
        self._readers = self._judges = children(self.width, kit)
        if kit.backend == Backend.TENSORRT and self.width > GPU_PROCESSES:
            self._judges = children(GPU_PROCESSES, kit)

    def read(self, files: Sequence[QueuedFile]) -> Future[list[Arrival]]:
        return self._readers.submit(read_files, files)

    def judge(self, windows: Sequence[Window]) -> Future[Judged]:
        return self._judges.submit(judge_windows, windows)

    def close(self) -> None:
        self._readers.close()
        self._judges.close()


def with_one_backend(kit: Kit, trial: Future[Judged]) -> Kit:
    """What `auto` comes to in the first process holds for all, whose engine that process has also built."""
    return replace(kit, backend=Backend(trial.result().backend))
