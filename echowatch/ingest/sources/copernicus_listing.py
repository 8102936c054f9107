"""The Copernicus Data Space's OData catalogue."""

import json
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any
from uuid import UUID

from pydantic import AwareDatetime, BaseModel, BeforeValidator, Field, ValidationError

from echowatch.errors import SourceError
from echowatch.ingest.sar.names import GRD_NAME
from echowatch.ingest.sar.settings import Box
from echowatch.ingest.sources.http import Client, Request, stays_on_server

PAGE = 100
# The catalogue skips at most 10,000 records. The next poll carries on from there.
MAX_PAGES = 99


def _md5(checksums: Any) -> Any:
    if not isinstance(checksums, list):
        return checksums
    return next(
        (each.get("Value") for each in checksums if isinstance(each, dict) and each.get("Algorithm") == "MD5"), None
    )


class Listed(BaseModel):
    """A fresh record may have no length and no checksum yet."""

    id: UUID = Field(alias="Id")
    name: str = Field(alias="Name")
    published: AwareDatetime = Field(alias="PublicationDate")
    online: bool = Field(True, alias="Online")
    size: int | None = Field(None, alias="ContentLength")
    md5: Annotated[str | None, BeforeValidator(_md5)] = Field(None, alias="Checksum")

    @property
    def acquisition(self) -> str | None:
        """Its path below the download folder, which COG twins and reprocessings share. None for other products."""
        if not (named := GRD_NAME.fullmatch(self.name)):
            return None
        day = named["day"]
        return f"{day[:4]}-{day[4:6]}-{day[6:]}/{named['head']}_{named['datatake']}.zip"


def search(
    client: Client, base: str, box: Box, days: tuple[date, date], published_from: datetime
) -> Iterator[list[Listed]]:
    """Pages, in order of publication. Old scenes are republished now and then, hence the bound on sensing."""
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
        yield [_listed(request, record) for record in records]
        if not (link := reply.get("@odata.nextLink")):
            return
        if not stays_on_server(base, str(link)):
            raise SourceError(f"{request}: its next page is on another server")
        request = Request(str(link))


def look_up(client: Client, base: str, product_id: str) -> Listed:
    request = Request(f"{base}Products({product_id})")
    return _listed(request, _reply(client, request))


def _reply(client: Client, request: Request) -> dict[str, Any]:
    try:
        return dict(json.loads(client.text(request)))
    except (ValueError, TypeError, RecursionError):
        raise SourceError(f"{request}: the reply is not the catalogue's JSON") from None


def _listed(request: Request, record: Any) -> Listed:
    try:
        return Listed.model_validate(record)
    except ValidationError as error:
        raise SourceError(f"{request}: a record has no usable {'.'.join(map(str, error.errors()[0]['loc']))}") from None
