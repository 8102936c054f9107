"""Turning a selection into SQL that finds its events by an index."""

from echowatch.catalog.connection import Connection
from echowatch.catalog.selection import ACCEPTED, ANY, UNREVIEWED, Selection
from echowatch.times import DAY_S, SECONDS_PER_DEGREE

OLDEST, NEWEST, LEAST_CERTAIN = "start, site, kind, bottom_m", "start DESC", "score"
MONTH_S = 2_629_746  # a twelfth of the mean year
FEW = 3000

_OFFSET = f"(SELECT longitude * {SECONDS_PER_DEGREE} FROM stations WHERE code = {{}})"
_LONGEST = "max((SELECT max(end - start) FROM events), coalesce((SELECT max(end - start) FROM event_reviews), 0))"
COLUMNS = "id, stream, site, state, kind, start, end, score, bottom_m, top_m, review, details"
# The two halves of the view reviewed_events. Asked apart, each follows an index, and SQLite merges them.
_UNREVIEWED = """(SELECT *, NULL AS review FROM events INDEXED BY {index} WHERE state IN ('open', 'closed'))
                 WHERE {where} AND id NOT IN (SELECT event_id FROM event_reviews)"""
_REVIEWED = """(SELECT event_id AS id, *, (SELECT state FROM events WHERE id = event_id) AS state FROM event_reviews)
               WHERE {where}"""
_TESTS = {
    "since": f"end >= :since AND start >= :since - {_LONGEST}",
    "until": "start < :until",
    "above": "top_m >= :above",
    "below": "bottom_m <= :below",
    "min_score": "score >= :min_score",
    "max_score": "score <= :max_score",
    "min_duration": "end - start >= :min_duration",
    "max_duration": "end - start <= :max_duration",
    "state": "state = :state",
}
_REVIEW_TESTS = {None: "review != 'rejected'", ACCEPTED: "review != 'rejected'", ANY: "true"}


def matching_sql(db: Connection, selection: Selection, order: str = OLDEST) -> tuple[str, dict[str, object]]:
    where, values = _conditions(selection)
    halves = []
    if selection.review in (None, ANY, UNREVIEWED):
        halves.append(_UNREVIEWED.format(index=_best_index(db, selection, order), where=where))
    if selection.review != UNREVIEWED:
        halves.append(_REVIEWED.format(where=f"{_REVIEW_TESTS.get(selection.review, 'review = :review')} AND {where}"))
    return " UNION ALL ".join(f"SELECT {COLUMNS} FROM {half}" for half in halves), values


def _best_index(db: Connection, selection: Selection, order: str) -> str:
    """SQLite has no statistics here, and cannot know that a narrow range of scores is rare."""
    if not db.execute("SELECT 1 FROM sqlite_schema WHERE name = 'events_listed'").fetchone():
        return "events_by_time"  # not migrated yet
    scores = (selection.min_score or 0, 1 if selection.max_score is None else selection.max_score)
    beyond_few = (
        f"SELECT 1 FROM events WHERE state IN ('open', 'closed') AND score BETWEEN ? AND ? LIMIT 1 OFFSET {FEW}"
    )
    if order == LEAST_CERTAIN or (scores != (0, 1) and not db.execute(beyond_few, scores).fetchone()):
        return "events_by_score"
    return "events_by_site" if len(selection.site) == 1 else "events_listed"


def _conditions(selection: Selection) -> tuple[str, dict[str, object]]:
    values: dict[str, object] = {name: getattr(selection, name) for name in (*_TESTS, "review")}
    values |= {name: moment.time for name in ("since", "until") if (moment := getattr(selection, name))}
    tests = [test for name, test in _TESTS.items() if values[name] is not None]
    for name in ("stream", "kind", "site"):
        if chosen := {f"{name}{index}": value for index, value in enumerate(getattr(selection, name))}:
            tests.insert(0, f"{name} IN (:{', :'.join(chosen)})")
            values |= chosen
    # One site's offset is looked up once, rather than for each event.
    offset = f"coalesce({_OFFSET.format(':site0' if len(selection.site) == 1 else 'site')}, 0)"
    if selection.months:
        tests.append(_touches_months(selection.months, offset))
    if selection.hours:
        tests.append(_touches_hours(selection.hours, offset))
    return " AND ".join(tests) or "true", values


def _touches_months(months: tuple[int, ...], offset: str) -> str:
    """It starts or ends in one of them. Arithmetic, good to a few days, spares most events the calendar."""
    near = " OR ".join(
        f"({{0}} + {4 * DAY_S + (2401 - month) * MONTH_S}) % {12 * MONTH_S} < {MONTH_S + 8 * DAY_S}" for month in months
    )
    names = ", ".join(f"'{month:02}'" for month in months)
    test = f"({near}) AND strftime('%m', {{0}} + {offset}, 'unixepoch') IN ({names})"
    return f"({test.format('start')} OR {test.format('end')})"


def _touches_hours(hours: tuple[int, ...], offset: str) -> str:
    """It starts in one of the hours, or lasts until the next of them begins."""
    waits = [min((chosen - hour) % 24 for chosen in hours) for hour in range(24)]
    cases = " ".join(f"WHEN {hour} THEN {wait * 3600}" for hour, wait in enumerate(waits))
    # Whole days are added so that times before 1970 divide the same way.
    local = f"CAST(start + {offset} + {100_000 * DAY_S} AS INTEGER)"
    return f"end - start >= CASE {local} / 3600 % 24 {cases} END - {local} % 3600"
