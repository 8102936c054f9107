"""A small HTTP server on the loopback address, for simulated archives."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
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
