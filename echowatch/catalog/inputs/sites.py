"""Sites: their positions, renaming and merging them, and retiring them."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace

from echowatch.catalog.connection import Connection
from echowatch.catalog.events.hours import set_clocks
from echowatch.catalog.queries.event_list import Record
from echowatch.core.records import Observation
from echowatch.core.stations import Station

_RENAMED_TABLES = (
    "observations",
    "windows",
    "coverage",
    "detections",
    "events",
    "reviews",
    "event_reviews",
    "forgotten",
)
# A retired site counts again if it sends data from after its retirement.
_RETIRED = """SELECT code FROM retired_sites
              WHERE NOT EXISTS (SELECT 1 FROM site_totals WHERE site = code AND newest > since)"""


def register_stations(db: Connection, stations: Iterable[Station]) -> None:
    """Store the stations, and recount the hours of any whose longitude has changed.

    A station that is given without a position keeps the one that its files gave.
    """
    db.executemany(
        """INSERT INTO stations VALUES (?, ?, ?, ?, NULL) ON CONFLICT DO UPDATE SET name = excluded.name,
               latitude = iif(position_time IS NULL OR excluded.longitude IS NOT NULL, excluded.latitude, latitude),
               longitude = iif(position_time IS NULL OR excluded.longitude IS NOT NULL, excluded.longitude, longitude),
               position_time = iif(excluded.longitude IS NULL, position_time, NULL)""",
        stations,
    )
    set_clocks(db)


def note_positions(db: Connection, observations: Iterable[Observation]) -> None:
    """Give a site that has no position the one in its files. The earliest observation decides."""
    positions = [(each.site, *each.position, each.start) for each in observations if each.position]
    query = """INSERT INTO stations VALUES (?, NULL, ?, ?, ?) ON CONFLICT DO UPDATE
               SET latitude = excluded.latitude, longitude = excluded.longitude, position_time = excluded.position_time
               WHERE longitude IS NULL OR excluded.position_time <= position_time"""
    if positions and db.executemany(query, positions).rowcount:
        set_clocks(db)


def stations(db: Connection) -> dict[str, Station]:
    """Return the stored stations by their codes."""
    return {row[0]: Station(*row) for row in db.execute("SELECT code, name, latitude, longitude FROM stations")}


def aliases(db: Connection) -> dict[str, str]:
    """Return the present code of each site that was renamed."""
    return dict(map(tuple, db.execute("SELECT alias, code FROM site_aliases")))


def renamed(observations: list[Observation], codes: Mapping[str, str]) -> list[Observation]:
    """Return the observations with the present codes of their sites."""
    return [replace(each, site=codes[each.site]) if each.site in codes else each for each in observations]


def retired(db: Connection) -> set[str]:
    """Return the sites from which no more data is expected."""
    return {code for (code,) in db.execute(_RETIRED)}


def set_retired(db: Connection, code: str, is_retired: bool) -> None:
    """Record that no more data is expected from a site, or take that back."""
    db.execute("DELETE FROM retired_sites WHERE code = ?", (code,))
    if is_retired:
        db.execute("INSERT INTO retired_sites VALUES (?, ?)", (code, time.time()))


def site_list(db: Connection) -> list[Record]:
    """Return each stream's sites that have data or a source, with their totals."""
    query = f"""
        WITH known AS (
            SELECT stream, site FROM site_totals
            UNION SELECT stream, coalesce(code, site) FROM sources LEFT JOIN site_aliases ON alias = site
            WHERE site != '' AND coalesce(succeeded, error) IS NOT NULL
        )
        SELECT stream, site, name, latitude, longitude,
               (SELECT min(start) FROM coverage WHERE stream = known.stream AND site = known.site) AS first, newest,
               round(coalesce(observed_s, 0), 1) AS observed_s,
               (SELECT coalesce(sum(count), 0) FROM event_totals
                WHERE stream = known.stream AND site = known.site AND state IN ('open', 'closed')) AS events,
               (SELECT count(*) FROM reviews WHERE stream = known.stream AND site = known.site) AS reviews,
               site IN ({_RETIRED}) AS retired,
               (SELECT group_concat(alias, ' ') FROM site_aliases WHERE code = known.site) AS former_codes
        FROM known LEFT JOIN site_totals USING (stream, site) LEFT JOIN stations ON code = site ORDER BY stream, site"""
    return [dict(row) | {"retired": bool(row["retired"])} for row in db.execute(query)]


