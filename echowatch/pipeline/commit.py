"""The last stage: storing a batch's inputs and results, and marking its files as done, in one transaction."""

import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import groupby
from typing import NamedTuple

from echowatch.catalog.connection import CatalogWriter, Connection
from echowatch.catalog.events import nights, results, tracking
from echowatch.catalog.inputs import ledger, sites, versions
from echowatch.core.atomic import atomic_write
from echowatch.core.host import echowatch_version
from echowatch.core.records import Findings, Observation, Window
from echowatch.detectors.windows import cut_windows
from echowatch.pipeline.infer import WorkerContext
from echowatch.pipeline.read import ReadResult
from echowatch.pipeline.versions import StoredInput, store_input

log = logging.getLogger(__name__)

WindowKey = tuple[str, float]
"""A window's site and start."""


class WindowResult(NamedTuple):
    """What the detector found in one window."""

    window: Window
    """With the observations that the detector was given."""
    findings: Findings
    engine: tuple[str, str]
    """The back end and the runtime."""


class StaleWindows(Exception):
    """Nothing was written, because these windows have not been inferred with the observations that they would have."""

    def __init__(self, windows: Sequence[Window]) -> None:
        self.windows = windows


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

    def __init__(self, context: WorkerContext, catalog: CatalogWriter) -> None:
        self._context, self._stream, self._catalog = context, context.stream, catalog

    def commit(
        self, inputs: list[ReadResult], inferred: Mapping[WindowKey, WindowResult], also: Sequence[Window] = ()
    ) -> CommitSummary:
        """Store the inputs, and the results of the windows that they change and of the windows in `also`.

        Only the transaction shows which observations each window ends up with, since a file may replace earlier ones
        and another process may be writing too. If `inferred` does not match them, this raises `StaleWindows`.
        """
        started, summary = time.perf_counter(), CommitSummary(inputs)
        self._write_attachments(inputs)
        with self._catalog.transaction() as db:
            stored = self._store_inputs(db, inputs, summary)
            changed = self._windows_reached(each for one in stored for each in (*one.added, *one.removed))
            changed |= {(window.site, window.start): window for window in also}
            windows = self._checked_results(db, changed, inferred)
            summary.windows = len(windows)
            self._store_results(db, windows, summary)
            for key, window in self._windows_reached(each for one in stored for each in one.moved).items():
                if key not in changed:
                    results.link_inputs(db, self._stream.name, window, self._stream.detector.context_s)
        for read in summary.new:
            if fault := read.rejection or read.note:
                log.warning("%s %s: %s", "rejected" if read.rejection else "in", read.file.path, fault)
        summary.commit_s = time.perf_counter() - started
        return summary

    def _write_attachments(self, inputs: list[ReadResult]) -> None:
        for attachment in filter(None, (each.attachment for read in inputs for each in read.observations)):
            with atomic_write(self._catalog.path.parent / attachment.path) as file:
                file.write(attachment.content)

    def _store_inputs(self, db: Connection, inputs: list[ReadResult], summary: CommitSummary) -> list[StoredInput]:
        reader_id = cache(partial(ledger.register_reader, db, self._stream.name, echowatch_version=echowatch_version()))
        aliases, stored = sites.aliases(db), []
        for read in inputs:
            if former_sites := aliases.keys() & {each.site for each in read.observations}:
                read = replace(read, observations=sites.renamed(read.observations, aliases))
            stored.append(one := store_input(db, self._stream, read, reader_id(read.reader)))
            if one.input_id and read.observations:
                sites.note_renamed(db, one.input_id, former_sites)
                sites.note_positions(db, one.input_id, one.observations)
            if one.input_id and (note := self._collision(db, read, one)):
                ledger.set_note(db, one.input_id, note)
                read = replace(read, note=note)
            if one.is_new:
                summary.new.append(read)
        sites.check_positions(db, (each for one in stored for each in one.removed))
        return stored

    def _collision(self, db: Connection, read: ReadResult, stored: StoredInput) -> str | None:
        """Describe a clash with another file. Two archives draw one sounding differently, so downloads are left out."""
        collide, name = self._stream.collide, self._stream.name
        if not collide or not stored.input_id or self._context.is_download(read.file.path):
            return None
        for own in stored.added:
            for other_name, other in versions.rivals_of(db, name, stored.input_id, own):
                if collide(own, other):
                    return (
                        f"it differs from another file, {other_name}, for the same time at {own.site}, and only one is"
                        " used: if they are from two stations, give each station a folder and a site in the settings"
                    )
        return None

    def _windows_reached(self, observations: Iterable[Observation]) -> dict[WindowKey, Window]:
        return {(window.site, window.start): window for window in cut_windows(self._stream.detector, observations)}

    def _checked_results(
        self, db: Connection, changed: Mapping[WindowKey, Window], inferred: Mapping[WindowKey, WindowResult]
    ) -> list[WindowResult]:
        """Return each changed window's result, in order of site and time."""
        checked, stale = [], []
        for key in sorted(changed):
            stored = results.stored_observations(db, self._stream.name, changed[key], self._stream.detector.context_s)
            window = replace(changed[key], observations=stored)
            if not stored:
                checked.append(WindowResult(window, Findings((), ()), ("", "")))
            elif key in inferred and _contents(inferred[key].window) == _contents(window):
                checked.append(inferred[key])
            else:
                stale.append(window)
        if stale:
            raise StaleWindows(stale)
        return checked

    def _store_results(self, db: Connection, windows: list[WindowResult], summary: CommitSummary) -> None:
        name, detector, bundle = self._stream.name, self._stream.detector, self._context.bundle
        engine_id = cache(partial(results.register_engine, db, bundle, detector.version, echowatch_version()))
        for site, own in groupby(windows, lambda result: result.window.site):
            replaced, affected = [], set()
            for window, findings, engine in own:
                if findings.coverage:
                    new, events = results.replace_window(
                        db, name, window, detector.context_s, findings, engine_id(*engine)
                    )
                    summary.findings.setdefault(site, []).append(new)
                    replaced.append(window)
                    affected |= events
                elif (lost := results.delete_window(db, name, window)) is not None:
                    replaced.append(window)
                    affected |= lost
            if replaced and results.update_newest(db, name, site, detector.window_s):
                tracking.retrack(db, name, self._stream.tracker, replaced, affected)
                results.drop_site_if_empty(db, name, site)
        # A window without coverage may hold scaled values, which count for its night.
        nights.refresh_nights_of(db, name, (each.window for each in windows if not each.findings.coverage))


def _contents(window: Window) -> list[tuple[float, float, bytes]]:
    return sorted((each.start, each.end, each.payload) for each in window.observations)
