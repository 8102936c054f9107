"""GIRO's DIDBase: a JSON list of soundings, and a picture of each."""

import json
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from typing import Literal

from pydantic import Field, HttpUrl

from echowatch.errors import SourceError
from echowatch.ingest.sources.http import Client, Request
from echowatch.ingest.sources.polled import ArchiveSource, Day, RemoteFile

DAYS_PER_LISTING = 14


class GiroSource(ArchiveSource):
    """Settings for polling GIRO's DIDBase for ionogram pictures."""

    type: Literal["giro"]
    url: HttpUrl = HttpUrl("https://lgdc.uml.edu/")
    # It answers 429 to requests much closer than this.
    pause_seconds: float = Field(2.0, ge=0)

    def days(self, client: Client, site: str, first: date, last: date) -> Iterator[Day]:
        for offset in range(0, (last - first).days + 1, DAYS_PER_LISTING):
            start = first + timedelta(offset)
            end = min(start + timedelta(DAYS_PER_LISTING), last + timedelta(1))
            files: dict[date, list[RemoteFile]] = {}
            for time, mid in self._soundings(client, site, start, end):
                if start <= time.date() < end:
                    files.setdefault(time.date(), []).append(self._picture(site, time, mid))
            yield from (Day(day, files[day].copy) for day in sorted(files))

    def is_whole(self, head: bytes, tail: bytes) -> bool:
        return head.startswith(b"\x89PNG") and super().is_whole(head, tail)

    def _soundings(self, client: Client, site: str, start: date, end: date) -> list[tuple[datetime, str]]:
        request = Request(
            f"{self.base}ionoweb/ionolist", {"ursiCode": site, "from": f"{start:%Y.%m.%d}", "to": f"{end:%Y.%m.%d}"}
        )
        text = client.text(request)
        try:
            return [
                (datetime.fromisoformat(entry["T"]), str(entry["mid"])) for entry in json.loads(text)["IonogramList"]
            ]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise SourceError(f"{request}: the reply is not a list of ionograms") from None

    def _picture(self, site: str, time: datetime, mid: str) -> RemoteFile:
        # With a Z on the time, the server sends an empty body.
        stamp = time.replace(tzinfo=None).isoformat(timespec="milliseconds")
        request = Request(f"{self.base}ionoweb/ionoimage", {"ursiCode": site, "mid": mid, "time": stamp})
        return RemoteFile(f"{site}_{time:%Y%j%H%M%S}_IO.PNG", request)