def remove_alias(db: Connection, alias: str) -> None:
    """Let files that name a renamed site go to that site again."""
    db.execute("DELETE FROM site_aliases WHERE alias = ?", (alias,))


def rename(db: Connection, old: str, new: str, reach_s: Mapping[str, float]) -> None:
    """Move everything of one site to another, and send its later files there too.

    If both have data, the windows where the two come within a stream's `reach_s` of each other are marked as stale.
    """
    codes = {"old": old, "new": new}
    db.execute("DELETE FROM site_aliases WHERE alias = :new", codes)
    db.execute("UPDATE site_aliases SET code = :new WHERE code = :old", codes)
    db.execute("INSERT OR REPLACE INTO site_aliases VALUES (:old, :new)", codes)
    db.execute("DELETE FROM retired_sites WHERE code = :old", codes)
    db.execute(
        """INSERT INTO stations SELECT :new, NULL, latitude, longitude, coalesce(position_time, 1e18) FROM stations
           WHERE code = :old AND longitude IS NOT NULL ON CONFLICT DO UPDATE
           SET (latitude, longitude, position_time) = (excluded.latitude, excluded.longitude, excluded.position_time)
           WHERE longitude IS NULL OR excluded.position_time < position_time""",
        codes,
    )
    for stream, reach in reach_s.items():
        _rename_in_stream(db, codes | {"stream": stream, "reach": reach})
    set_clocks(db)


def _rename_in_stream(db: Connection, values: Mapping[str, object]) -> None:
    has_data = "SELECT 1 FROM observations WHERE stream = :stream AND site = {}"
    if (
        db.execute(has_data.format(":old"), values).fetchone()
        and db.execute(has_data.format(":new"), values).fetchone()
    ):
        _prepare_merge(db, values)
        db.execute("DELETE FROM clocks WHERE stream = :stream AND site = :new", values)  # so its hours are recounted
    for table in _RENAMED_TABLES:
        of_stream = "(SELECT stream FROM inputs WHERE id = input_id)" if table == "forgotten" else "stream"
        db.execute(f"UPDATE {table} SET site = :new WHERE {of_stream} = :stream AND site = :old", values)
    db.execute(
        """INSERT INTO site_totals SELECT stream, :new, newest, arrived, observed_s, detected_s FROM site_totals
           WHERE stream = :stream AND site = :old ON CONFLICT DO UPDATE
           SET newest = max(newest, excluded.newest), arrived = max(arrived, excluded.arrived),
               observed_s = observed_s + excluded.observed_s, detected_s = detected_s + excluded.detected_s""",
        values,
    )
    db.execute(
        """INSERT INTO event_totals SELECT stream, :new, kind, state, count FROM event_totals
           WHERE stream = :stream AND site = :old ON CONFLICT DO UPDATE SET count = count + excluded.count""",
        values,
    )
    for table in ("site_totals", "event_totals", "hours", "clocks"):
        db.execute(f"DELETE FROM {table} WHERE stream = :stream AND site = :old", values)
    db.execute("DELETE FROM detection_blocks WHERE stream = :stream AND site IN (:old, :new)", values)


def _prepare_merge(db: Connection, values: Mapping[str, object]) -> None:
    """Mark the windows that the other site's data reaches, and unite those that both sites have."""
    db.execute(
        """INSERT OR IGNORE INTO stale_windows SELECT id FROM windows AS own
           WHERE stream = :stream AND site IN (:old, :new) AND (
               EXISTS (SELECT 1 FROM observations WHERE stream = :stream AND site = iif(own.site = :old, :new, :old)
                       AND start BETWEEN own.start - :reach AND own.end + :reach)
               OR start = (SELECT max(start) FROM windows WHERE stream = :stream AND site = own.site)
           )""",
        values,
    )
    query = """SELECT new.id, old.id FROM windows AS old JOIN windows AS new USING (stream, start)
               WHERE stream = :stream AND old.site = :old AND new.site = :new"""
    pairs = list(map(tuple, db.execute(query, values)))
    for table in ("coverage", "detections"):
        db.executemany(f"UPDATE {table} SET window_id = ? WHERE window_id = ?", pairs)
    for table, column in (("window_inputs", "window_id"), ("windows", "id")):
        db.executemany(f"DELETE FROM {table} WHERE {column} = ?", (pair[1:] for pair in pairs))
