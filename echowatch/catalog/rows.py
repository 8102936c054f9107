"""Detections and coverage as table rows, and back."""

import json
import sqlite3
from typing import Any

from echowatch.core.records import Coverage, Details, Detection

SUMMARY_COLUMNS = "kind, start, end, score, bottom_m, top_m, details"
COVERAGE_COLUMNS = "start, end, outcome, usable, detected, hold_s, reason, score, details"
# Looks do not overlap, so of those that start before a span, only the last can reach into it.
LOOKS_IN_SPAN = """stream = :stream AND site = :site AND start <= :high AND start >= coalesce(
    (SELECT max(start) FROM coverage WHERE stream = :stream AND site = :site AND start <= :low), :low)"""


def summary_row(found: Detection) -> tuple[Any, ...]:
    return found.kind, found.start, found.end, found.score, found.bottom_m, found.top_m, _json(found.details)


def coverage_row(look: Coverage) -> tuple[Any, ...]:
    values = (look.start, look.end, look.outcome, look.usable, look.detected, look.hold_s, look.reason, look.score)
    return *values, _json(look.details)


def detection_from(row: sqlite3.Row) -> Detection:
    values = (row[name] for name in ("kind", "start", "end", "score", "bottom_m", "top_m"))
    return Detection(*values, json.loads(row["details"]))  # type: ignore[call-arg]


def coverage_from(row: sqlite3.Row) -> Coverage:
    start, end, outcome, usable, detected, hold_s, reason, score, details = row
    return Coverage(start, end, outcome, bool(usable), bool(detected), hold_s, reason, score, json.loads(details))


def _json(details: Details) -> str:
    return json.dumps(details, separators=(",", ":"), allow_nan=False)
