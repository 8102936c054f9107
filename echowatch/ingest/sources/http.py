"""An HTTP client with limits on rate, size and time. Messages never quote a URL's credentials or query."""

import hashlib
import io
import os
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from math import inf
from pathlib import Path
from typing import BinaryIO, NamedTuple
from urllib.parse import urljoin, urlsplit

import requests
import urllib3

from echowatch.core.atomic import atomic_write
from echowatch.core.progress import advance
from echowatch.errors import BadInput, SourceError
from echowatch.ingest.compression import TooLarge, is_compressed, unpacked_chunks
from echowatch.ingest.reading import is_web_page
from echowatch.ingest.sources.session import GuardedSession

TIMEOUTS_S = (10, 60)
MAX_LISTING_BYTES = 32 * 2**20
MAX_REDIRECTS = 3
DEFAULT_REST_S, MAX_REST_S = 60, 3600
# Catching up may use only this much of a server's burst, so that the rest is always there for new data.
BACKLOG_SHARE = 0.2
# Even a poll that is already late catches up for this long, or a slow server's backlog would never shrink.
LEAST_CATCH_UP_S = 30
CHUNK_BYTES = 2**18
END_BYTES = 1024
# How servers answer a range that they do not honour: with another, or with an error.
RANGE_FAILURES = (206, 400, 416, 500, 501)
RETRY = urllib3.Retry(
    total=2,
    backoff_factor=0.5,
    status_forcelist=(500, 502, 503, 504),
    raise_on_status=False,
    respect_retry_after_header=False,
)


class NotFound(SourceError):
    """The server says that there is no such thing."""


class Refused(SourceError):
    """The server does not accept the credentials."""


class Unavailable(SourceError):
    """The whole server is out of reach or has asked for a pause, so further requests are pointless."""


class Throttled(Unavailable):
    """The server has just answered that there are too many requests."""


class Behind(Unavailable):
    """A poll has stopped catching up, so that the next one can look for new data in time."""


class Request(NamedTuple):
    """An HTTP request. As text it leaves out the credentials and the query."""

    url: str
    query: Mapping[str, str | int | list[str]] | None = None
    form: Mapping[str, str] | None = None
    """With a form it is a POST, which follows no redirect."""
    token: str | None = None
    may_send_token: Callable[[str], bool] | None = None
    """Says which other servers it may be redirected to."""
    offset: int = 0

    def __str__(self) -> str:
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


class RateLimiter:
    """A token bucket for the requests to one host, across all the sites that it serves."""

    def __init__(self, waits_out_rests: bool = False) -> None:
        self._lock, self._waits_out_rests = threading.Lock(), waits_out_rests
        self._full_at = self._rest_until = -inf

    def wait_turn(self, pause_s: float, stop: threading.Event, burst: float = 1, deadline: float = inf) -> None:
        """Wait until a request may be sent: `burst` of them may go at once, and then one in each `pause_s`.

        Raise Behind if that is after the deadline, and Unavailable if stopped or in a rest that is not waited out.
        """
        with self._lock:
            now = time.monotonic()
            if now < self._rest_until and not self._waits_out_rests:
                raise Unavailable(f"the server asked for a rest (HTTP 429) of {self._rest_until - now:.0f} s more")
            turn = max(now, self._full_at - (burst - 1) * pause_s, self._rest_until)
            if turn > deadline:
                raise Behind("it is still catching up on older data")
            self._full_at = max(turn, self._full_at) + pause_s
        if stop.wait(turn - now):
            raise Unavailable("the daemon is stopping")

    @property
    def rest_left_s(self) -> float:
        """Return the seconds left of the pause that the server asked for."""
        return max(self._rest_until - time.monotonic(), 0)

    def back_off(self, retry_after: str, refill_s: float) -> None:
        """Pause all requests for as long as a Retry-After header asks, and empty the bucket."""
        with self._lock:
            now = time.monotonic()
            self._rest_until, self._full_at = now + seconds_asked_for(retry_after), now + refill_s


