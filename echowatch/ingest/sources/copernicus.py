"""Polling the Copernicus Data Space for each dual-polarised IW GRD scene over an area."""

import time
from contextlib import nullcontext
from datetime import UTC, date, datetime, timedelta
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, HttpUrl, field_validator

from echowatch.core.host import is_loopback
from echowatch.core.times import DAY_S
from echowatch.errors import SourceError
from echowatch.ingest.reading import Site
from echowatch.ingest.sar.settings import Box
from echowatch.ingest.sources.copernicus_login import shared_login
from echowatch.ingest.sources.copernicus_products import DamagedDownload, Downloader, ProductRecord, look_up, search
from echowatch.ingest.sources.folder import GB
from echowatch.ingest.sources.http import Behind, Client, NotFound, Unavailable, stays_on_server
from echowatch.ingest.sources.polled import DownloadQueue, PolledSource

DOMAIN = ".dataspace.copernicus.eu"
# A record can appear a little after others that were published later.
OVERLAP = timedelta(hours=3)


class CopernicusSource(PolledSource):
    """Settings for polling the Copernicus Data Space."""

    type: Literal["copernicus"]
    url: HttpUrl = HttpUrl(f"https://catalogue{DOMAIN}/odata/v1/")
    download_url: HttpUrl = HttpUrl(f"https://download{DOMAIN}/odata/v1/")
    token_url: HttpUrl = HttpUrl(f"https://identity{DOMAIN}/auth/realms/CDSE/protocol/openid-connect/token")
    account: str = Field("cdse", pattern=r"^[A-Za-z]\w*$")
    """The credentials are ACCOUNT_USERNAME and ACCOUNT_PASSWORD."""
    disk_budget_gb: float = Field(20, gt=0)
    interval_seconds: float = Field(900, ge=0.1)
    # One repeat cycle, so that a new area soon has a map.
    late_days: int = Field(12, ge=0, le=366)

    @field_validator("download_url", "token_url")
    @classmethod
    def _encrypted(cls, url: HttpUrl) -> HttpUrl:
        if url.scheme != "https" and not is_loopback((url.host or "").strip("[]")):
            raise ValueError("it must be https, since credentials are sent to it")
        return url

    def check_site(self, site: Site) -> None:
        if site.code not in site.input.areas:
            raise ValueError(f"give {site.code} a bbox = [west, south, east, north] to search Copernicus for")

    def poll(self, site: Site, client: Client, downloads: DownloadQueue, today: date) -> None:
        CopernicusPoll(self, site.input.areas[site.code], client, downloads, today).run()

    def may_send_token(self, url: str) -> bool:
        """Return whether the token may be sent to this URL. Downloads are redirected between the service's hosts."""
        own, target = str(self.download_url), urlsplit(url)
        is_sibling = all((host or "").endswith(DOMAIN) for host in (self.download_url.host, target.hostname))
        return stays_on_server(own, url) or (is_sibling and target.scheme == "https")


class CopernicusPoll:
    """One pass over the Copernicus catalogue.

    The cursor follows the time of publication, since scenes can come days late. Scenes that it has passed stay on a
    waiting list until they are downloaded.
    """

    def __init__(
        self, source: CopernicusSource, box: Box, client: Client, downloads: DownloadQueue, today: date
    ) -> None:
        self._source, self._box, self._client, self._downloads = source, box, client, downloads
        login, base = shared_login(str(source.token_url), source.account), str(source.download_url).rstrip("/") + "/"
        self._downloader = Downloader(client, login, base, source.may_send_token, downloads, source.disk_budget_gb * GB)
        stored, asked = downloads.position() or {}, [source.since and source.since.isoformat(), list(box)]
        if stored.get("asked") != asked:
            first = asked[0] or stored.get("first") or (today - timedelta(source.late_days)).isoformat()
            stored = {"asked": asked, "first": first, "cursor": f"{first}T00:00:00+00:00", "waiting": {}}
        self._state: dict[str, Any] = stored
        self._today = today
        self._errors: list[SourceError] = []

    def run(self) -> None:
        """List the new scenes, and download them from the newest back. Raise SourceError if any is left."""
        self._downloads.save_position(self._state)
        # Nothing scans this folder, and a scene that lacked its DEM, say, needs another try.
        for path in sorted(self._downloads.folder.glob("*/*.zip")):
            self._downloads.deliver(path)
        self._list()
        waiting = self._state["waiting"]
        newest_first = sorted(waiting, key=lambda each: waiting[each]["path"], reverse=True)
        try:
            for place, product_id in enumerate(newest_first):
                self._attempt(product_id, is_newest=not place)
        except Behind:
            if not self._errors:
                raise
        if self._errors:
            raise SourceError.first_of(self._errors)

    def _list(self) -> None:
        first, cursor = date.fromisoformat(self._state["first"]), datetime.fromisoformat(self._state["cursor"])
        for page in search(self._client, self._source.base, self._box, (first, self._today), cursor - OVERLAP):
            for product in page:
                if product.acquisition and not self._downloads.has(self._downloads.folder / product.acquisition):
                    self._state["waiting"].setdefault(
                        str(product.id), {"path": product.acquisition, "tries": 0, "after": 0}
                    )
                cursor = max(cursor, min(product.published, datetime.now(UTC)))
            self._state["cursor"] = cursor.isoformat()
            self._downloads.save_position(self._state)

    def _attempt(self, product_id: str, is_newest: bool) -> None:
        entry = self._state["waiting"][product_id]
        path = self._downloads.folder / entry["path"]
        try:
            if not self._downloads.has(path):
                if time.time() < entry["after"] <= time.time() + DAY_S:
                    raise SourceError(entry.get("error", f"{path.name} waits for its next try"))
                with nullcontext() if is_newest else self._client.catching_up():
                    product = self._unless_withdrawn(product_id)
                if product:
                    self._download(product, entry)
            del self._state["waiting"][product_id]
        except Unavailable:
            raise
        except SourceError as error:
            entry["error"] = str(error)
            self._errors.append(error)
        self._downloads.save_position(self._state)

    def _unless_withdrawn(self, product_id: str) -> ProductRecord | None:
        try:
            return look_up(self._client, self._source.base, product_id)
        except NotFound:
            return None

    def _download(self, product: ProductRecord, entry: dict[str, Any]) -> None:
        if not product.online:
            entry["after"] = time.time() + DAY_S
            raise SourceError(f"{product.name} is offline: order it in the Data Workspace. It is tried again daily")
        try:
            self._downloader.fetch(product, self._downloads.folder / entry["path"])
        except DamagedDownload:
            # Each try costs gigabytes.
            entry["after"] = time.time() + min(self._source.interval_seconds * (2 ** entry["tries"] - 1), DAY_S)
            entry["tries"] = min(entry["tries"] + 1, 20)
            raise
        self._downloads.deliver(self._downloads.folder / entry["path"])
