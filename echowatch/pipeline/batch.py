"""A batch between reading and committing: the windows that its inputs touch, and their inference."""

from collections.abc import Collection, Sequence
from concurrent.futures import Future
from dataclasses import replace

from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.events import results
from echowatch.catalog.inputs import ledger
from echowatch.core.records import Observation, Window
from echowatch.detectors.windows import cut_windows
from echowatch.pipeline.commit import WindowKey, WindowResult
from echowatch.pipeline.executor import Executor
from echowatch.pipeline.infer import InferenceResult
from echowatch.pipeline.read import ReadResult
from echowatch.streams.stream import Stream

WINDOWS_PER_TASK = 64


class Batch:
    """Inputs that are committed together. `windows` are inferred again although they have no new input."""

    def __init__(
        self, stream: Stream, catalog: CatalogWriter, inputs: list[ReadResult], windows: Sequence[Window] = ()
    ) -> None:
        self._stream, self._catalog, self.inputs = stream, catalog, inputs
        touched = cut_windows(stream.detector, (each for read in inputs for each in read.observations))
        self.windows = {(window.site, window.start): window for window in (*windows, *touched)}
        self.tasks: list[Future[InferenceResult]] = []
        self.infer_s = 0.0
        self._results: dict[WindowKey, WindowResult] = {}
        self._others: dict[WindowKey, results.Fingerprint] = {}

    def submit(self, executor: Executor, earlier: Sequence["Batch"] = (), only: Collection[WindowKey] = ()) -> None:
        """Start inference on the windows, each filled with all the observations that reach it.

        The `earlier` batches will be committed first, so their observations count although they are not stored yet.
        """
        filled, replaced = [], [read.replaces for read in self.inputs if read.replaces]
        name, context_s = self._stream.name, self._stream.detector.context_s
        self._others = {}
        with self._catalog.read() as db:
            for key in only or self.windows:
                window = self.windows[key]
                others = results.stored_observations(db, name, window, context_s, replaced)
                others += [
                    each for batch in earlier if key in batch.windows for each in batch.windows[key].observations
                ]
                self._others[key] = results.fingerprint(others)
                filled.append(replace(window, observations=list(map(_without_file, (*window.observations, *others)))))
        # When nothing else is in progress, even a few windows are shared among the workers.
        size = WINDOWS_PER_TASK if earlier else min(WINDOWS_PER_TASK, -(-len(filled) // executor.workers)) or 1
        self.tasks = [executor.infer(filled[first : first + size]) for first in range(0, len(filled), size)]

    def is_ready(self) -> bool:
        """Return whether its inference has finished."""
        return all(task.done() for task in self.tasks)

    def results(self) -> dict[WindowKey, WindowResult]:
        """Wait for the inference, and return the result for each window."""
        done = [task.result() for task in self.tasks]
        found = [(findings, (each.backend, each.runtime)) for each in done for findings in each.findings]
        self.infer_s += sum(each.seconds for each in done)
        for (key, others), outcome in zip(self._others.items(), found, strict=True):
            self._results[key] = WindowResult(self.windows[key], others, *outcome)
        return self._results


def without_repeats(
    catalog: CatalogWriter, inputs: list[ReadResult], earlier: Sequence[Batch], replacing: bool
) -> list[ReadResult]:
    """Drop the observations of inputs that are done or in progress. If `replacing`, done ones are replaced instead."""
    in_progress = {read.key for batch in earlier for read in batch.inputs if not read.rejection}
    kept = []
    with catalog.read() as db:
        for read in inputs:
            input_id, state = ledger.known_input(db, read.key)
            done = input_id if state == "done" else None
            if read.key in in_progress or (done and not replacing):
                kept.append(replace(read, observations=[]))
            else:
                kept.append(replace(read, replaces=done) if done and read.observations else read)
            if not read.rejection:
                in_progress.add(read.key)
    return kept


def _without_file(observation: Observation) -> Observation:
    return replace(observation, attachment=None) if observation.attachment else observation