class Client:
    """Fetches listings and files, with retries and limits. It catches up for `catch_up_s` from when it is made."""

    def __init__(
        self, limiter: RateLimiter, pause_s: float, stop: threading.Event, burst: int = 1, catch_up_s: float = inf
    ) -> None:
        self._limiter, self._pause_s, self._stop, self._burst = limiter, pause_s, stop, burst
        self._deadline = time.monotonic() + catch_up_s
        self._is_catching_up, self._is_owed_time = False, catch_up_s > 0
        self._session = GuardedSession(RETRY)

    @contextmanager
    def catching_up(self) -> Iterator[None]:
        """Let the block's requests give way to those for new data. They raise Behind when the time is up."""
        if self._is_owed_time:
            self._deadline, self._is_owed_time = max(self._deadline, time.monotonic() + LEAST_CATCH_UP_S), False
        before, self._is_catching_up = self._is_catching_up, True
        try:
            yield
        finally:
            self._is_catching_up = before

    def close(self) -> None:
        """Close the open connections."""
        self._session.close()

    def text(self, request: Request) -> str:
        """Fetch a reply as text."""
        body = io.BytesIO()
        self._fetch(request, body, MAX_LISTING_BYTES)
        return body.getvalue().decode("utf-8", errors="replace")

    def download(
        self, request: Request, path: Path, max_bytes: int, is_whole: Callable[[bytes, bytes], bool], sha256: str = ""
    ) -> None:
        """Download a file. It appears only if it is not a web page and `is_whole` accepts its two ends, unpacked."""
        with atomic_write(path) as file:
            self._fetch(request, file, max_bytes)
            try:
                head, tail = _ends(file, max_bytes)
            except TooLarge:
                return  # fetching it again would not help, so it is left for the reader to reject
            except BadInput as error:
                raise SourceError(f"{request}: {path.name} arrived incomplete: {error}") from None
            if is_web_page(head):
                raise SourceError(f"{request}: the server sent a web page in place of {path.name}")
            if not head or not is_whole(head, tail):
                raise SourceError(f"{request}: {path.name} arrived empty, incomplete or in another format")
            file.seek(0)
            if sha256 and hashlib.file_digest(file, "sha256").hexdigest() != sha256.lower():  # type: ignore[call-overload]
                raise SourceError(f"{request}: {path.name} was damaged, or replaced after it was listed")

    def resume(self, request: Request, partial: Path, max_bytes: int) -> None:
        """Complete a file that earlier tries have begun. It starts again if the server will not send the rest."""
        with partial.open("ab") as file:
            self._fetch(request._replace(offset=file.tell()), file, max_bytes)
            file.flush()
            os.fsync(file.fileno())

    def _fetch(self, request: Request, sink: BinaryIO, max_bytes: int) -> None:
        with self._respond(request) as response:
            if response.status_code == 200:
                sink.truncate(sink.seek(0))
            try:
                while chunk := response.raw.read1(CHUNK_BYTES, decode_content=True):
                    sink.write(chunk)
                    advance()
                    if sink.tell() > max_bytes:
                        raise SourceError(f"{request}: the reply is over the limit of {max_bytes:,} bytes")
                    if self._stop.is_set():
                        raise Unavailable("the daemon is stopping")
            except urllib3.exceptions.ReadTimeoutError:
                raise Unavailable(f"{request}: the transfer was too slow and was given up") from None
            except urllib3.exceptions.HTTPError as error:
                raise SourceError(f"{request}: the transfer broke off ({type(error).__name__})") from None

    def _respond(self, request: Request) -> requests.Response:
        for _ in range(MAX_REDIRECTS + 1):
            response = self._send(request)
            status, sent_range = response.status_code, response.headers.get("Content-Range", "")
            if status == 200 or (status == 206 and sent_range.startswith(f"bytes {request.offset}-")):
                return response
            response.close()
            if response.is_redirect and not request.form:
                request = _redirected(request, urljoin(response.url, response.headers["Location"]))
            elif request.offset and status in RANGE_FAILURES:
                request = request._replace(offset=0)
            else:
                raise self._refusal(request, response)
        raise SourceError(f"{request}: too many redirects")

    def _wait_turn(self) -> None:
        if self._is_catching_up:
            self._limiter.wait_turn(self._pause_s, self._stop, max(1, BACKLOG_SHARE * self._burst), self._deadline)
        else:
            self._limiter.wait_turn(self._pause_s, self._stop, self._burst)

    def _send(self, request: Request) -> requests.Response:
        def authorise(prepared: requests.PreparedRequest) -> requests.PreparedRequest:
            prepared.headers["Authorization"] = f"Bearer {request.token}"
            return prepared

        self._wait_turn()
        try:
            return self._session.request(
                "POST" if request.form else "GET",
                request.url,
                params=request.query,
                data=request.form,
                headers={"Range": f"bytes={request.offset}-", "Accept-Encoding": "identity"}
                if request.offset
                else None,
                auth=authorise if request.token else None,
                stream=True,
                timeout=TIMEOUTS_S,
                allow_redirects=False,
            )
        except requests.RequestException as error:
            raise Unavailable(f"{request}: {_why_unanswered(error)}") from None

    def _refusal(self, request: Request, response: requests.Response) -> SourceError:
        message = f"{request}: HTTP {response.status_code}"
        if response.status_code == 429:
            self._limiter.back_off(response.headers.get("Retry-After", ""), self._burst * self._pause_s)
            return Throttled(f"{message}, too many requests")
        if response.status_code in (401, 403) or (request.form and response.status_code == 400):
            return Refused(message)
        return NotFound(message) if response.status_code == 404 else SourceError(message)


