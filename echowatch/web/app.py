"""The Flask application: its pages, its access rules and its template filters."""

import hmac
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from flask import Flask, Response, abort, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from echowatch.api.formats import length_in_words
from echowatch.api.quicklooks import NothingToShow
from echowatch.catalog.queries.event_list import NoSuchEvent, Record
from echowatch.core.host import is_loopback
from echowatch.core.times import iso
from echowatch.errors import CatalogError, EchowatchError
from echowatch.web import browsing, event_pages, reviewing, timeline
from echowatch.web.context import Context, context

MAX_BODY_BYTES = 2**20
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def create_app(settings: Context) -> Flask:
    """Build the application that serves the pages."""
    app = Flask("echowatch.web", root_path=str(Path(__file__).parent))
    app.extensions["echowatch"] = settings
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters |= TEMPLATE_FILTERS
    for module in (browsing, timeline, event_pages, reviewing):
        app.register_blueprint(module.routes)
    app.context_processor(lambda: {"may_review": settings.is_local or bool(settings.token)})
    app.before_request(_check_access)
    app.after_request(_add_headers)
    for failure in (EchowatchError, HTTPException):
        app.register_error_handler(failure, _error_response)
    return app


def _check_access() -> None:
    settings = context()
    if request.blueprint is None:
        return  # metrics, health and styles, which are served under any host name
    # A hostile site can point its own name at 127.0.0.1, and the browser would then let it read and write.
    host = urlsplit(f"//{request.host}").hostname or ""
    if settings.is_local and not settings.token and not is_loopback(host):
        abort(403, "These pages can be opened only as localhost. Set review_token to use another host name.")
    if request.method not in ("GET", "HEAD", "OPTIONS"):
        _check_writer(settings)


def _check_writer(settings: Context) -> None:
    """Refuse a write that is not allowed. A browser sends neither a token nor JSON for another website's page."""
    if settings.token:
        sent = request.headers.get("Authorization", "")
        if not hmac.compare_digest(sent.encode(), f"Bearer {settings.token}".encode()):
            abort(401, "To review, you need the review_token from the settings.")
    elif not settings.is_local or "X-Forwarded-For" in request.headers or "Forwarded" in request.headers:
        abort(403, "To review from another machine, set review_token in the settings.")
    elif request.origin not in (None, request.host_url.removesuffix("/")):
        abort(403, "A page from another website may not send reviews.")
    if not request.is_json:
        abort(415, "A review must be sent as JSON.")


def _add_headers(response: Response) -> Response:
    response.headers.update(HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _error_response(error: Exception) -> ResponseReturnValue:
    if isinstance(error, HTTPException):
        status, message = error.code or 500, error.description
    else:
        status = (
            404 if isinstance(error, NoSuchEvent | NothingToShow) else 503 if isinstance(error, CatalogError) else 400
        )
        message = str(error)
    return (
        {"error": message} if request.method == "POST" else render_template("message.html", message=message)
    ), status


def when(time: str | float) -> str:
    """Format a time to the minute."""
    return (time if isinstance(time, str) else iso(time))[:16].replace("T", " ")


def duration(event: Record) -> str:
    """Format an event's duration."""
    seconds = (datetime.fromisoformat(event["end"]) - datetime.fromisoformat(event["start"])).total_seconds()
    return length_in_words(seconds) if seconds else "instant"


def heights(event: Record) -> str:
    """Format an event's range of heights, if it has one."""
    return "" if event["top_m"] is None else f"{event['bottom_m'] / 1000:.4g} to {event['top_m'] / 1000:.4g} km"


def percent(share: float | None) -> str:
    """Format a share as a percentage."""
    return "" if share is None else f"{100 * share:.1f}%"


TEMPLATE_FILTERS: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (when, duration, heights, percent, iso, length_in_words)
}
