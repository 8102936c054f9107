"""Searching the Copernicus Data Space's OData catalogue, and downloading its products within a disk budget."""

import fcntl
import hashlib
import json
import os
import shutil
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID

from pydantic import AwareDatetime, BaseModel, BeforeValidator, Field, ValidationError

from echowatch.core.times import DAY_S
from echowatch.errors import SourceError
from echowatch.ingest.sar.names import GRD_NAME, MANIFEST, MAX_FILE_BYTES
from echowatch.ingest.sar.settings import Box
from echowatch.ingest.sources.copernicus_login import Login
from echowatch.ingest.sources.folder import GB, make_room
from echowatch.ingest.sources.http import Client, Refused, Request, Unavailable, stays_on_server
from echowatch.ingest.sources.polled import DownloadQueue

PAGE = 100
# The catalogue skips at most 10,000 records. The next poll carries on from there.
MAX_PAGES = 99

USUAL_BYTES = 2 * GB
# The catalogue and the maps need room too.
KEEP_FREE_BYTES = GB


def _md5(checksums: Any) -> Any:
    if not isinstance(checksums, list):
        return checksums
    return next(
        (each.get("Value") for each in checksums if isinstance(each, dict) and each.get("Algorithm") == "MD5"), None
    )


class ProductRecord(BaseModel):
    """A product's record in the Copernicus catalogue. A new record may have no length or checksum yet."""

    id: UUID = Field(alias="Id")
    name: str = Field(alias="Name")
    published: AwareDatetime = Field(alias="PublicationDate")
    online: bool = Field(True, alias="Online")
    size: int | None = Field(None, alias="ContentLength")
    md5: Annotated[str | None, BeforeValidator(_md5)] = Field(None, alias="Checksum")

    @property
    def acquisition(self) -> str | None:
        """Return the download's relative path, or None if it is not an IW GRD scene.

        COG copies and reprocessed versions of a scene have the same path.
        """
        if not (named := GRD_NAME.fullmatch(self.name)):
            return None
        day = named["day"]
        return f"{day[:4]}-{day[4:6]}-{day[6:]}/{named['head']}_{named['datatake']}.zip"


def search(
    client: Client, base: str, box: Box, days: tuple[date, date], published_from: datetime
) -> Iterator[list[ProductRecord]]:
    """Yield pages of the scenes over a box, in order of publication.

    The days of sensing are bounded too, because old scenes are sometimes published again.
    """
    west, south, east, north = box
    ring = ",".join(
        f"{x:f} {y:f}" for x, y in ((west, south), (east, south), (east, north), (west, north), (west, south))
    )
    clauses = (
        "Collection/Name eq 'SENTINEL-1'",
        "contains(Name,'_IW_GRDH_1SDV_')",
        f"OData.CSC.Intersects(area=geography'SRID=4326;POLYGON(({ring}))')",
        f"ContentDate/Start ge {days[0]}T00:00:00.000Z",
        f"ContentDate/Start lt {days[1] + timedelta(1)}T00:00:00.000Z",
        f"PublicationDate ge {published_from.astimezone(UTC):%Y-%m-%dT%H:%M:%S}.000Z",
    )
    request = Request(
        f"{base}Products", {"$filter": " and ".join(clauses), "$orderby": "PublicationDate asc", "$top": PAGE}
    )
    for _ in range(MAX_PAGES):
        reply = _reply(client, request)
        if not isinstance(records := reply.get("value"), list):
            raise SourceError(f"{request}: the reply is not a list of products")
        yield [_product_record(request, record) for record in records]
        if not (link := reply.get("@odata.nextLink")):
            return
        if not stays_on_server(base, str(link)):
            raise SourceError(f"{request}: its next page is on another server")
        request = Request(str(link))


def look_up(client: Client, base: str, product_id: str) -> ProductRecord:
    """Fetch the record of one product."""
    request = Request(f"{base}Products({product_id})")
    return _product_record(request, _reply(client, request))


