"""A batch between reading and recording: its windows, filled with all that reaches them, are being judged."""

from collections.abc import Collection, Sequence
from concurrent.futures import Future
from dataclasses import replace

from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.events import results
from echowatch.catalog.events.results import fingerprint
from echowatch.catalog.inputs import ledger
from echowatch.core.records import Observation, Window
from echowatch.detectors.windows import cut_windows
from echowatch.pipeline.commit import Place, WindowResult
from echowatch.pipeline.executor import Executor
from echowatch.pipeline.infer import Judged
from echowatch.pipeline.read import ReadResult
from echowatch.streams.stream import Stream

MAX_CHUNK = 64


class Batch:
    def __init__(
        self, stream: Stream, catalog: CatalogWriter, arrivals: list[ReadResult], windows: Sequence[Window] = ()
    ) -> None:
        """`windows` are to be judged again though nothing in them is new."""
        self._stream, self._catalog, self.arrivals = stream, catalog, arrivals
        fresh = cut_windows(stream.detector, (each for arrival in arrivals for each in arrival.observations))
        self.windows = {(window.site, window.start): window for window in (*windows, *fresh)}
        self.judging: list[Future[Judged]] = []
        self.judge_s = 0.0
        self._verdicts: dict[Place, WindowResult] = {}
        self._others: dict[Place, results.Fingerprint] = {}

    def send(self, executor: Executor, earlier: Sequence["Batch"] = (), only: Collection[Place] = ()) -> None:
        """`earlier` will be recorded first, so their observations count though they are not stored yet."""
        whole, replaced = [], [arrival.replaces for arrival in self.arrivals if arrival.replaces]
        self._others = {}
        with self._catalog.read() as db:
            for place in only or self.windows:
                window = self.windows[place]
                others = results.stored_observations(
                    db, self._stream.name, window, self._stream.detector.context_s, replaced
                )
                others += [
                    each for batch in earlier if place in batch.windows for each in batch.windows[place].observations
                ]
                self._others[place] = fingerprint(others)
                whole.append(replace(window, observations=[*map(_bare, window.observations), *map(_bare, others)]))
        # With nothing else to do, the crew shares out even a few windows.
        size = MAX_CHUNK if earlier else min(MAX_CHUNK, -(-len(whole) // executor.width)) or 1
        self.judging = [executor.judge(whole[first : first + size]) for first in range(0, len(whole), size)]

    def verdicts(self) -> dict[Place, WindowResult]:
        """Waits for them."""
        chunks = [future.result() for future in self.judging]
        found = [(findings, (chunk.backend, chunk.runtime)) for chunk in chunks for findings in chunk.findings]
        self.judge_s += sum(chunk.seconds for chunk in chunks)
        for (place, others), outcome in zip(self._others.items(), found, strict=True):
            self._verdicts[place] = WindowResult(self.windows[place], others, *outcome)
        return self._verdicts


def without_repeats(
    catalog: CatalogWriter, arrivals: list[ReadResult], earlier: Sequence[Batch], replacing: bool
) -> list[ReadResult]:
    """An input that is done, or is on its way, adds no observations. If `replacing`, those of one that is done go."""
    on_the_way = {arrival.key for batch in earlier for arrival in batch.arrivals if not arrival.rejection}
    sifted = []
    with catalog.read() as db:
        for arrival in arrivals:
            input_id, state = ledger.known_input(db, arrival.key)
            done = input_id if state == "done" else None
            if arrival.key in on_the_way or (done and not replacing):
                sifted.append(replace(arrival, observations=[]))
            else:
                sifted.append(replace(arrival, replaces=done) if done and arrival.observations else arrival)
            on_the_way |= set() if arrival.rejection else {arrival.key}
    return sifted


def _bare(observation: Observation) -> Observation:
    return replace(observation, attachment=None) if observation.attachment else observation
