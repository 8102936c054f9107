"""A small HTTP server on the loopback address, for simulated archives, and the interface of the demo's feeds."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple, Protocol
from urllib.parse import parse_qsl, unquote, urlsplit


class Reply(NamedTuple):
    """A simulated server's answer."""

    body: bytes = b""
    status: int = 200
    headers: Mapping[str, str] | None = None
    pause_s: float = 0
    """Between bytes, to play a server that trickles or stalls."""


NOT_FOUND = Reply(b"<html><body>Not Found</body></html>", 404)


class Query(dict[str, str]):
    """The fields of a request's query or form."""

    headers: Message
    body: str


Responder = Callable[[str, Query], Reply]
"""Takes the path and the query."""


@contextmanager
def loopback_server(respond: Responder) -> Iterator[str]:
    """Run an HTTP server on a free local port, and yield its URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            url = urlsplit(self.path)
            form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            query = Query(parse_qsl(url.query) + parse_qsl(form))
            query.headers, query.body = self.headers, form
            reply = respond(unquote(url.path), query)
            with suppress(ConnectionError):
                self.send_response(reply.status)
                for name, value in {"Content-Length": str(len(reply.body)), **(reply.headers or {})}.items():
                    self.send_header(name, value)
                self.end_headers()
                for piece in (bytes([byte]) for byte in reply.body) if reply.pause_s else [reply.body]:
                    self.wfile.write(piece)
                    time.sleep(reply.pause_s)

        def do_POST(self) -> None:
            self.do_GET()

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


class DemoFeed(Protocol):
    """One stream's simulated instruments, as the demo drives them."""

    def __init__(self, folder: Path) -> None:
        """`folder` is the feed's own, for instruments that write files."""

    def settings(self, url: str) -> str:
        """Return the TOML that points the daemon at this feed."""

    def respond(self, path: str, query: Query) -> Reply:
        """Answer a request to the simulated archive."""

    def advance(self, start: float, end: float) -> int:
        """Publish what is observed in this stretch of the demo's clock, and return the number of files."""