def _reply(client: Client, request: Request) -> dict[str, Any]:
    try:
        return dict(json.loads(client.text(request)))
    except (ValueError, TypeError, RecursionError):
        raise SourceError(f"{request}: the reply is not the catalogue's JSON") from None


def _product_record(request: Request, record: Any) -> ProductRecord:
    try:
        return ProductRecord.model_validate(record)
    except ValidationError as error:
        raise SourceError(f"{request}: a record has no usable {'.'.join(map(str, error.errors()[0]['loc']))}") from None


class DamagedDownload(SourceError):
    """A download finished, but it is not the product that the catalogue lists."""


class Downloader:
    """Downloads products one at a time, within a disk budget that all areas share."""

    def __init__(
        self,
        client: Client,
        login: Login,
        base: str,
        may_send_token: Callable[[str], bool],
        downloads: DownloadQueue,
        budget: float,
    ) -> None:
        self._client, self._login, self._base, self._may_send_token = client, login, base, may_send_token
        self._downloads, self._budget = downloads, budget
        self._all_areas = downloads.folder.parents[1]

    def fetch(self, product: ProductRecord, path: Path) -> None:
        """Download and verify a product, or link to another area's copy of it."""
        self._all_areas.mkdir(parents=True, exist_ok=True)
        with _one_at_a_time(self._all_areas):
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.exists():
                return
            if neighbours := next(self._all_areas.glob(f"*/*/{path.parent.name}/{path.name}"), None):
                path.hardlink_to(neighbours)
                return
            partial = path.with_name(f".{product.id}.part")
            self._make_room(product, partial)
            if not (partial.exists() and partial.stat().st_size == product.size):
                self._transfer(product, partial)
            if fault := _fault(partial, product):
                partial.unlink()
                raise DamagedDownload(f"{product.name} came damaged: {fault}")
            partial.replace(path)

    def _make_room(self, product: ProductRecord, partial: Path) -> None:
        def may_delete(path: Path) -> bool:
            is_abandoned = path.suffix == ".part" and path != partial and time.time() - path.stat().st_mtime > DAY_S
            return is_abandoned or self._downloads.is_finished(path)

        if (size := product.size or min(USUAL_BYTES, int(self._budget))) > self._budget:
            raise SourceError(f"{product.name} has {size / GB:.1f} GB, which is more than disk_budget_gb")
        needed = size - (partial.stat().st_size if partial.exists() else 0)
        if not make_room(self._all_areas, needed, self._budget, may_delete):
            raise Unavailable("downloads wait: disk_budget_gb is taken up by scenes that are not mapped yet")
        if shutil.disk_usage(partial.parent).free < needed + KEEP_FREE_BYTES:
            raise Unavailable(f"downloads wait: the disk has no room for {product.name}")

    def _transfer(self, product: ProductRecord, partial: Path) -> None:
        url, limit = f"{self._base}Products({product.id})/$value", int(min(MAX_FILE_BYTES, self._budget))

        def attempt() -> None:
            request = Request(url, token=self._login.token(self._client), may_send_token=self._may_send_token)
            self._client.resume(request, partial, limit)

        try:
            attempt()
        except Refused:
            self._login.forget_token()
            attempt()


@contextmanager
def _one_at_a_time(folder: Path) -> Iterator[None]:
    """Lock out other threads and processes, since an account has few connections and areas share a budget."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _fault(path: Path, product: ProductRecord) -> str | None:
    """Return what is wrong with a downloaded zip, or None.

    The listed length and checksum may be those of another packing of the product. Then only the CRCs are checked.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            if not any(Path(name).name == MANIFEST for name in archive.namelist()):
                return "it has no manifest"
            if not (product.md5 and product.size == path.stat().st_size):
                return (name := archive.testzip()) and f"{Path(name).name} fails its CRC"
    except (zipfile.BadZipFile, zlib.error, EOFError):
        return "it is not a whole zip"
    with path.open("rb", buffering=0) as file:
        digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    return None if digest == product.md5.lower() else "its MD5 is not the catalogue's"
