"""Running the three stages side by side: read, infer and commit. The daemon and a backfill both use this."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, Protocol

from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.inputs import outdated
from echowatch.catalog.inputs.ledger import QueuedFile
from echowatch.core.records import Window
from echowatch.errors import EchowatchError
from echowatch.pipeline.batch import WINDOWS_PER_TASK, Batch
from echowatch.pipeline.commit import CommitSummary, Committer, StaleWindows
from echowatch.pipeline.executor import Executor
from echowatch.pipeline.isolation import TRIES, failure_reason, retry_parts
from echowatch.pipeline.read import ReadResult, rejected_unread
from echowatch.workers.pool import WorkerLost

log = logging.getLogger(__name__)

FIRST_BATCH_FILES, BATCH_BYTES = 64, 16 * 2**20
FEW_WINDOWS = 4
SLOW_READ_S = 5.0
POLL_QUEUE_EVERY_S = 0.05


class FileQueue(Protocol):
    """Gives the pipeline its files, and is told what became of them."""

    def next_files(self, limit: int, in_progress: Sequence[QueuedFile]) -> list[QueuedFile]:
        """Return files that are ready now, other than those in progress."""

    def should_commit(self, read: ReadResult) -> bool:
        """Return whether to keep what was read. The file may have changed meanwhile."""

    def committed(self, summary: CommitSummary) -> None:
        """Take note of a batch that is now in the catalogue."""

    def worker_lost(self, message: str) -> None:
        """Take note of a worker process that died or hung."""


@dataclass
class _ReadTask:
    files: list[QueuedFile]
    future: Future[list[ReadResult]]
    tries: int = 1
    began: float = field(default_factory=time.monotonic)


class Pipeline:
    """Takes one stream's files through the stages. Only a few batches are in progress, which bounds the memory."""

    def __init__(self, catalog: CatalogWriter, executor: Executor, queue: FileQueue) -> None:
        self._stream, self._catalog, self._executor, self._queue = executor.context.stream, catalog, executor, queue
        self._committer = Committer(executor.context, catalog)
        self._waiting: deque[list[QueuedFile]] = deque()
        self._reading: list[_ReadTask] = []
        self._inferring: deque[Batch] = deque()
        self._batch_files = min(FIRST_BATCH_FILES, self._stream.resources.batch_size)

    def run(self, should_stop: Callable[[], bool] = lambda: False) -> bool:
        """Process queued files until none is ready. Return whether any were processed."""
        had_any = False
        while not should_stop() and self._start_reading():
            had_any = True
            self._advance()
        return had_any

    def reprocess(self, groups: Iterator[Sequence[Window]]) -> None:
        """Run the detector again on stored windows, and commit each group of them."""
        for windows in groups:
            self._submit(Batch(self._executor, [], windows))
            while not self._has_room():
                self._advance()
        while self._inferring:
            self._advance()

    def infer_stale_windows(self, should_stop: Callable[[], bool] = lambda: False) -> bool:
        """Infer the windows again from which observations were removed. Return whether there were any."""
        last_id, size = 0, min(WINDOWS_PER_TASK, self._stream.resources.batch_size)

        def groups() -> Iterator[Sequence[Window]]:
            nonlocal last_id
            while not should_stop():
                with self._catalog.read() as db:
                    if not (windows := outdated.stale_windows(db, self._stream.name, last_id, size)):
                        return
                last_id = max(windows)
                yield list(windows.values())

        self.reprocess(groups())
        return bool(last_id)

    def _has_room(self) -> bool:
        most = self._stream.resources.batches_per_worker * self._executor.workers + 1
        return len(self._reading) + len(self._inferring) < most

    def _start_reading(self) -> bool:
        """Start as many batches as there is room for. Return whether any is in progress."""
        while self._has_room() and (self._waiting or self._take_files()):
            files = self._waiting.popleft()
            self._reading.append(_ReadTask(files, self._executor.read(files)))
        return bool(self._reading or self._inferring)

    def _take_files(self) -> bool:
        """Divide the queue's next files into batches, so that every worker gets some and large files go alone."""
        in_progress = [file for task in self._reading for file in task.files]
        in_progress += [read.file for batch in self._inferring for read in batch.inputs]
        workers = self._executor.workers
        files = self._queue.next_files(workers * self._batch_files, in_progress)
        most, size = -(-len(files) // workers), BATCH_BYTES
        for file in files:
            if size >= BATCH_BYTES or len(self._waiting[-1]) >= most:
                self._waiting.append([])
                size = 0
            self._waiting[-1].append(file)
            size += file.size
        return bool(files)

    def _advance(self) -> None:
        """Wait until a task finishes, and move its batch to the next stage."""
        oldest = self._inferring[0] if self._inferring else None
        if not (self._finished_reads() or (oldest and oldest.is_ready())):
            futures: list[Future[Any]] = [*(oldest.tasks if oldest else ()), *(task.future for task in self._reading)]
            wait([future for future in futures if not future.done()], POLL_QUEUE_EVERY_S, FIRST_COMPLETED)
        for task in self._finished_reads():
            self._reading.remove(task)
            if inputs := list(filter(self._queue.should_commit, self._read_results(task))):
                self._submit(Batch(self._executor, inputs))
        if self._inferring and self._inferring[0].is_ready():
            self._commit_or_isolate(self._inferring.popleft())

    def _finished_reads(self) -> list[_ReadTask]:
        """They are taken in the queue's order, so that events are numbered in it. Only a slow one is passed."""
        now = time.monotonic()
        due = takewhile(lambda task: task.future.done() or now - task.began > SLOW_READ_S, self._reading)
        return [task for task in due if task.future.done()]

    def _read_results(self, task: _ReadTask) -> list[ReadResult]:
        try:
            return task.future.result()
        except WorkerLost as error:
            self._queue.worker_lost(f"a reader {error} at {_describe(task.files)}")
            parts = retry_parts(task.files, error, task.tries)
            self._reading += [_ReadTask(files, self._executor.read(files), tries) for files, tries in parts]
            _, reader = self._executor.context.site_and_reader(task.files[0].site, is_download=False)
            return [] if parts else [rejected_unread(self._stream, task.files[0], reader, _rejection("reader", error))]

    def _submit(self, batch: Batch) -> None:
        batch.start(self._catalog, self._inferring)
        self._inferring.append(batch)

    def _commit_or_isolate(self, batch: Batch, tries: int = 1) -> None:
        try:
            self._queue.committed(summary := self._commit(batch))
            self._grow_batches(summary)
        except Exception as error:
            if isinstance(error, WorkerLost):
                self._queue.worker_lost(f"a detector {error} at {_describe([read.file for read in batch.inputs])}")
            parts = retry_parts(batch.inputs, error, tries) or [([self._rejected(batch, error)], tries)]
            for inputs, number in parts:
                part = Batch(self._executor, inputs, batch.also)
                part.start(self._catalog)
                self._commit_or_isolate(part, number)

    def _rejected(self, batch: Batch, error: Exception) -> ReadResult:
        if not (batch.inputs and batch.tasks):
            raise EchowatchError(f"the detector failed on stored observations: {error!r}") from error
        (read,) = batch.inputs
        if not isinstance(error, WorkerLost):
            log.error("the detector failed on %s", read.file.path, exc_info=error)
        return replace(read, observations=[], bookmark=None, is_part=False, rejection=_rejection("detector", error))

    def _commit(self, batch: Batch) -> CommitSummary:
        while True:
            try:
                return replace(self._committer.commit(batch.inputs, batch.results(), batch.also), infer_s=batch.infer_s)
            except StaleWindows as stale:
                batch.submit(stale.windows)

    def _grow_batches(self, summary: CommitSummary) -> None:
        """Larger batches are quicker when each batch would infer the same window again, or waits for its commit."""
        is_wasteful = summary.windows < FEW_WINDOWS or summary.commit_s > sum(read.read_s for read in summary.inputs)
        if is_wasteful and len(summary.inputs) >= self._batch_files:
            self._batch_files = min(2 * self._batch_files, self._stream.resources.batch_size)


def _describe(files: Sequence[QueuedFile]) -> str:
    if not files:
        return "stored observations"
    first, *others = files
    return f"{first.path} or one of {len(others)} more" if others else str(first.path)


def _rejection(stage: str, error: Exception) -> str:
    advice = f", {TRIES} times over: `echowatch retry` tries it again" if isinstance(error, WorkerLost) else ""
    return failure_reason(stage, error) + advice
