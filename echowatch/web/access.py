"""Who may read the pages, and who may review."""

import hmac
from urllib.parse import urlsplit

from flask import abort, request

from echowatch.core.host import is_loopback
from echowatch.web.context import context

# Parts of the names of the headers that proxies add, such as X-Forwarded-Proto, X-Real-IP and CF-Connecting-IP.
PROXY_HEADER_WORDS = frozenset({"forwarded", "via", "ip", "proxy", "proxyuser", "original", "envoy", "tailscale"})
SET_A_TOKEN = "To review from another machine or through a proxy, set review_token in the settings."


def check_access() -> None:
    """Refuse the current request if it is not allowed."""
    settings = context()
    if request.blueprint is None:
        return  # metrics, health and styles, which are served under any host name
    # A hostile site can point its own name at 127.0.0.1, and the browser would then let it read and write.
    host = urlsplit(f"//{request.host}").hostname or ""
    if settings.is_local and not settings.token and not is_loopback(host):
        abort(403, "These pages can be opened only as localhost. Set review_token to use another host name.")
    if request.method not in ("GET", "HEAD", "OPTIONS"):
        _check_writer(settings.token)


def may_review() -> bool:
    """Return whether the sender of the current request may review, given the token if there is one."""
    return bool(context().token) or (context().is_local and not _came_through_proxy())


def _came_through_proxy() -> bool:
    """nginx adds no header unless it is told to, but it then speaks HTTP/1.0, which no browser does."""
    words = {word for name, _ in request.headers for word in name.lower().split("-")}
    return bool(words & PROXY_HEADER_WORDS) or request.environ["SERVER_PROTOCOL"] == "HTTP/1.0"


def _check_writer(token: str | None) -> None:
    """A browser sends neither a token nor JSON for another website's page."""
    if token:
        if not hmac.compare_digest(request.headers.get("Authorization", "").encode(), f"Bearer {token}".encode()):
            abort(401, "To review, you need the review_token from the settings.")
    elif not may_review():
        abort(403, SET_A_TOKEN)
    elif request.origin not in (None, request.host_url.removesuffix("/")):
        abort(403, f"A page from another address may not send reviews. {SET_A_TOKEN}")
    if not request.is_json:
        abort(415, "A review must be sent as JSON.")
