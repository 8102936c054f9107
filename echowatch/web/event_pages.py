"""The pages with a picture: an event, a span of observations, and the review queue."""

import io
import tempfile
from pathlib import Path

from flask import Blueprint, Response, abort, redirect, render_template, request, send_file, url_for
from flask.typing import ResponseReturnValue
from PIL import Image

from echowatch.api.quicklooks import SpanRenderer, export_name
from echowatch.api.reviewing import labels_of
from echowatch.catalog.connection import Connection
from echowatch.catalog.extents import Span
from echowatch.catalog.queries import event_list, overview, stored
from echowatch.catalog.queries.event_list import EVENT_FIELDS, LEAST_CERTAIN, Record
from echowatch.catalog.queries.selection import UNREVIEWED, select
from echowatch.catalog.reviews.records import standing_reviews
from echowatch.core.times import DAY_S, SLACK_S
from echowatch.detectors.plot import FRAME_KEY
from echowatch.detectors.viewer import StoredSpan
from echowatch.web.browsing import choices
from echowatch.web.context import context, requested_filters, requested_selection, rows_to_skip

routes = Blueprint("event_pages", __name__)

MAX_SPAN_DAYS = 2
NEARBY_S = 3 * 3600


@routes.get("/events/<int:event_id>")
def event(event_id: int) -> ResponseReturnValue:
    """Show an event. An id that was merged redirects to the event that remains."""
    with context().read() as db:
        found = event_list.event(db, event_id)
        return _event_page(db, found) if found["id"] == event_id else redirect(url_for(".event", event_id=found["id"]))


@routes.get("/review")
def queue() -> str:
    """Show the least certain event, or unsure sounding, that nobody has reviewed."""
    selection, of = requested_selection(review=UNREVIEWED), request.args.get("of", "events")
    with context().read() as db:
        names = choices(db) | {"of": ("events", "soundings")}
        extra = {"queue": {"skip": rows_to_skip(), "filters": requested_filters() | {"of": of}}, "names": names}
        if of == "soundings":
            if sounding := overview.undecided_sounding(db, selection, rows_to_skip()):
                return _span_page(
                    db, sounding["stream"], sounding["site"], (sounding["start"], sounding["start"]), **extra
                )
        elif found := next(event_list.events(db, selection, LEAST_CERTAIN, 1, rows_to_skip()), None):
            return _event_page(db, found, **extra)
    return render_template("reviewed.html", **extra)


@routes.get("/observations/<stream>/<site>")
def observations(stream: str, site: str) -> str:
    """Show a site's observations in a span of time."""
    with context().read() as db:
        return _span_page(db, stream, site, _requested_span())


@routes.get("/events/<int:event_id>.<any(png, frame):form>")
def event_picture(event_id: int, form: str) -> Response:
    """Send an event's picture, or the position of its axes."""
    with context().read() as db:
        found = event_list.event(db, event_id)
        renderer = renderer_for(db, found["stream"])
        return _picture(renderer, renderer.event(found), form)


@routes.get("/observations/<stream>/<site>/picture.<any(png, frame):form>")
def span_picture(stream: str, site: str, form: str) -> Response:
    """Send a span's picture, or the position of its axes."""
    with context().read() as db:
        renderer = renderer_for(db, stream)
        return _picture(renderer, renderer.span(site, *_requested_span()), form)


@routes.get("/events/<int:event_id>.nc")
def event_netcdf(event_id: int) -> Response:
    """Send an event's mask and data as netCDF."""
    with context().read() as db, tempfile.TemporaryDirectory() as folder:
        found = event_list.event(db, event_id)
        renderer_for(db, found["stream"]).write_netcdf(found, Path(folder, export_name(found)))
        return send_file(Path(folder, f"{export_name(found)}.nc"), "application/x-netcdf", as_attachment=True)


def renderer_for(db: Connection, stream: str) -> SpanRenderer:
    """Return the renderer for the stream with this name."""
    return SpanRenderer(db, context().stream(stream), context().home)


def checked_span(start: float, end: float) -> Span:
    """Return the span, or answer 400 if it is reversed or too long to draw."""
    if not 0 <= end - start <= MAX_SPAN_DAYS * DAY_S:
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


def _event_page(db: Connection, event: Record, **extra: object) -> str:
    start, end = stored.event_span(db, event["id"])
    stream, margin_s = context().stream(event["stream"]), min(NEARBY_S, max(DAY_S * MAX_SPAN_DAYS - end + start, 0) / 2)
    soundings = _soundings(db, stream.name, event["site"], (start, min(end, start + MAX_SPAN_DAYS * DAY_S)))
    return render_template(
        "event.html",
        event=event,
        details={name: value for name, value in event.items() if name not in (*EVENT_FIELDS, "polygon")},
        labels=labels_of(stream),
        soundings=soundings,
        has_mask=stream.viewer.has_masks,
        nearby=(start - margin_s, min(end + margin_s, start - margin_s + MAX_SPAN_DAYS * DAY_S)),
        **stored.provenance(db, event["id"]),
        **extra,
    )


def _span_page(db: Connection, name: str, site: str, span: Span, **extra: object) -> str:
    stream, (start, end) = context().stream(name), span
    around = (start - NEARBY_S, end + NEARBY_S) if start == end else span
    return render_template(
        "observations.html",
        stream=stream,
        site=site,
        start=start,
        end=end,
        has_data=bool(stored.coverage(db, name, site, start - SLACK_S, end + SLACK_S)),
        soundings=_soundings(db, name, site, around),
        **extra,
    )


def _soundings(db: Connection, stream: str, site: str, span: Span) -> list[Record]:
    """Return the soundings in a span, each with the review of that sounding alone."""
    reviews = [
        review for review in standing_reviews(db, stream, site, *span) if review.extent.start == review.extent.end
    ]
    return [
        {
            "coverage": sounding,
            "review": next((r for r in reversed(reviews) if abs(r.extent.start - sounding.start) <= SLACK_S), None),
        }
        for sounding in stored.coverage(db, stream, site, span[0] - SLACK_S, span[1] + SLACK_S)
        if sounding.start == sounding.end
    ]
