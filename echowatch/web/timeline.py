"""The timeline: each site's events over the time in which it was observed."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from flask import Blueprint, abort, render_template, request

from echowatch.catalog import overview, queries, totals
from echowatch.catalog.hours import HOUR_S
from echowatch.catalog.queries import Record
from echowatch.catalog.selection import Moment
from echowatch.times import DAY_S, iso
from echowatch.web.browsing import choices
from echowatch.web.context import asked_for, context, given_filters

routes = Blueprint("timeline", __name__)

# For each choice of days, the hours between its marks.
TICK_HOURS = {1: 3, 3: 12, 7: 24, 30: 120}
MOST_EVENTS = 5000
WIDTH = 1000


@routes.get("/timeline")
def timeline() -> str:
    if (days := request.args.get("days", 3, int)) not in TICK_HOURS:
        abort(400, f"days: choose from {', '.join(map(str, TICK_HOURS))}")
    asked, step = asked_for(), TICK_HOURS[days] * HOUR_S
    with context().read() as db:
        sites = [s for s in totals.site_totals(db) if asked.allows(s["stream"], s["site"])]
        end = asked.until.time if asked.until else max((site["newest"] + 1 for site in sites), default=time.time())
        end = -(-end // min(step, DAY_S)) * min(step, DAY_S)
        axis = _Axis(end - days * DAY_S, end)
        selection = replace(asked, since=Moment(axis.start, False), until=Moment(end, False))
        lanes = defaultdict(list)
        for event in queries.events(db, selection, queries.NEWEST, MOST_EVENTS):
            lanes[event["stream"], event["site"]].append(event)
        for site in sites:
            site["watched"] = axis.paths(overview.watched_hours(db, site["stream"], site["site"], axis.start, end))
            site["events"] = axis.bars(lanes[site["stream"], site["site"]])
        names = choices(db)
    ticks = [iso(each) for each in range(int(axis.start), int(end), step)]
    return render_template(
        "timeline.html",
        sites=sites,
        axis=axis,
        days=days,
        ticks=[tick[5:10] if tick[11:13] == "00" else tick[11:16] for tick in ticks],
        is_cut=sum(map(len, lanes.values())) == MOST_EVENTS,
        filters={name: value for name, value in given_filters().items() if name != "until"},
        names=names | {"days": list(map(str, TICK_HOURS))},
    )


class _Axis:
    def __init__(self, start: float, end: float) -> None:
        self.start, self.end = start, end

    def x(self, seconds: float) -> float:
        return round(WIDTH * (seconds - self.start) / (self.end - self.start), 1)

    def paths(self, hours: Iterable[tuple[float, str]]) -> dict[str, str]:
        """For each state, the outline of its runs of hours."""
        runs: dict[str, list[list[float]]] = defaultdict(list)
        for start, state in hours:
            if not runs[state] or start - runs[state][-1][1] > 1:
                runs[state].append([start, start])
            runs[state][-1][1] = start + HOUR_S
        return {
            state: "".join(f"M{self.x(first)} 0H{self.x(last)}V40H{self.x(first)}z" for first, last in spans)
            for state, spans in runs.items()
        }

    def bars(self, newest_first: list[Record]) -> list[tuple[Record, float, float, float, float]]:
        """Each event with its x, y, width and height. Those that overlap in time go on rows of their own."""
        placed, row_ends = [], [-1.0]
        for event in reversed(newest_first):
            left, right = (self.x(datetime.fromisoformat(event[edge]).timestamp()) for edge in ("start", "end"))
            left = max(left, 0)
            row = next((row for row, taken in enumerate(row_ends) if taken <= left), len(row_ends))
            row_ends[row : row + 1] = [right]
            placed.append((event, left, row, round(max(right - left, 2), 1)))
        depth = round(28 / len(row_ends), 2)
        return [(event, left, 6 + row * depth, width, 0.9 * depth) for event, left, row, width in placed]
