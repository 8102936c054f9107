"""What is new in the catalogue, for the daemon's log."""

from echowatch.catalog.connection import Connection


def last_event_id(db: Connection) -> int:
    """Return the highest id that an event has, or 0."""
    return db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()[0]


def event_states(db: Connection, after_id: int, also: set[int]) -> dict[int, str]:
    """Return the state of each event that is open, has an id above `after_id`, or is named in `also`."""
    query = """SELECT id, state FROM events WHERE id > ?
               UNION SELECT id, state FROM events INDEXED BY events_open WHERE state = 'open'
               UNION SELECT id, state FROM events WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id"""
    return dict(map(tuple, db.execute(query, (after_id, str(sorted(also))))))