def seconds_asked_for(retry_after: str) -> float:
    """Return the pause that a Retry-After header asks for, or the usual one if there is none."""
    try:
        return min(RETRY.parse_retry_after(retry_after), MAX_REST_S)
    except urllib3.exceptions.InvalidHeader:
        return DEFAULT_REST_S


def stays_on_server(url: str, target: str) -> bool:
    """Return whether `target` is on the same server as `url`. A change to HTTPS is allowed."""
    old, new = urlsplit(url), urlsplit(target)
    same_service = (old.scheme, old.port) == (new.scheme, new.port)
    is_upgrade = (old.scheme, new.scheme, new.port) == ("http", "https", None)
    return old.hostname == new.hostname and (same_service or is_upgrade)


def _why_unanswered(error: BaseException) -> str:
    """Say why a request got no answer. requests calls a hang, a refusal and an unknown name all `ConnectionError`."""
    causes = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(cause)
    for kind, words in (
        (ConnectionRefusedError, "the connection was refused"),
        (socket.gaierror, "the server's name could not be looked up"),
        (ssl.SSLError, "no secure connection could be made: check the server's certificate and this machine's clock"),
        (urllib3.exceptions.ReadTimeoutError, "the server hangs: it took the connection, but did not answer in time"),
        (TimeoutError, "the server could not be reached in time"),
        (ConnectionResetError, "the server closed the connection without an answer"),
    ):
        if any(isinstance(cause, kind) for cause in causes):
            return words
    return f"no answer ({getattr(causes[-1], 'strerror', None) or type(error).__name__})"


def _ends(file: BinaryIO, max_bytes: int) -> tuple[bytes, bytes]:
    """Return the first and the last bytes of a file's content."""
    file.seek(max(file.tell() - END_BYTES, 0))
    tail = file.read()
    file.seek(0)
    if is_compressed(head := file.read(END_BYTES)):
        head = tail = b""
        for chunk in unpacked_chunks(file, max_bytes):
            head, tail = head or chunk[:END_BYTES], (tail + chunk)[-END_BYTES:]
    return head, tail


def _redirected(request: Request, url: str) -> Request:
    target = request._replace(url=url, query=None)
    if not (stays_on_server(request.url, url) or (request.may_send_token and request.may_send_token(url))):
        raise Unavailable(f"{request} redirects to another server, {target}: if it is right, configure it")
    return target
