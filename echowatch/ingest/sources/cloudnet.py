"""The ACTRIS Cloudnet data portal: one file for each site and day, which is replaced as it grows."""

from collections.abc import Iterator
from datetime import UTC, date
from typing import ClassVar, Literal

from pydantic import AliasPath, AwareDatetime, BaseModel, Field, HttpUrl, TypeAdapter, ValidationError

from echowatch.errors import SourceError
from echowatch.ingest.netcdf import CLASSIC_SIGNATURES, HDF5_SIGNATURE
from echowatch.ingest.sources.archive import ArchiveSource, Day, RemoteFile
from echowatch.ingest.sources.http import Client, NotFound, Request, stays_on_server
from echowatch.ingest.sources.polled import versioned_name


class _FileRecord(BaseModel):
    name: str = Field(alias="filename")
    day: date = Field(alias="measurementDate")
    product: str = Field(validation_alias=AliasPath("product", "id"))
    changed: AwareDatetime = Field(alias="updatedAt")
    sha256: str = Field(alias="checksum")
    url: str = Field(alias="downloadUrl")


class CloudnetSource(ArchiveSource):
    """Settings for polling the Cloudnet data portal, which needs no account."""

    type: Literal["cloudnet"]
    url: HttpUrl = HttpUrl("https://cloudnet.fmi.fi/api/")
    site_id: str | None = None
    """The portal's name for the site. By default it is the site's code in lower case."""
    products: list[Literal["categorize", "classification"]] = Field(["categorize", "classification"], min_length=1)
    """Of these, the first that exists for a day is fetched."""
    interval_seconds: float = Field(900, ge=0.1)
    # A day is processed again when its weather model or late raw files arrive.
    late_days: int = Field(7, ge=0, le=366)

    max_file_bytes: ClassVar[int] = 2**30
    days_per_listing: ClassVar[int] = 366

    def days(self, client: Client, site: str, first: date, last: date) -> Iterator[Day]:
        records = self._list(client, self.site_id or site.lower(), first, last)
        best: dict[date, _FileRecord] = {}
        for record in sorted(records, key=lambda each: each.changed, reverse=True):
            rival = best.setdefault(record.day, record)
            best[record.day] = min(rival, record, key=lambda each: self.products.index(each.product))  # type: ignore[arg-type]
        return (Day(day, [self._remote(best[day])].copy) for day in sorted(best, reverse=True))

    def is_whole(self, head: bytes, tail: bytes) -> bool:
        return head.startswith((HDF5_SIGNATURE, *CLASSIC_SIGNATURES))

    def _list(self, client: Client, site_id: str, first: date, last: date) -> list[_FileRecord]:
        request = Request(
            f"{self.base}files",
            {"site": site_id, "product": list(self.products), "dateFrom": str(first), "dateTo": str(last)},
        )
        try:
            records = TypeAdapter(list[_FileRecord]).validate_json(client.text(request))
        except NotFound as error:
            raise SourceError(f"{error}: if the portal has another name for {site_id!r}, set `site_id`") from None
        except ValidationError:
            raise SourceError(f"{request}: the reply is not a list of files") from None
        return [each for each in records if each.product in self.products and first <= each.day <= last]

    def _remote(self, record: _FileRecord) -> RemoteFile:
        if not stays_on_server(self.base, record.url):
            raise SourceError(f"{Request(self.base)} offers its files on another server, {Request(record.url)}")
        name = versioned_name(record.name, record.changed.astimezone(UTC), ".nc")
        return RemoteFile(name, Request(record.url), record.sha256)
