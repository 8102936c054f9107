"""Putting the pages together, and deciding who may read and write."""

import hmac
from pathlib import Path
from urllib.parse import urlsplit

from flask import Flask, Response, abort, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from echowatch.api.quicklooks import NothingToShow
from echowatch.catalog.queries.event_list import NoSuchEvent
from echowatch.core.host import is_loopback
from echowatch.errors import CatalogError, EchowatchError
from echowatch.web import browsing, event_pages, reviewing, timeline, wording
from echowatch.web.context import Context, context

MAX_BODY_BYTES = 2**20
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def create_app(given: Context) -> Flask:
    app = Flask("echowatch.web", root_path=str(Path(__file__).parent))
    app.extensions["echowatch"] = given
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters |= wording.FILTERS
    for module in (browsing, timeline, event_pages, reviewing):
        app.register_blueprint(module.routes)
    app.context_processor(lambda: {"may_review": given.is_local or bool(given.token)})
    app.before_request(_guard)
    app.after_request(_protect)
    for failure in (EchowatchError, HTTPException):
        app.register_error_handler(failure, _explain)
    return app


def _guard() -> None:
    given = context()
    if request.blueprint is None:
        return  # metrics, health and styles, which are asked for under any name
    # A hostile site can point its own name at 127.0.0.1, and the browser would then let it read and write.
    host = urlsplit(f"//{request.host}").hostname or ""
    if given.is_local and not given.token and not is_loopback(host):
        abort(403, "these pages answer only as localhost: set review_token to serve them under another name")
    if request.method not in ("GET", "HEAD", "OPTIONS"):
        _check_writer(given)


def _check_writer(given: Context) -> None:
    """Another site's page can send neither a token nor JSON without the browser asking us first."""
    if given.token:
        if not hmac.compare_digest(request.headers.get("Authorization", "").encode(), f"Bearer {given.token}".encode()):
            abort(401, "reviewing needs the review_token from this daemon's settings")
    elif not given.is_local or "X-Forwarded-For" in request.headers or "Forwarded" in request.headers:
        abort(403, "reviewing from another machine needs a review_token in the settings")
    elif request.origin not in (None, request.host_url.removesuffix("/")):
        abort(403, "another site may not write here")
    if not request.is_json:
        abort(415, "a review is sent as JSON")


def _protect(response: Response) -> Response:
    response.headers.update(HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _explain(error: Exception) -> ResponseReturnValue:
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
