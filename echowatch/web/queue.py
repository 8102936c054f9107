"""The review queue, which gives each browser its own event or sounding."""

import secrets
from dataclasses import replace
from itertools import islice

from flask import Blueprint, Response, make_response, request

from echowatch.catalog.connection import Connection
from echowatch.catalog.queries import event_list, overview
from echowatch.catalog.queries.event_list import LEAST_CERTAIN
from echowatch.catalog.queries.selection import UNREVIEWED
from echowatch.web.access import may_review
from echowatch.web.context import context
from echowatch.web.event_pages import event_values, span_values
from echowatch.web.filters import EVENT_FILTERS, PLACE_AND_TIME, FilterForm
from echowatch.web.leases import MAX_HOLDERS, Leases

routes = Blueprint("queue", __name__)

COOKIE = "echowatch-browser"
QUEUES = ("events", "soundings")
MAX_SKIP = 5000


@routes.get("/review")
def review() -> Response:
    """Show the least certain event, or unsure sounding, that nobody has reviewed or is reviewing."""
    of_soundings = request.args.get("of") == "soundings"
    form = FilterForm(
        PLACE_AND_TIME if of_soundings else [name for name in EVENT_FILTERS if name != "review"], of=QUEUES
    )
    form.skip = min(form.skip, MAX_SKIP)
    browser = request.cookies.get(COOKIE, "")[:32] or secrets.token_hex(16)
    with context().read() as db:
        template, values = ("reviewed.html", {}) if form.errors else _next_item(db, form, browser)
        response = make_response(form.page(db, template, **values))
    response.set_cookie(COOKIE, browser, httponly=True, samesite="Lax")
    return response


def _next_item(db: Connection, form: FilterForm, browser: str) -> tuple[str, dict[str, object]]:
    """Return the template that shows this browser's item, and its values."""
    # Someone who can only look takes nothing from those who review.
    leases, limit = context().leases if may_review() else Leases(), form.skip + MAX_HOLDERS
    if form.option("of") == "soundings":
        soundings = list(islice(overview.undecided_soundings(db, form.selection), limit))
        sounding, held = leases.take(browser, soundings, form.skip)
        if sounding:
            stream, site, time = sounding
            return "observations.html", span_values(db, stream, site, (time, time))
    else:
        events = event_list.events(db, replace(form.selection, review=UNREVIEWED), LEAST_CERTAIN, limit)
        event_id, held = leases.take(browser, [event["id"] for event in events], form.skip)
        if event_id:
            return "event.html", event_values(db, event_list.event(db, event_id))
    return "reviewed.html", {"held": held}
