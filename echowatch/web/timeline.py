"""The timeline: each site's events over the time in which it was observed."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from flask import Blueprint, abort, render_template, request, url_for
from markupsafe import Markup, escape

from echowatch.catalog.events.hours import HOUR_S
from echowatch.catalog.queries import overview
from echowatch.catalog.queries.overview import EventSpan
from echowatch.catalog.queries.selection import Moment
from echowatch.core.times import DAY_S, iso
from echowatch.web.browsing import choices
from echowatch.web.context import context, requested_filters, requested_selection

routes = Blueprint("timeline", __name__)

# For each choice of days, the hours between its ticks.
TICK_HOURS = {1: 3, 3: 12, 7: 24, 30: 120}
MAX_EVENTS = 5000
WIDTH, MIN_BAR_WIDTH = 10_000, 20


@routes.get("/timeline")
def timeline() -> str:
    """Show each site's observed time and events over a few days."""
    if (days := request.args.get("days", 3, int)) not in TICK_HOURS:
        abort(400, f"days: choose from {', '.join(map(str, TICK_HOURS))}")
    requested, step = requested_selection(), TICK_HOURS[days] * HOUR_S
    with context().read() as db:
        sites = [s for s in overview.site_totals(db) if requested.allows(s["stream"], s["site"])]
        end = (
            requested.until.time
            if requested.until
            else max((site["newest"] + 1 for site in sites), default=time.time())
        )
        end = -(-end // min(step, DAY_S)) * min(step, DAY_S)
        axis = _TimeAxis(end - days * DAY_S, end)
        selection = replace(requested, since=Moment(axis.start, False), until=Moment(end, False))
        lanes = defaultdict(list)
        for event in overview.event_spans(db, selection, MAX_EVENTS):
            lanes[event.stream, event.site].append(event)
        for site in sites:
            site["watched"] = axis.paths(overview.observed_hours(db, site["stream"], site["site"], axis.start, end))
            site["events"] = axis.bars(lanes[site["stream"], site["site"]])
        names = choices(db)
    ticks = [iso(each) for each in range(int(axis.start), int(end), step)]
    return render_template(
        "timeline.html",
        sites=sites,
        axis=axis,
        days=days,
        ticks=[tick[5:10] if tick[11:13] == "00" else tick[11:16] for tick in ticks],
        is_cut=sum(map(len, lanes.values())) == MAX_EVENTS,
        filters={name: value for name, value in requested_filters().items() if name != "until"},
        names=names | {"days": list(map(str, TICK_HOURS))},
    )


class _TimeAxis:
    def __init__(self, start: float, end: float) -> None:
        self.start, self.end = start, end

    def x(self, seconds: float) -> int:
        return int(WIDTH * (seconds - self.start) / (self.end - self.start))

    def paths(self, hours: Iterable[tuple[int, str]]) -> dict[str, str]:
        """Return an SVG path for each state, which covers its runs of hours."""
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
        """Return SVG bars for the events, with overlapping ones on separate rows. A template would be too slow."""
        placed, row_ends = [], [-1]
        for event in reversed(newest_first):
            left, right, row = max(self.x(event.start), 0), self.x(event.end), 0
            while row < len(row_ends) and row_ends[row] > left:
                row += 1
            row_ends[row : row + 1] = [right]
            placed.append((event, left, row, max(right - left, MIN_BAR_WIDTH)))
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
