"""The pages with a picture: an event, and a span of observations."""

import io
import tempfile
from pathlib import Path

from flask import Blueprint, Response, abort, redirect, request, send_file, url_for
from flask.typing import ResponseReturnValue
from PIL import Image

from echowatch.api.quicklooks import SpanRenderer, export_name
from echowatch.api.reviewing import labels_of
from echowatch.catalog.connection import Connection
from echowatch.catalog.extents import Span
from echowatch.catalog.queries import event_list, stored
from echowatch.catalog.queries.event_list import EVENT_FIELDS, Record
from echowatch.catalog.queries.selection import select
from echowatch.catalog.reviews.soundings import Sounding, reviewed_soundings
from echowatch.catalog.reviews.writing import event_state, span_state
from echowatch.core.times import DAY_S, SLACK_S
from echowatch.detectors.plot import FRAME_KEY
from echowatch.detectors.viewer import StoredSpan
from echowatch.web.context import context, render

routes = Blueprint("event_pages", __name__)

MAX_SPAN_DAYS = 2
MAX_SPAN_S = MAX_SPAN_DAYS * DAY_S
NEARBY_S = 3 * 3600


@routes.get("/events/<int:event_id>")
def event(event_id: int) -> ResponseReturnValue:
    """Show an event. An id that was merged redirects to the event that remains."""
    with context().read() as db:
        found = event_list.event(db, event_id)
        if found["id"] != event_id:
            return redirect(url_for(".event", event_id=found["id"]))
        return render(db, "event.html", **event_values(db, found))


@routes.get("/observations/<stream>/<site>")
def observations(stream: str, site: str) -> str:
    """Show a site's observations in a span of time."""
    with context().read() as db:
        return render(db, "observations.html", **span_values(db, stream, site, _requested_span()))


@routes.get("/events/<int:event_id>.<any(png, frame):form>")
def event_picture(event_id: int, form: str) -> Response:
    """Send an event's picture, or the position of its axes."""
    with context().read() as db:
        found = event_list.event(db, event_id)
        renderer = renderer_for(db, found["stream"])
        return _picture(renderer, renderer.event(found), form)


@routes.get("/observations/<stream>/<site>/picture.<any(png, frame):form>")
def span_picture(stream: str, site: str, form: str) -> Response:
    """Send a span's picture, or the position of its axes. The parameter `event` says which event it is about."""
    with context().read() as db:
        renderer = renderer_for(db, stream)
        subject = event_list.event(db, event_id) if (event_id := request.args.get("event", 0, int)) else None
        if subject and (subject["stream"], subject["site"]) != (stream, site):
            abort(400, f"Event {event_id} is not a {stream} event at {site}.")
        return _picture(renderer, renderer.span(site, *_requested_span(), subject), form)


@routes.get("/events/<int:event_id>.nc")
def event_netcdf(event_id: int) -> Response:
    """Send an event's mask and data as netCDF."""
    with context().read() as db, tempfile.TemporaryDirectory() as folder:
        found = event_list.event(db, event_id)
        renderer_for(db, found["stream"]).write_netcdf(found, Path(folder, export_name(found)))
        return send_file(Path(folder, f"{export_name(found)}.nc"), "application/x-netcdf", as_attachment=True)


def renderer_for(db: Connection, stream: str) -> SpanRenderer:
    """Return the renderer for the stream with this name."""
    return SpanRenderer(db, context().stream(stream), context().home.root)


def checked_span(start: float, end: float) -> Span:
    """Return the span, or answer 400 if it is reversed or too long to draw."""
    if not 0 <= end - start <= MAX_SPAN_S:
        abort(400, f"A picture can span at most {MAX_SPAN_DAYS} days.")
    return start, end


def _requested_span() -> Span:
    start = select(since=request.args.get("start")).since or abort(400, "start: Give a time.")
    return checked_span(start.time, (select(until=request.args.get("end")).until or start).time)


def _picture(renderer: SpanRenderer, span: StoredSpan, form: str) -> Response:
    png, _ = renderer.picture(span, show_events=request.args.get("mask") != "off")
    if form == "frame":
        return Response(Image.open(io.BytesIO(png)).info[FRAME_KEY], mimetype="application/json")
    return Response(png, mimetype="image/png")


def event_values(db: Connection, event: Record) -> dict[str, object]:
    """Return what an event's page shows."""
    start, end = stored.event_span(db, event["id"])
    stream, margin_s = context().stream(event["stream"]), min(NEARBY_S, max(MAX_SPAN_S - end + start, 0) / 2)
    around = start - stream.viewer.margin_s, end + stream.viewer.margin_s
    return {
        "event": event,
        "seen": event_state(db, event["id"]),
        "details": {name: value for name, value in event.items() if name not in (*EVENT_FIELDS, "polygon")},
        "labels": labels_of(stream),
        "soundings": _soundings(db, stream.name, event["site"], (start, min(end, start + MAX_SPAN_S))),
        "has_mask": stream.viewer.has_masks,
        "nearby": (start - margin_s, min(end + margin_s, start - margin_s + MAX_SPAN_S)),
        "others": [
            e for e in renderer_for(db, stream.name).events_in(event["site"], *around) if e["id"] != event["id"]
        ],
        **stored.provenance(db, event["id"]),
    }


def span_values(db: Connection, name: str, site: str, span: Span) -> dict[str, object]:
    """Return what the page of a span of observations shows."""
    start, end = span
    return {
        "stream": context().stream(name),
        "site": site,
        "start": start,
        "end": end,
        "seen": span_state(db, name, site, start, end),
        "has_data": bool(stored.coverage(db, name, site, start - SLACK_S, end + SLACK_S)),
        "soundings": _soundings(db, name, site, (start - NEARBY_S, end + NEARBY_S) if start == end else span),
        "others": renderer_for(db, name).events_in(site, start, end),
    }


def _soundings(db: Connection, stream: str, site: str, span: Span) -> list[Sounding]:
    return reviewed_soundings(db, stream, site, span[0] - SLACK_S, span[1] + SLACK_S)
