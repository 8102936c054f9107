"""Stand-ins for NOAA's and GIRO's servers, with their known quirks."""

import json
import threading
from datetime import UTC, datetime
from time import monotonic

from echowatch.simulate.loopback import NOT_FOUND, Reply


class NoaaArchive:
    """A simulated NOAA archive, with HTML folder indexes."""

    def __init__(self, year_folder: str = "data/{station}/{year}/individual") -> None:
        self._year_folder = year_folder
        self.files: dict[str, bytes] = {}

    def publish(
        self, station: str, time: datetime, content: bytes, folder: str = "image", ending: str = "_IO.PNG"
    ) -> str:
        """Add a file, and return its path on the server."""
        year_folder = self._year_folder.format(station=station, year=time.year)
        path = f"/{year_folder}/{time:%j}/{folder}/{station}_{time:%Y%j%H%M%S}{ending}"
        self.files[path] = content
        return path

    def respond(self, path: str, query: dict[str, str]) -> Reply:
        """Answer with a file or a folder index."""
        if path in self.files:
            return Reply(self.files[path])
        below = (file.removeprefix(path).partition("/") for file in list(self.files) if file.startswith(path))
        entries = sorted({name + slash for name, slash, _ in below})
        if not (entries and path.endswith("/")):
            return NOT_FOUND
        links = "\n".join(f'<a href="{entry}">{entry}</a>' for entry in ("?C=N;O=D", "../", *entries))
        return Reply(
            f"<html><head><title>Index of {path}</title></head><body><pre>{links}</pre></body></html>".encode()
        )


class GiroArchive:
    """A simulated GIRO DIDBase server. It allows `burst` requests at once, and gains one more in each `refill_s`."""

    def __init__(self, burst: float = 70, refill_s: float = 20) -> None:
        self._burst, self._refill_s, self._lock = burst, refill_s, threading.Lock()
        self._tokens, self._counted = burst, monotonic()
        self.refusals = 0
        self._soundings: list[tuple[str, datetime, bytes]] = []

    def publish(self, station: str, time: datetime, content: bytes) -> None:
        """Add a picture."""
        self._soundings.append((station, time, content))

    def respond(self, path: str, query: dict[str, str]) -> Reply:
        """Answer with a list of soundings or a picture."""
        if not self._take_token():
            return Reply(b"Too Many Requests", 429)
        if path == "/ionoweb/ionolist":
            start, end = (datetime.strptime(query[key], "%Y.%m.%d").replace(tzinfo=UTC) for key in ("from", "to"))
            entries = [
                {"T": f"{time:%Y-%m-%dT%H:%M:%S}.000Z", "mid": mid, "C": "SI"}
                for mid, (station, time, _) in enumerate(list(self._soundings))
                if station == query["ursiCode"] and start <= time < end
            ]
            return Reply(json.dumps({"IonogramList": entries}).encode())
        if path == "/ionoweb/ionoimage":
            _, time, content = self._soundings[int(query["mid"])]
            return Reply(content if query["time"] == f"{time:%Y-%m-%dT%H:%M:%S}.000" else b"")
        return NOT_FOUND

    def _take_token(self) -> bool:
        with self._lock:
            before, self._counted = self._counted, monotonic()
            self._tokens = min(self._burst, self._tokens + (self._counted - before) / self._refill_s)
            is_allowed = self._tokens >= 1
            self._tokens -= is_allowed
            self.refusals += not is_allowed
            return is_allowed
