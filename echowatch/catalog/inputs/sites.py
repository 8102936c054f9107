"""Sites: their positions, renaming and merging them, and retiring them."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace

from echowatch.catalog.connection import Connection
from echowatch.catalog.events.hours import set_clocks
from echowatch.catalog.events.nights import NIGHT_SITES, move_nights
from echowatch.catalog.forecasts import move_forecasts, move_forecasts_back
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
# The `position_time` of a position that a renamed site has from its old code. One from a file takes its place.
_INHERITED = 1e18
# No observation is longer than an hour.
_UNDER_REVIEW = """observations.stream = reviews.stream AND observations.end >= reviews.start - 1
                   AND observations.start BETWEEN reviews.start - 3600 AND reviews.end + 1"""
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
    db.execute(
        f"""INSERT INTO stations SELECT new.code, NULL, latitude, longitude, {_INHERITED}
            FROM site_aliases AS new JOIN stations AS old ON old.code = alias
            WHERE old.longitude IS NOT NULL AND old.position_time IS NULL ON CONFLICT DO UPDATE
            SET (latitude, longitude, position_time) = (excluded.latitude, excluded.longitude, excluded.position_time)
            WHERE longitude IS NULL OR position_time = {_INHERITED}"""
    )
    set_clocks(db)


def note_positions(db: Connection, input_id: int, observations: Iterable[Observation]) -> None:
    """Give a site that has no position the one in its files. The earliest observation decides."""
    if not (positions := [(each.site, *each.position, each.start) for each in observations if each.position]):
        return
    db.execute("UPDATE inputs SET latitude = ?, longitude = ? WHERE id = ?", (*positions[0][1:3], input_id))
    query = """INSERT INTO stations VALUES (?, NULL, ?, ?, ?) ON CONFLICT DO UPDATE
               SET latitude = excluded.latitude, longitude = excluded.longitude, position_time = excluded.position_time
               WHERE longitude IS NULL OR excluded.position_time <= position_time"""
    if db.executemany(query, positions).rowcount:
        set_clocks(db)


def check_positions(db: Connection, removed: Iterable[Observation]) -> None:
    """Find a site's position again if one of these removed observations gave it."""
    query = "SELECT 1 FROM stations WHERE code = ? AND position_time = ?"
    for site in {each.site for each in removed if db.execute(query, (each.site, each.start)).fetchone()}:
        find_position_again(db, site)


def find_position_again(db: Connection, site: str) -> None:
    """Take a site's position from its earliest observation that has one, unless the settings give it."""
    current = db.execute("SELECT longitude, position_time FROM stations WHERE code = ?", (site,)).fetchone()
    if current and current["longitude"] is not None and current["position_time"] is None:
        return
    query = """SELECT start, latitude, longitude FROM observations CROSS JOIN inputs ON inputs.id = input_id
               WHERE observations.stream = ? AND observations.site = ? AND longitude IS NOT NULL
               ORDER BY start LIMIT 1"""
    streams = db.execute("SELECT DISTINCT stream FROM input_totals").fetchall()
    found = [tuple(row) for (stream,) in streams for row in db.execute(query, (stream, site))]
    if found or (current and current["position_time"] != _INHERITED):
        db.execute("INSERT OR IGNORE INTO stations (code) VALUES (?)", (site,))  # a renamed site may have no row yet
        query = "UPDATE stations SET position_time = ?, latitude = ?, longitude = ? WHERE code = ?"
        db.execute(query, (*min(found, default=(None, None, None)), site))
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


def note_renamed(db: Connection, input_id: int, former_sites: Iterable[str]) -> None:
    """Record that an input names these sites, but is filed under their present codes."""
    db.executemany("INSERT OR IGNORE INTO renamed_inputs VALUES (?, ?)", ((input_id, each) for each in former_sites))


def retired(db: Connection) -> set[str]:
    """Return the sites from which no more data is expected."""
    return {code for (code,) in db.execute(_RETIRED)}


def set_retired(db: Connection, code: str, is_retired: bool) -> None:
    """Record that no more data is expected from a site, or take that back."""
    db.execute("DELETE FROM retired_sites WHERE code = ?", (code,))
    if is_retired:
        db.execute("INSERT INTO retired_sites VALUES (?, ?)", (code, time.time()))


