"""What a site's results for a period were made from: inputs, settings, models and reviews."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from echowatch.catalog.connection import Connection
from echowatch.catalog.queries.event_list import Record
from echowatch.catalog.reviews.episodes import stored_rule
from echowatch.catalog.reviews.records import standing_reviews
from echowatch.core.columns import Column
from echowatch.core.times import DAY_S

INPUT_COLUMNS = (
    Column("name", "text", "The file's name."),
    Column("sha256", "text", "The SHA-256 of its content."),
    Column("reader_version", "integer", "The version of the code that read it."),
)
# No window or observation is as long as a day.
_IN_PERIOD = f"stream = :stream AND site = :site AND start > :low - {DAY_S} AND start < :high AND end >= :low"
_WINDOWS = f"FROM windows WHERE {_IN_PERIOD} AND end > :low"
_INPUTS = f"""(SELECT input_id FROM observations WHERE {_IN_PERIOD}
               UNION SELECT input_id FROM window_inputs WHERE window_id IN (SELECT id {_WINDOWS}))"""


@contextmanager
def one_snapshot(db: Connection) -> Iterator[None]:
    """Let all the queries in a block see the catalogue as it was at one instant, whatever the daemon writes."""
    db.execute("BEGIN")
    try:
        yield
    finally:
        db.rollback()


class Origins:
    """The origins of one site's results from `low` to `high`. Nothing depends on the order in which data came."""

    def __init__(self, db: Connection, stream: str, site: str, low: float, high: float) -> None:
        self._db, self._stream, self._period = db, stream, (site, low, high)
        self._values = {"stream": stream, "site": site, "low": low, "high": high}

    def inputs(self) -> Iterator[Sequence[Any]]:
        """Iterate over the inputs, as rows of `INPUT_COLUMNS`."""
        query = f"""SELECT DISTINCT name, sha256, version FROM inputs LEFT JOIN readers ON readers.id = reader_id
                    WHERE inputs.id IN {_INPUTS} ORDER BY 1, 2, 3"""
        return self._db.execute(query, self._values)

    def readers(self) -> list[Record]:
        """Return each set of settings and code that read an input."""
        query = f"""SELECT DISTINCT settings, version AS reader_version, nullif(echowatch, '') AS echowatch FROM readers
                    WHERE id IN (SELECT reader_id FROM inputs WHERE id IN {_INPUTS}) ORDER BY 1, 2, 3"""
        return [dict(row, settings=json.loads(row["settings"])) for row in self._db.execute(query, self._values)]

    def models(self) -> list[Record]:
        """Return each model, with its card and the code and back end that ran it."""
        query = f"""SELECT model_sha256 AS sha256, backend, runtime, detector_version,
                           nullif(echowatch, '') AS echowatch, card
                    FROM engines WHERE id IN (SELECT engine_id {_WINDOWS}) ORDER BY 1, 2, 3, 4, 5"""
        return [dict(row, card=json.loads(row["card"])) for row in self._db.execute(query, self._values)]

    def joining_rule(self) -> Record | None:
        """Return the rule by which soundings were joined, if the stream has one."""
        return rule._asdict() if (rule := stored_rule(self._db, self._stream)) else None

    def review_count(self) -> int:
        """Count the reviews that stand."""
        return len(standing_reviews(self._db, self._stream, *self._period))

    def archives(self) -> set[str]:
        """Return the type of each archive from which inputs were downloaded."""
        query = f"SELECT path FROM files WHERE input_id IN {_INPUTS} AND instr(path, CAST('/downloads/' AS BLOB))"
        pattern = re.compile(rf"/downloads/{re.escape(self._stream)}/[^/]+/([a-z]+)")
        paths = (os.fsdecode(path) for (path,) in self._db.execute(query, self._values))
        return {found[1] for path in paths if (found := pattern.search(path))}
