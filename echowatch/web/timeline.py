"""The timeline: each site's events over the time in which it was observed."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from flask import Blueprint, abort, render_template, request, url_for
from markupsafe import Markup, escape

from echowatch.catalog.events.hours import HOUR_S, set_clocks
from echowatch.catalog.queries import overview, totals
from echowatch.catalog.queries.overview import EventSpan
from echowatch.catalog.queries.selection import Moment
from echowatch.core.times import DAY_S, iso
from echowatch.web.browsing import choices
from echowatch.web.context import asked_for, context, given_filters

routes = Blueprint("timeline", __name__)

# For each choice of days, the hours between its marks.
TICK_HOURS = {1: 3, 3: 12, 7: 24, 30: 120}
MOST_EVENTS = 5000
WIDTH, NARROWEST = 10_000, 20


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
        for event in overview.event_spans(db, selection, MOST_EVENTS):
            lanes[event.stream, event.site].append(event)
        set_clocks(db, only_missing=True)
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

    def x(self, seconds: float) -> int:
        return int(WIDTH * (seconds - self.start) / (self.end - self.start))

    def paths(self, hours: Iterable[tuple[int, str]]) -> dict[str, str]:
        """For each state, the outline of its runs of hours."""
        runs: dict[str, list[list[int]]] = defaultdict(list)
        for start, state in hours:
            if not runs[state] or start - runs[state][-1][1] > 1:
                runs[state].append([start, start])
            runs[state][-1][1] = start + HOUR_S
        return {
            state: "".join(f"M{self.x(first)} 0H{self.x(last)}V400H{self.x(first)}z" for first, last in spans)
            for state, spans in runs.items()
        }

    def bars(self, newest_first: list[EventSpan]) -> Markup:
        """Events that overlap in time go on rows of their own. Thousands are too slow for a template."""
        placed, row_ends = [], [-1]
        for event in reversed(newest_first):
            left, right, row = max(self.x(event.start), 0), self.x(event.end), 0
            while row < len(row_ends) and row_ends[row] > left:
                row += 1
            row_ends[row : row + 1] = [right]
            placed.append((event, left, row, max(right - left, NARROWEST)))
        depth, prefix = max(280 // len(row_ends), 2), url_for("browsing.events")
        kinds = {kind: str(escape(kind)) for kind in {event.kind for event in newest_first}}
        return Markup(
            "".join(
                f'<a href="{prefix}/{event.id}" class="{"accepted" if event.review else "event"}">'
                f'<rect x="{left}" y="{60 + row * depth}" width="{width}" height="{depth * 6 // 7}"/>'
                f"<title>{kinds[event.kind]} {event.id}</title></a>"
                for event, left, row, width in placed
            )
        )
