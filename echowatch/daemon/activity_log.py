"""Logging what the daemon achieves: events, new sites, and a summary from time to time."""

import logging
import time
from collections import Counter
from contextlib import suppress

from echowatch.api.formats import length_in_words
from echowatch.catalog.connection import CatalogWriter, Connection
from echowatch.catalog.queries import activity, event_list, overview
from echowatch.daemon.sentences import event_sentence
from echowatch.errors import CatalogError

log = logging.getLogger(__name__)

CHECK_EVERY_S = 2
# A backlog can give thousands of events at once.
MOST_EVENTS_AT_ONCE = 20
# Summaries come quickly after a start, and then less often. With no work, there is one an hour.
FIRST_SUMMARY_S, BUSY_SUMMARY_S, IDLE_SUMMARY_S = 10, 600, 3600


class ActivityLog:
    """Compares the catalogue with how it was at the last check, and logs the differences."""

    def __init__(self, catalog: CatalogWriter) -> None:
        self._catalog = catalog
        self._summarised, self._summary_after_s, self._new_events = time.monotonic(), FIRST_SUMMARY_S, 0
        with catalog.read() as db:
            self._last_id = activity.last_event_id(db)
            self._open = set(activity.event_states(db, self._last_id, set()))
            self._sites, self._inputs = _sites(db), _inputs(db)

    def check(self) -> None:
        """Log what has happened since the last call."""
        if log.isEnabledFor(logging.INFO):
            with suppress(CatalogError), self._catalog.read() as db:
                self._log_sites(db)
                self._log_events(db)
                self._log_summary(db)

    def _log_sites(self, db: Connection) -> None:
        before, self._sites = self._sites, _sites(db)
        for stream, site in sorted(self._sites - before):
            log.info("%s: the new site %s has its first data", stream, site)

    def _log_events(self, db: Connection) -> None:
        states = activity.event_states(db, self._last_id, self._open)
        is_open = {id_ for id_, state in states.items() if state == "open"}
        # One that came and went between two checks is no news.
        changed = [id_ for id_, state in states.items() if state == "closed" or (id_ in is_open) != (id_ in self._open)]
        for id_ in changed[:MOST_EVENTS_AT_ONCE]:
            if states[id_] in ("open", "closed"):
                change = "opened" if id_ in is_open else "closed"
                log.info("%s", event_sentence(event_list.event(db, id_), change, overview.site_names(db)))
            else:
                log.info("Event %d is %s.", id_, states[id_])
        if (more := len(changed) - MOST_EVENTS_AT_ONCE) > 0:
            log.info("%d more events opened or ended: `echowatch events` lists them", more)
        self._new_events += sum(id_ > self._last_id for id_ in changed)
        self._open, self._last_id = is_open, max([self._last_id, *states])

    def _log_summary(self, db: Connection) -> None:
        if (elapsed_s := time.monotonic() - self._summarised) < self._summary_after_s:
            return
        inputs = _inputs(db)
        gained = inputs - self._inputs
        if gained["done"] or gained["rejected"] or elapsed_s > IDLE_SUMMARY_S:
            period = f"{elapsed_s:.0f} s" if elapsed_s < 120 else length_in_words(elapsed_s)
            log.info(
                "in the last %s: %d inputs done, %d rejected, %d new events; now %d files waiting, %d events open",
                *(period, gained["done"], gained["rejected"], self._new_events, inputs["pending"], len(self._open)),
            )
            self._inputs, self._summarised, self._new_events = inputs, time.monotonic(), 0
            self._summary_after_s = min(4 * self._summary_after_s, BUSY_SUMMARY_S)


def _sites(db: Connection) -> set[tuple[str, str]]:
    return {(each["stream"], each["site"]) for each in overview.site_totals(db)}


def _inputs(db: Connection) -> Counter[str]:
    return sum(map(Counter[str], overview.input_counts(db).values()), Counter[str]())
