"""The last stage: storing a batch's results, and marking its inputs as done, in one transaction."""

import logging
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from echowatch.catalog.connection import CatalogWriter, Connection
from echowatch.catalog.events import results, tracking
from echowatch.catalog.inputs import ledger
from echowatch.core.atomic import atomic_write
from echowatch.core.records import Findings, Window
from echowatch.engines.bundle import Bundle
from echowatch.pipeline.read import ReadResult
from echowatch.streams.stream import Stream

log = logging.getLogger(__name__)

WindowKey = tuple[str, float]
"""A window's site and start."""


class WindowResult(NamedTuple):
    """What the detector found in one window, and what it was given."""

    window: Window
    """With only the batch's own observations."""
    others: results.Fingerprint
    """Of the other observations that the detector was given."""
    findings: Findings
    engine: tuple[str, str]
    """The back end and the runtime."""


class StaleWindows(Exception):
    """Some windows gained or lost observations during their inference, so nothing was written."""

    def __init__(self, keys: Collection[WindowKey]) -> None:
        self.keys = keys


@dataclass
class CommitSummary:
    """What one commit did, for the metrics and for a backfill's progress."""

    inputs: list[ReadResult]
    windows: int = 0
    new: list[ReadResult] = field(default_factory=list)
    """The inputs that were not repeats, nor rejected for a second time."""
    findings: dict[str, list[Findings]] = field(default_factory=dict)
    """The findings that the catalogue did not have before, by site."""
    infer_s: float = 0.0
    commit_s: float = 0.0


class Committer:
    """Writes one stream's batches to the catalogue."""

    def __init__(self, stream: Stream, bundle: Bundle, catalog: CatalogWriter) -> None:
        self._stream, self._bundle, self._catalog = stream, bundle, catalog

    def commit(self, inputs: list[ReadResult], windows: Mapping[WindowKey, WindowResult]) -> CommitSummary:
        """Store a batch. Another process may be writing too, so this raises `StaleWindows` if it changed a window."""
        started, summary = time.perf_counter(), CommitSummary(inputs, len(windows))
        self._write_attachments(inputs)
        with self._catalog.transaction() as db:
            for read in (each for each in inputs if each.replaces):
                results.drop_observations(db, read.replaces, {each.site for each in read.observations})
            self._check_windows(db, windows)
            summary.new = [read for read in inputs if self._store_input(db, read)]
            covered = [windows[key] for key in sorted(windows) if windows[key].findings.coverage]
            engines = {each: results.register_engine(db, self._bundle, *each) for each in {w.engine for w in covered}}
            for site, own in groupby(covered, lambda result: result.window.site):
                summary.findings[site] = self._store_site(db, list(own), engines)
        for read in summary.new:
            if fault := read.rejection or read.note:
                log.warning("%s %s: %s", "rejected" if read.rejection else "in", read.file.path, fault)
        summary.commit_s = time.perf_counter() - started
        return summary

    def _write_attachments(self, inputs: list[ReadResult]) -> None:
        for attachment in filter(None, (each.attachment for read in inputs for each in read.observations)):
            with atomic_write(self._catalog.path.parent / attachment.path) as file:
                file.write(attachment.content)

    def _check_windows(self, db: Connection, windows: Mapping[WindowKey, WindowResult]) -> None:
        name, context_s = self._stream.name, self._stream.detector.context_s
        if stale := [
            key for key, w in windows.items() if results.stored_fingerprint(db, name, w.window, context_s) != w.others
        ]:
            raise StaleWindows(stale)

    def _store_input(self, db: Connection, read: ReadResult) -> bool:
        """Return whether the input is new."""
        _, before = ledger.known_input(db, read.key)
        input_id = ledger.record_input(db, read.key, read.rejection, read.note)
        if before != "done" or read.replaces:
            results.add_observations(db, self._stream.name, input_id, read.observations)
        file = read.file if read.file.id else ledger.register_file(db, self._stream.name, read.file)
        ledger.finish_file(db, file, input_id, read.may_recover, read.bookmark)
        return before is None or (before == "rejected" and not read.rejection) or bool(read.replaces)

    def _store_site(
        self, db: Connection, windows: list[WindowResult], engines: Mapping[tuple[str, str], int]
    ) -> list[Findings]:
        name, context_s = self._stream.name, self._stream.detector.context_s
        replaced = [
            results.replace_window(db, name, w.window, context_s, w.findings, engines[w.engine]) for w in windows
        ]
        affected = {event_id for _, event_ids in replaced for event_id in event_ids}
        tracking.retrack(db, name, self._stream.tracker, [each.window for each in windows], affected)
        return [new for new, _ in replaced]
