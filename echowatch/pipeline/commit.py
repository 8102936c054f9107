"""The last stage: a batch's results, and the marks that its inputs are done, go in together or not at all."""

import logging
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from echowatch.catalog.connection import CatalogWriter, Connection
from echowatch.catalog.events import results, tracking
from echowatch.catalog.events.results import Fingerprint
from echowatch.catalog.inputs import ledger
from echowatch.core.atomic import atomic_write
from echowatch.core.records import Findings, Window
from echowatch.engines.bundle import Bundle
from echowatch.pipeline.read import ReadResult
from echowatch.streams.stream import Stream

log = logging.getLogger(__name__)

Place = tuple[str, float]
"""A window's site and start."""


class WindowResult(NamedTuple):
    window: Window
    """With the batch's own observations only."""
    others: Fingerprint
    """Of the observations from elsewhere that it was judged with."""
    findings: Findings
    engine: tuple[str, str]
    """Back end and runtime."""


class StaleWindows(Exception):
    """Some windows have gained or lost observations since they were judged, so nothing was written."""

    def __init__(self, places: Collection[Place]) -> None:
        self.places = places


@dataclass
class CommitSummary:
    arrivals: list[ReadResult]
    windows: int = 0
    new: list[ReadResult] = field(default_factory=list)
    """Those that are news, rather than a repeat or the same rejection again."""
    findings: dict[str, list[Findings]] = field(default_factory=dict)
    """The part that is news, by site."""
    judge_s: float = 0.0
    commit_s: float = 0.0


class Recorder:
    def __init__(self, stream: Stream, bundle: Bundle, catalog: CatalogWriter) -> None:
        self._stream, self._bundle, self._catalog = stream, bundle, catalog

    def commit(self, arrivals: list[ReadResult], verdicts: Mapping[Place, WindowResult]) -> CommitSummary:
        """Another process may be writing too, so each window is checked against what is stored by now."""
        started, name, context_s = time.perf_counter(), self._stream.name, self._stream.detector.context_s
        for attachment in (each.attachment for arrival in arrivals for each in arrival.observations):
            if attachment:
                with atomic_write(self._catalog.path.parent / attachment.path) as file:
                    file.write(attachment.content)
        receipt = CommitSummary(arrivals, len(verdicts))
        with self._catalog.transaction() as db:
            for arrival in (each for each in arrivals if each.replaces):
                results.drop_observations(db, arrival.replaces, {each.site for each in arrival.observations})
            if moved := [at for at, v in verdicts.items() if results.weight(db, name, v.window, context_s) != v.others]:
                raise StaleWindows(moved)
            receipt.new = [arrival for arrival in arrivals if self._record_input(db, arrival)]
            looked = [verdicts[place] for place in sorted(verdicts) if verdicts[place].findings.coverage]
            engines = {each: results.register_engine(db, self._bundle, *each) for each in {v.engine for v in looked}}
            for site, own in groupby(looked, lambda verdict: verdict.window.site):
                receipt.findings[site] = self._record_site(db, list(own), engines)
        for arrival in receipt.new:
            if fault := arrival.rejection or arrival.note:
                log.warning("%s %s: %s", "rejected" if arrival.rejection else "in", arrival.file.path, fault)
        receipt.commit_s = time.perf_counter() - started
        return receipt

    def _record_input(self, db: Connection, arrival: ReadResult) -> bool:
        _, before = ledger.known_input(db, arrival.key)
        input_id = ledger.record_input(db, arrival.key, arrival.rejection, arrival.note)
        if before != "done" or arrival.replaces:
            results.add_observations(db, self._stream.name, input_id, arrival.observations)
        file = arrival.file if arrival.file.id else ledger.admit(db, self._stream.name, arrival.file)
        ledger.finish_file(db, file, input_id, arrival.may_recover, arrival.bookmark)
        return before is None or (before == "rejected" and not arrival.rejection) or bool(arrival.replaces)

    def _record_site(
        self, db: Connection, verdicts: list[WindowResult], engines: Mapping[tuple[str, str], int]
    ) -> list[Findings]:
        name, context_s = self._stream.name, self._stream.detector.context_s
        replaced = [
            results.replace_window(db, name, v.window, context_s, v.findings, engines[v.engine]) for v in verdicts
        ]
        disturbed = {event_id for _, event_ids in replaced for event_id in event_ids}
        tracking.retrack(db, name, self._stream.tracker, [verdict.window for verdict in verdicts], disturbed)
        return [news for news, _ in replaced]
