"""Reading, judging and recording, overlapped. The daemon and a backfill differ only in their supply and their crew."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, Protocol

from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.inputs.ledger import QueuedFile
from echowatch.core.records import Window
from echowatch.errors import EchowatchError
from echowatch.pipeline.batch import Batch, without_repeats
from echowatch.pipeline.commit import CommitSummary, Recorder, StaleWindows
from echowatch.pipeline.executor import Executor
from echowatch.pipeline.read import ReadResult, unread
from echowatch.streams.stream import Stream
from echowatch.workers.pool import WorkerLost

log = logging.getLogger(__name__)

BATCH_FILES, MOST_BATCH_FILES, BATCH_BYTES = 64, 1024, 16 * 2**20
FEW_WINDOWS = 4
TRIES = 3
SLOW_S = 5.0
LOOK_FOR_MORE_EVERY_S = 0.05


class Supply(Protocol):
    def files(self, limit: int, busy: Sequence[QueuedFile]) -> list[QueuedFile]:
        """What there is now, other than `busy`."""

    def is_final(self, arrival: ReadResult) -> bool:
        """Whether what was read is to count."""

    def recorded(self, receipt: CommitSummary) -> None: ...

    def process_lost(self, cause: str) -> None: ...


@dataclass
class _Reading:
    files: list[QueuedFile]
    future: Future[list[ReadResult]]
    tries: int = 0
    began: float = field(default_factory=time.monotonic)


class Pipeline:
    """Only so many batches are on their way at once, so memory does not grow with the supply."""

    def __init__(
        self, stream: Stream, catalog: CatalogWriter, executor: Executor, supply: Supply, replacing: bool = False
    ) -> None:
        self._stream, self._catalog, self._executor, self._supply = stream, catalog, executor, supply
        self._recorder, self._replacing = Recorder(stream, executor.bundle, catalog), replacing
        self._waiting: deque[list[QueuedFile]] = deque()
        self._reading: list[_Reading] = []
        self._judging: deque[Batch] = deque()
        self._batch_files = BATCH_FILES

    def run(self, called_off: Callable[[], bool] = lambda: False) -> bool:
        """Until the supply has nothing for now. Says whether it had anything."""
        had_any = False
        while not called_off() and self._take_on():
            had_any = True
            self._advance()
        return had_any

    def judge_again(self, windows: Iterator[Sequence[Window]]) -> None:
        for some in windows:
            self._send(Batch(self._stream, self._catalog, [], some))
            while not self._has_room():
                self._advance()
        while self._judging:
            self._advance()

    def _has_room(self) -> bool:
        return (
            len(self._reading) + len(self._judging)
            < self._stream.resources.batches_per_worker * self._executor.width + 1
        )

    def _take_on(self) -> bool:
        while self._has_room() and (self._waiting or self._fetch()):
            files = self._waiting.popleft()
            self._reading.append(_Reading(files, self._executor.read(files)))
        return bool(self._reading or self._judging)

    def _fetch(self) -> bool:
        """A few files are spread over the crew, and large ones go alone."""
        busy = [file for each in self._reading for file in each.files]
        busy += [arrival.file for batch in self._judging for arrival in batch.arrivals]
        width = self._executor.width
        files = self._supply.files(width * min(self._batch_files, self._stream.resources.batch_size), busy)
        most, size = -(-len(files) // width), BATCH_BYTES
        for file in files:
            if size >= BATCH_BYTES or len(self._waiting[-1]) >= most:
                self._waiting.append([])
                size = 0
            self._waiting[-1].append(file)
            size += file.size
        return bool(files)

    def _advance(self) -> None:
        head = self._judging[0].judging if self._judging else None
        if not self._read_in_turn() and (head is None or not all(future.done() for future in head)):
            futures: list[Future[Any]] = [*(head or ()), *(each.future for each in self._reading)]
            wait([future for future in futures if not future.done()], LOOK_FOR_MORE_EVERY_S, FIRST_COMPLETED)
        for reading in self._read_in_turn():
            self._reading.remove(reading)
            if arrivals := list(filter(self._supply.is_final, self._arrivals(reading))):
                self._send(self._batch(arrivals, self._judging))
        if self._judging and all(future.done() for future in self._judging[0].judging):
            self._record(self._judging.popleft())

    def _read_in_turn(self) -> list[_Reading]:
        """In the supply's order, so that events are numbered in it. A slow one is overtaken."""
        in_turn = takewhile(lambda each: each.future.done() or time.monotonic() - each.began > SLOW_S, self._reading)
        return [each for each in in_turn if each.future.done()]

    def _arrivals(self, reading: _Reading) -> list[ReadResult]:
        """If a file kills its reader, find which one it is and set that alone aside."""
        try:
            return reading.future.result()
        except WorkerLost as death:
            file, tries = reading.files[0], reading.tries + (len(reading.files) == 1)
            self._supply.process_lost(f"a reader {death} at {_named(reading.files)}")
            if tries == TRIES:
                return [unread(self._stream, file, _set_aside("reader", death))]
            self._reading += [_Reading([each], self._executor.read([each]), tries) for each in reading.files]
            return []

    def _batch(self, arrivals: list[ReadResult], earlier: Sequence[Batch] = ()) -> Batch:
        return Batch(self._stream, self._catalog, without_repeats(self._catalog, arrivals, earlier, self._replacing))

    def _send(self, batch: Batch) -> None:
        batch.send(self._executor, self._judging)
        self._judging.append(batch)

    def _record(self, batch: Batch, tries: int = 1) -> None:
        """If an input breaks the detector, find which one it is and reject that alone."""
        try:
            self._supply.recorded(receipt := self._commit(batch))
            self._resize(receipt)
        except (EchowatchError, OSError):
            raise
        except Exception as error:
            if isinstance(error, WorkerLost):
                self._supply.process_lost(f"a judge {error} at {_named([each.file for each in batch.arrivals])}")
            if len(batch.arrivals) > 1:
                parts = [self._batch([arrival]) for arrival in batch.arrivals]
            elif isinstance(error, WorkerLost) and tries < TRIES:
                parts, tries = [batch], tries + 1
            elif batch.arrivals and batch.windows:
                parts = [self._batch([_unjudged(batch.arrivals[0], error)])]
            else:
                raise EchowatchError(f"stored observations could not be judged: {error!r}") from error
            for part in parts:
                part.send(self._executor)
                self._record(part, tries)

    def _resize(self, receipt: CommitSummary) -> None:
        """Larger batches pay where each would judge the same window again, or wait on a slow commit."""
        is_wasteful = receipt.windows < FEW_WINDOWS or receipt.commit_s > sum(a.read_s for a in receipt.arrivals)
        if is_wasteful and len(receipt.arrivals) >= self._batch_files:
            self._batch_files = min(2 * self._batch_files, MOST_BATCH_FILES)

    def _commit(self, batch: Batch) -> CommitSummary:
        while True:
            try:
                return replace(self._recorder.commit(batch.arrivals, batch.verdicts()), judge_s=batch.judge_s)
            except StaleWindows as overtaken:
                batch.send(self._executor, only=overtaken.places)


def _named(files: Sequence[QueuedFile]) -> str:
    if not files:
        return "stored observations"
    first, *others = files
    return f"{first.path} or one of {len(others)} more" if others else str(first.path)


def _unjudged(arrival: ReadResult, error: Exception) -> ReadResult:
    if isinstance(error, WorkerLost):
        reason = _set_aside("judge", error)
    else:
        log.error("%s could not be judged", arrival.file.path, exc_info=error)
        reason = f"it could not be judged: {error!r}"
    return replace(arrival, observations=[], bookmark=None, rejection=reason)


def _set_aside(role: str, death: WorkerLost) -> str:
    return f"its {role} {death}, {TRIES} times over: `echowatch retry` tries it again"
