"""The daemon's HTTP endpoints: /metrics and /healthz."""

import json
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from echowatch.daemon.config import Address
from echowatch.errors import ConfigError

Troubles = Callable[[], Mapping[str, str]]
INDEX = b"echowatch\n\n/metrics  for Prometheus\n/healthz  200 while work is advancing, otherwise 503\n"


class _Server(ThreadingHTTPServer):
    def __init__(self, address: Address, registry: CollectorRegistry, troubles: Troubles) -> None:
        self.registry, self.troubles = registry, troubles
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        super().__init__(address, _Handler)

    def server_bind(self) -> None:
        # HTTPServer's own looks the host's name up, which stalls where DNS is down.
        TCPServer.server_bind(self)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        match urlsplit(self.path).path:
            case "/metrics":
                encode, content_type = choose_encoder(self.headers.get("Accept", ""))
                self._reply(200, content_type, encode(self.server.registry))
            case "/healthz":
                troubles = self.server.troubles()
                body = json.dumps({"status": "unhealthy" if troubles else "ok", "troubles": troubles})
                self._reply(503 if troubles else 200, "application/json", body.encode())
            case path:
                self._reply(200 if path == "/" else 404, "text/plain", INDEX)

    def _reply(self, status: int, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """A scrape every few seconds is not news."""


@contextmanager
def serving(address: Address, registry: CollectorRegistry, troubles: Troubles) -> Iterator[str]:
    """Serve in the background, and give the URL."""
    try:
        server = _Server(address, registry, troubles)
    except OSError as error:
        raise ConfigError(f"cannot listen on {address.host}:{address.port}: {error.strerror}") from error
    with server:
        threading.Thread(target=server.serve_forever, args=(0.2,), name="http", daemon=True).start()
        try:
            host = f"[{address.host}]" if ":" in address.host else address.host
            yield f"http://{host}:{server.server_address[1]}"
        finally:
            server.shutdown()
