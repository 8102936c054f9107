"""The pages with a picture: an event, a span of observations, and the review queue."""

import io
import tempfile
from pathlib import Path

from flask import Blueprint, Response, abort, redirect, render_template, request, send_file, url_for
from flask.typing import ResponseReturnValue
from PIL import Image

from echowatch.api.quicklooks import SpanRenderer, export_name
from echowatch.api.streams import labels_of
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
from echowatch.web.context import asked_for, context, given_filters, skipped

routes = Blueprint("looking", __name__)

MAX_SPAN_DAYS = 2
NEARBY_S = 3 * 3600


@routes.get("/events/<int:event_id>")
def event(event_id: int) -> ResponseReturnValue:
    with context().read() as db:
        found = event_list.event(db, event_id)
        return _event_page(db, found) if found["id"] == event_id else redirect(url_for(".event", event_id=found["id"]))


@routes.get("/review")
def queue() -> str:
    """The least certain event that nobody has reviewed, or sounding that the detector could not call."""
    selection, of = asked_for(review=UNREVIEWED), request.args.get("of", "events")
    with context().read() as db:
        names = choices(db) | {"of": ("events", "soundings")}
        place = {"queue": {"skip": skipped(), "filters": given_filters() | {"of": of}}, "names": names}
        if of == "soundings":
            if look := overview.undecided_look(db, selection, skipped()):
                return _span_page(db, look["stream"], look["site"], (look["start"], look["start"]), **place)
        elif found := next(event_list.events(db, selection, LEAST_CERTAIN, 1, skipped()), None):
            return _event_page(db, found, **place)
    return render_template("reviewed.html", **place)


@routes.get("/observations/<stream>/<site>")
def observations(stream: str, site: str) -> str:
    with context().read() as db:
        return _span_page(db, stream, site, _asked_span())


@routes.get("/events/<int:event_id>.<any(png, frame):form>")
def event_picture(event_id: int, form: str) -> Response:
    with context().read() as db:
        found = event_list.event(db, event_id)
        source = exhibitor(db, found["stream"])
        return _picture(source, source.event(found), form)


@routes.get("/observations/<stream>/<site>/picture.<any(png, frame):form>")
def span_picture(stream: str, site: str, form: str) -> Response:
    with context().read() as db:
        source = exhibitor(db, stream)
        return _picture(source, source.span(site, *_asked_span()), form)


@routes.get("/events/<int:event_id>.nc")
def event_netcdf(event_id: int) -> Response:
    with context().read() as db, tempfile.TemporaryDirectory() as folder:
        found = event_list.event(db, event_id)
        exhibitor(db, found["stream"]).write_netcdf(found, Path(folder, export_name(found)))
        return send_file(Path(folder, f"{export_name(found)}.nc"), "application/x-netcdf", as_attachment=True)


def exhibitor(db: Connection, stream: str) -> SpanRenderer:
    return SpanRenderer(db, context().stream(stream), context().home)


def checked_span(start: float, end: float) -> Span:
    if not 0 <= end - start <= MAX_SPAN_DAYS * DAY_S:
        abort(400, f"a picture can span up to {MAX_SPAN_DAYS} days")
    return start, end


def _asked_span() -> Span:
    start = select(since=request.args.get("start")).since or abort(400, "start: give a time")
    return checked_span(start.time, (select(until=request.args.get("end")).until or start).time)


def _picture(source: SpanRenderer, span: StoredSpan, form: str) -> Response:
    png, _ = source.picture(span, show_events=request.args.get("mask") != "off")
    if form == "frame":
        return Response(Image.open(io.BytesIO(png)).info[FRAME_KEY], mimetype="application/json")
    return Response(png, mimetype="image/png")


def _event_page(db: Connection, event: Record, **place: object) -> str:
    start, end = stored.event_span(db, event["id"])
    stream, margin_s = context().stream(event["stream"]), min(NEARBY_S, max(DAY_S * MAX_SPAN_DAYS - end + start, 0) / 2)
    looks = _single_looks(db, stream.name, event["site"], (start, min(end, start + MAX_SPAN_DAYS * DAY_S)))
    return render_template(
        "event.html",
        event=event,
        details={name: value for name, value in event.items() if name not in (*EVENT_FIELDS, "polygon")},
        labels=labels_of(stream),
        looks=looks,
        has_mask=stream.viewer.has_masks,
        nearby=(start - margin_s, min(end + margin_s, start - margin_s + MAX_SPAN_DAYS * DAY_S)),
        **stored.provenance(db, event["id"]),
        **place,
    )


def _span_page(db: Connection, name: str, site: str, span: Span, **place: object) -> str:
    stream, (start, end) = context().stream(name), span
    around = (start - NEARBY_S, end + NEARBY_S) if start == end else span
    return render_template(
        "observations.html",
        stream=stream,
        site=site,
        start=start,
        end=end,
        has_data=bool(stored.looks(db, name, site, start - SLACK_S, end + SLACK_S)),
        looks=_single_looks(db, name, site, around),
        **place,
    )


def _single_looks(db: Connection, stream: str, site: str, span: Span) -> list[Record]:
    """The soundings in a span, each with what a person said of it alone."""
    said = [review for review in standing_reviews(db, stream, site, *span) if review.extent.start == review.extent.end]
    return [
        {"look": look, "review": next((r for r in reversed(said) if abs(r.extent.start - look.start) <= SLACK_S), None)}
        for look in stored.looks(db, stream, site, span[0] - SLACK_S, span[1] + SLACK_S)
        if look.start == look.end
    ]
