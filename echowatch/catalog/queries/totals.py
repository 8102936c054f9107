"""Reading the totals behind status and metrics."""

from echowatch.catalog.connection import Connection
from echowatch.catalog.queries.event_list import Record

INPUT_STATES = ("pending", "done", "rejected")


def input_counts(db: Connection) -> dict[str, dict[str, int]]:
    """Return the number of inputs in each state, for each stream."""
    counts: dict[str, dict[str, int]] = {}
    query = """SELECT stream, state, count FROM input_totals
               UNION ALL SELECT stream, 'pending', count(*) FROM files WHERE pending GROUP BY stream"""
    for stream, state, count in db.execute(query):
        counts.setdefault(stream, dict.fromkeys(INPUT_STATES, 0))[state] = count
    return counts


def site_totals(db: Connection) -> list[Record]:
    """Return each site's newest time, and its observed and detected seconds."""
    return _records(db, "SELECT stream, site, newest, observed_s, detected_s FROM site_totals ORDER BY stream, site")


def event_totals(db: Connection) -> list[Record]:
    """Return the number of events, and of open ones, for each site and kind."""
    return _records(
        db,
        """SELECT stream, site, kind, sum(count * (state IN ('open', 'closed'))) AS events,
                  sum(count * (state = 'open')) AS open
           FROM event_totals GROUP BY stream, site, kind""",
    )


def known_names(db: Connection) -> dict[str, list[str]]:
    """Return the streams, sites and kinds for which the catalogue has data."""
    tables = {"stream": "site_totals", "site": "site_totals", "kind": "event_totals"}
    return {
        name: [row[0] for row in db.execute(f"SELECT DISTINCT {name} FROM {table} ORDER BY 1")]
        for name, table in tables.items()
    }


def source_states(db: Connection) -> list[Record]:
    """Return each source's last success and current error."""
    return _records(
        db,
        """SELECT stream, site, name AS source, succeeded, error FROM sources
           WHERE coalesce(succeeded, error) IS NOT NULL""",
    )


def waiting_alerts(db: Connection) -> list[Record]:
    """Return how many alerts wait for each webhook, with the time and error of the oldest."""
    query = "SELECT webhook, count(*) AS waiting, min(made) AS since, error FROM alerts WHERE delivered IS NULL"
    return _records(db, f"{query} GROUP BY webhook")


def latest_faults(db: Connection, limit: int) -> list[Record]:
    """Return the latest inputs that were rejected, or were read only in part."""
    query = "SELECT stream, name, state, reason, finished FROM inputs WHERE reason IS NOT NULL"
    return _records(db, f"{query} ORDER BY finished DESC LIMIT ?", limit)


def _records(db: Connection, query: str, *parameters: object) -> list[Record]:
    return [dict(row) for row in db.execute(query, parameters)]
