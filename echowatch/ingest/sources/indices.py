"""Fetching the space-weather indices from CelesTrak or GFZ."""

import threading
from contextlib import closing
from typing import Literal, NamedTuple

from pydantic import Field, HttpUrl

from echowatch.core.indices import Indices
from echowatch.errors import BadInput, SourceError
from echowatch.ingest.indices import parse_indices
from echowatch.ingest.sources.http import Client, RateLimiter, Request
from echowatch.ingest.sources.settings import Settings


class _Publisher(NamedTuple):
    folder: str
    whole: str
    recent: str
    recent_days: int
    """The shorter file reaches at least this far back."""


PUBLISHERS = {
    "celestrak": _Publisher("https://celestrak.org/SpaceData/", "SW-All.txt", "SW-Last5Years.txt", 4 * 365),
    "gfz": _Publisher(
        "https://kp.gfz.de/app/files/", "Kp_ap_Ap_SN_F107_since_1932.txt", "Kp_ap_Ap_SN_F107_nowcast.txt", 25
    ),
}


class IndexSource(Settings):
    """The table [indices]: where Kp, ap and F10.7 are fetched."""

    type: Literal["celestrak", "gfz"]
    url: HttpUrl | None = None
    """Another folder that has the publisher's files, or one file."""
    # CelesTrak asks for no more than one request in three hours.
    interval_hours: float = Field(3, ge=3)

    def wants_whole(self, days_since_whole: float) -> bool:
        """Return whether the shorter file might leave a gap, or miss values that have become definitive."""
        return days_since_whole > PUBLISHERS[self.type].recent_days

    def fetch(self, is_whole: bool, stop: threading.Event) -> Indices:
        """Download and read the publisher's whole record, or its recent part."""
        publisher = PUBLISHERS[self.type]
        url = str(self.url or publisher.folder)
        request = Request(url + (publisher.whole if is_whole else publisher.recent) * url.endswith("/"))
        with closing(Client(RateLimiter(), 0, stop)) as client:
            text = client.text(request)
        try:
            return parse_indices(text.encode())
        except BadInput as error:
            raise SourceError(f"{request}: {error}") from None
