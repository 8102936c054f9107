"""Reading the catalogue: events, and the totals behind status and metrics."""

from collections.abc import Iterator
from typing import Any

from echowatch.catalog.connection import Connection
from echowatch.catalog.rows import detection_from
from echowatch.times import local_iso

Record = dict[str, Any]
INPUT_STATES = ("pending", "done", "rejected")
EVENT_FIELDS = (
    *("id", "stream", "site", "state", "kind", "start", "end", "score"),
    *("bottom_m", "top_m", "local_start", "local_end"),
)
_CHOSEN = "state IN ('open', 'closed') AND stream = coalesce(:stream, stream) AND site = coalesce(:site, site)"


def events(db: Connection, stream: str | None = None, site: str | None = None) -> Iterator[Record]:
    """Standing events, oldest first: neither merged into another nor withdrawn."""
    query = f"""SELECT events.*, longitude FROM events LEFT JOIN stations ON code = site
                WHERE {_CHOSEN} ORDER BY start, site, kind, bottom_m"""
    for row in db.execute(query, {"stream": stream, "site": site}):
        longitude = row["longitude"]
        local = {
            f"local_{edge}": None if longitude is None else local_iso(row[edge], longitude) for edge in ("start", "end")
        }
        yield (
            {name: row[name] for name in ("id", "stream", "site", "state")} | detection_from(row).as_record() | local
        )


def event_fields(db: Connection, stream: str | None = None, site: str | None = None) -> list[str]:
    """The fields that every event has, then those that only some kinds have."""
    query = f"SELECT DISTINCT key FROM events, json_each(details) WHERE {_CHOSEN} ORDER BY key"
    return [*EVENT_FIELDS, *(key for (key,) in db.execute(query, {"stream": stream, "site": site}))]


def input_counts(db: Connection) -> dict[str, dict[str, int]]:
    """By stream, then state."""
    counts: dict[str, dict[str, int]] = {}
    query = """SELECT stream, state, count FROM input_totals
               UNION ALL SELECT stream, 'pending', count(*) FROM files WHERE pending GROUP BY stream"""
    for stream, state, count in db.execute(query):
        counts.setdefault(stream, dict.fromkeys(INPUT_STATES, 0))[state] = count
    return counts


def site_totals(db: Connection) -> list[Record]:
    return _records(db, "SELECT stream, site, newest, observed_s, detected_s FROM site_totals ORDER BY stream, site")


def event_totals(db: Connection) -> list[Record]:
    return _records(
        db,
        """SELECT stream, site, kind, sum(count * (state IN ('open', 'closed'))) AS events,
                  sum(count * (state = 'open')) AS open
           FROM event_totals GROUP BY stream, site, kind""",
    )


def source_states(db: Connection) -> list[Record]:
    return _records(
        db,
        """SELECT stream, site, name AS source, succeeded, error FROM sources
           WHERE coalesce(succeeded, error) IS NOT NULL""",
    )


def latest_faults(db: Connection, limit: int) -> list[Record]:
    """Inputs that were rejected, or done with some of their rows left out."""
    query = "SELECT stream, name, state, reason, finished FROM inputs WHERE reason IS NOT NULL"
    return _records(db, f"{query} ORDER BY finished DESC LIMIT ?", limit)


def integrity_fault(db: Connection) -> str | None:
    (result,) = db.execute("PRAGMA quick_check(1)").fetchone()
    return None if result == "ok" else result


def _records(db: Connection, query: str, *parameters: object) -> list[Record]:
    return [dict(row) for row in db.execute(query, parameters)]
