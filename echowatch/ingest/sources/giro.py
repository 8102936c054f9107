"""GIRO's DIDBase: a JSON list of soundings, and a picture of each."""

import json
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from typing import ClassVar, Literal

from pydantic import Field, HttpUrl

from echowatch.errors import SourceError
from echowatch.ingest.sources.archive import ArchiveSource, Day, RemoteFile
from echowatch.ingest.sources.http import Client, Request


class GiroSource(ArchiveSource):
    """Settings for polling GIRO's DIDBase for ionogram pictures."""

    type: Literal["giro"]
    url: HttpUrl = HttpUrl("https://lgdc.uml.edu/")
    # Others have found that it allows about 70 requests, and then 3 a minute. None was refused at this pace.
    pause_seconds: float = Field(25, ge=0)
    burst: int = Field(30, ge=1)

    days_per_listing: ClassVar[int] = 14

    def days(self, client: Client, site: str, first: date, last: date) -> Iterator[Day]:
        files: dict[date, list[RemoteFile]] = {}
        for time, mid in sorted(self._soundings(client, site, first, last + timedelta(1)), reverse=True):
            if first <= time.date() <= last:
                files.setdefault(time.date(), []).append(self._picture(site, time, mid))
        return (Day(day, own.copy) for day, own in files.items())

    def is_whole(self, head: bytes, tail: bytes) -> bool:
        return head.startswith(b"\x89PNG") and super().is_whole(head, tail)

    def _soundings(self, client: Client, site: str, start: date, end: date) -> list[tuple[datetime, str]]:
        request = Request(
            f"{self.base}ionoweb/ionolist", {"ursiCode": site, "from": f"{start:%Y.%m.%d}", "to": f"{end:%Y.%m.%d}"}
        )
        text = client.text(request)
        try:
            entries = json.loads(text)["IonogramList"]
            return [(datetime.fromisoformat(each["T"]).replace(tzinfo=UTC), str(each["mid"])) for each in entries]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise SourceError(f"{request}: the reply is not a list of ionograms") from None

    def _picture(self, site: str, time: datetime, mid: str) -> RemoteFile:
        # With a Z on the time, the server sends an empty body.
        stamp = time.replace(tzinfo=None).isoformat(timespec="milliseconds")
        request = Request(f"{self.base}ionoweb/ionoimage", {"ursiCode": site, "mid": mid, "time": stamp})
        return RemoteFile(f"{site}_{time:%Y%j%H%M%S}_IO.PNG", request, sounding=time.timestamp())
