"""The Flask application: its pages and its error pages."""

from pathlib import Path

from flask import Flask, Response, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from echowatch.api.quicklooks import NothingToShow
from echowatch.catalog.queries.event_list import NoSuchEvent
from echowatch.catalog.reviews.writing import StaleReview
from echowatch.errors import CatalogError, EchowatchError
from echowatch.web import (
    access,
    browsing,
    event_pages,
    live_page,
    night_pages,
    operations,
    queue,
    rate_pages,
    reviewing,
    timeline,
)
from echowatch.web.context import Context
from echowatch.web.filters import kept_filters
from echowatch.web.wording import TEMPLATE_FILTERS

MAX_BODY_BYTES = 2**20
STATUSES = {NoSuchEvent: 404, NothingToShow: 404, StaleReview: 409, CatalogError: 503}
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
    for module in (operations, live_page, timeline, browsing, night_pages, rate_pages, event_pages, queue, reviewing):
        app.register_blueprint(module.routes)
    app.context_processor(lambda: {"may_review": access.may_review(), "kept": kept_filters()})
    app.before_request(access.check_access)
    app.after_request(_add_headers)
    for failure in (EchowatchError, HTTPException):
        app.register_error_handler(failure, _error_response)
    return app


def _add_headers(response: Response) -> Response:
    response.headers.update(HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _error_response(error: Exception) -> ResponseReturnValue:
    if isinstance(error, HTTPException):
        status, message = error.code or 500, error.description
    else:
        status = next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 400)
        message = str(error)
    return (
        {"error": message} if request.method == "POST" else render_template("message.html", message=message)
    ), status
