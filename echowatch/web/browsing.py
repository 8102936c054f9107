"""The list of events, and its downloads."""

import io
import tempfile
from collections.abc import Callable
from typing import TextIO

from flask import Blueprint, Response, send_file
from flask.typing import ResponseReturnValue

from echowatch.api import formats
from echowatch.catalog.connection import Connection
from echowatch.catalog.queries import event_list
from echowatch.catalog.queries.event_list import ORDERS
from echowatch.web.context import context
from echowatch.web.filters import EVENT_FILTERS, FilterForm, requested_selection

routes = Blueprint("browsing", __name__)

PAGE_ROWS = 100
MOST_COUNTED = 20_000
DOWNLOADS = {"csv": "text/csv", "json": "application/json", "geojson": "application/geo+json"}


@routes.get("/events")
def events() -> ResponseReturnValue:
    """List the events that match the filters."""
    form = FilterForm(EVENT_FILTERS, sort=list(ORDERS))
    with context().read() as db:
        if form.errors:
            return form.page(db, "events.html")
        found = list(event_list.events(db, form.selection, ORDERS[form.option("sort")], PAGE_ROWS + 1, form.skip))
        total = form.skip + len(found)
        if len(found) > PAGE_ROWS or (form.skip and not found):  # otherwise the search has already reached the end
            total = event_list.count(db, form.selection, MOST_COUNTED + 1)
        paging = {"step": PAGE_ROWS, "has_more": len(found) > PAGE_ROWS, "total": total, "most": MOST_COUNTED}
        return form.page(db, "events.html", events=found[:PAGE_ROWS], **paging)


@routes.get("/events.<any(csv, json, geojson):form>")
def download(form: str) -> Response:
    """Send the matching events."""
    selection = requested_selection()
    return send_list(
        "events",
        form,
        lambda db, out: formats.write_events(db, selection, event_list.batches(db, selection), form, out),
    )


def send_list(name: str, form: str, write: Callable[[Connection, TextIO], None]) -> Response:
    """Send what `write` writes. A temporary file keeps a slow download from holding memory or the catalogue."""
    text = io.TextIOWrapper(tempfile.TemporaryFile(), "utf-8", newline="")  # noqa: SIM115
    with context().read() as db:
        write(db, text)
    text.seek(0)
    return send_file(text.detach(), DOWNLOADS[form], as_attachment=True, download_name=f"{name}.{form}")