def site_list(db: Connection) -> list[Record]:
    """Return each stream's sites that have data, reviews or a source, with their totals."""
    query = f"""
        WITH known AS (
            SELECT stream, site FROM site_totals UNION SELECT stream, site FROM reviews UNION {NIGHT_SITES}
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
    db.execute("DELETE FROM wanted_versions")


def move_back(db: Connection, stream: str, old: str, new: str) -> list[Observation]:
    """Move a stream's observations and reviews back to the site that they were renamed from.

    A review that was made since goes too, if all the data under it does.
    Return the observations at both sites, without their payloads, since their windows must be inferred again.
    """
    values = {"stream": stream, "old": old, "new": new}
    inputs = "SELECT id FROM inputs JOIN renamed_inputs ON input_id = id WHERE stream = :stream AND former_site = :old"
    reviews = (
        "SELECT id FROM reviews JOIN renamed_reviews ON review_id = id WHERE stream = :stream AND former_site = :old"
    )
    move = f"SET site = :old WHERE site = :new AND input_id IN ({inputs})"
    db.execute(f"UPDATE forgotten {move}", values)
    move_forecasts_back(db, stream, old, new)
    spans = db.execute(f"UPDATE observations {move} RETURNING start, end", values).fetchall()
    db.execute(
        f"""INSERT OR IGNORE INTO renamed_reviews SELECT id, :old FROM reviews WHERE stream = :stream AND site = :new
            AND NOT EXISTS (SELECT 1 FROM observations WHERE site = :new AND {_UNDER_REVIEW})
            AND EXISTS (SELECT 1 FROM observations WHERE site = :old AND {_UNDER_REVIEW})""",
        values,
    )
    db.execute(f"UPDATE reviews SET site = :old WHERE site = :new AND id IN ({reviews})", values)
    for table in ("event_reviews", "stand_ins", "review_claims", "review_links"):
        db.execute(f"DELETE FROM {table} WHERE review_id IN ({reviews})", values)
    db.execute(
        """DELETE FROM replaced_reviews
           WHERE (SELECT site FROM reviews WHERE id = replaced_id) != (SELECT site FROM reviews WHERE id = review_id)"""
    )
    db.execute(f"DELETE FROM renamed_reviews WHERE former_site = :old AND review_id IN ({reviews})", values)
    db.execute(f"DELETE FROM renamed_inputs WHERE former_site = :old AND input_id IN ({inputs})", values)
    return [Observation(site, start, end, b"") for start, end in spans for site in (old, new)]


def rename(db: Connection, old: str, new: str, reach_s: Mapping[str, float]) -> None:
    """Move everything of one site to another, and send its later files there too.

    If both have data, the windows where the two come within a stream's `reach_s` of each other are marked as stale.
    """
    codes = {"old": old, "new": new}
    db.execute("DELETE FROM site_aliases WHERE alias = :new", codes)
    db.execute("UPDATE site_aliases SET code = :new WHERE code = :old", codes)
    db.execute("INSERT OR REPLACE INTO site_aliases VALUES (:old, :new)", codes)
    db.execute("DELETE FROM retired_sites WHERE code = :old", codes)
    db.execute("DELETE FROM wanted_versions")  # the old code may now have the new one's time zone
    db.execute(
        f"""INSERT INTO stations SELECT :new, NULL, latitude, longitude, coalesce(position_time, {_INHERITED})
           FROM stations WHERE code = :old AND longitude IS NOT NULL ON CONFLICT DO UPDATE
           SET (latitude, longitude, position_time) = (excluded.latitude, excluded.longitude, excluded.position_time)
           WHERE longitude IS NULL OR excluded.position_time < position_time""",
        codes,
    )
    for stream, reach in reach_s.items():
        _rename_in_stream(db, codes | {"stream": stream, "reach": reach})
        move_forecasts(db, stream, old, new)
    set_clocks(db)


def _rename_in_stream(db: Connection, values: Mapping[str, object]) -> None:
    has_data = "SELECT 1 FROM observations WHERE stream = :stream AND site = {}"
    if (
        db.execute(has_data.format(":old"), values).fetchone()
        and db.execute(has_data.format(":new"), values).fetchone()
    ):
        _prepare_merge(db, values)
        db.execute("DELETE FROM clocks WHERE stream = :stream AND site = :new", values)  # so its hours are recounted
    db.execute(
        """INSERT OR IGNORE INTO renamed_inputs
           SELECT input_id, site FROM observations WHERE stream = :stream AND site = :old
           UNION SELECT input_id, site FROM forgotten WHERE site = :old""",
        values,
    )
    db.execute(
        "INSERT OR IGNORE INTO renamed_reviews SELECT id, site FROM reviews WHERE stream = :stream AND site = :old",
        values,
    )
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
    for table in ("site_totals", "event_totals", "hours", "event_hours", "clocks"):
        db.execute(f"DELETE FROM {table} WHERE stream = :stream AND site = :old", values)
    move_nights(db, str(values["stream"]), str(values["old"]), str(values["new"]))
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
