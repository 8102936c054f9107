"""A batch between reading and committing: the windows that its inputs touch, and their inference."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace

from echowatch.catalog.connection import CatalogWriter, Connection
from echowatch.catalog.events.results import stored_observations
from echowatch.catalog.inputs import ledger, sites
from echowatch.core.records import Observation, Window
from echowatch.detectors.windows import cut_windows
from echowatch.pipeline.commit import WindowKey, WindowResult
from echowatch.pipeline.executor import Executor
from echowatch.pipeline.infer import InferenceResult
from echowatch.pipeline.read import ReadResult

WINDOWS_PER_TASK = 64


class Batch:
    """Inputs that are committed together. The stored windows in `also` are inferred again with them."""

    def __init__(self, executor: Executor, inputs: list[ReadResult], also: Sequence[Window] = ()) -> None:
        self._executor, self.inputs, self.also = executor, inputs, also
        self.tasks: list[Future[InferenceResult]] = []
        self.infer_s = 0.0
        self._added: dict[WindowKey, Window] = {}
        self._submitted: list[Window] = []
        self._results: dict[WindowKey, WindowResult] = {}

    def start(self, catalog: CatalogWriter, earlier: Sequence["Batch"] = ()) -> None:
        """Start inference on the windows of the new files, with the observations that they are expected to have.

        The `earlier` batches will be committed first, so their observations count although they are not stored yet.
        What a rewritten or repeated file changes is not known until the commit, which asks for those windows.
        """
        stream, windows = self._executor.context.stream, []
        with catalog.read() as db:
            added = cut_windows(stream.detector, self._new_observations(db, earlier))
            self._added = {(window.site, window.start): window for window in added}
            for key, window in ({(each.site, each.start): each for each in self.also} | self._added).items():
                observations = stored_observations(db, stream.name, window, stream.detector.context_s)
                for batch in (*earlier, self):
                    observations += batch._added[key].observations if key in batch._added else ()
                windows.append(replace(window, observations=observations))
        self.submit([window for window in windows if window.observations], is_alone=not earlier)

    def submit(self, windows: Sequence[Window], is_alone: bool = True) -> None:
        """Start inference on these windows. When nothing else is in progress, even a few are shared out."""
        size = min(WINDOWS_PER_TASK, -(-len(windows) // self._executor.workers)) if is_alone else WINDOWS_PER_TASK
        self._submitted = list(windows)
        self.tasks = [
            self._executor.infer(windows[first : first + size]) for first in range(0, len(windows), size or 1)
        ]

    def is_ready(self) -> bool:
        """Return whether its inference has finished."""
        return all(task.done() for task in self.tasks)

    def results(self) -> dict[WindowKey, WindowResult]:
        """Wait for the inference, and return the result for each window."""
        done = [task.result() for task in self.tasks]
        found = [(findings, (each.backend, each.runtime)) for each in done for findings in each.findings]
        self.infer_s += sum(each.seconds for each in done)
        for window, outcome in zip(self._submitted, found, strict=True):
            self._results[window.site, window.start] = WindowResult(window, *outcome)
        return self._results

    def _new_observations(self, db: Connection, earlier: Sequence["Batch"]) -> list[Observation]:
        seen, observations = {read.key for batch in earlier for read in batch.inputs}, []
        for read in self.inputs:
            if not (read.file.done_with or read.key in seen or ledger.known_input(db, read.key)[1] == "done"):
                observations += [
                    replace(each, attachment=None) if each.attachment else each for each in read.observations
                ]
            seen.add(read.key)
        return sites.renamed(observations, sites.aliases(db))
