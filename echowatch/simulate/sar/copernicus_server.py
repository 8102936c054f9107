"""The Copernicus Data Space on loopback: its catalogue, login and downloads, and a flat DEM and geoid beside them."""

import hashlib
import json
import re
import secrets
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

import numpy as np

from echowatch.ingest.sar.dem_tiles import Square, tile_name
from echowatch.simulate.loopback import NOT_FOUND, Query, Reply
from echowatch.simulate.sar.product import GEOID_M, GROUND_M, tiff

USERNAME, PASSWORD = "demo@example.org", "simulated-password"


class CopernicusServer:
    """A simulated Copernicus Data Space, which also serves a flat DEM and geoid."""

    def __init__(self, land: Sequence[Square], withheld: Sequence[Square] = ()) -> None:
        """`land` is the south-west corners of GLO-30's tiles, and `withheld` those that only GLO-90 has."""
        self.records: list[dict[str, Any]] = []
        self.contents: dict[str, bytes] = {}
        self.tokens: set[str] = set()
        self.lifetime_s = 600
        self._tiles = {tile_name(*corner): corner for corner in land}
        self._listed = "\n".join(self._tiles).encode()
        self._tiles |= {tile_name(*corner, coarse=True): corner for corner in withheld}

    def publish(self, name: str, content: bytes, **fields: Any) -> dict[str, Any]:
        """Add a product, and return its record. `fields` replace those of the record."""
        sensed = datetime.strptime(re.findall(r"\d{8}T\d{6}", name)[0] + "Z", "%Y%m%dT%H%M%S%z")
        record: dict[str, Any] = {
            "Id": str(uuid.uuid5(uuid.NAMESPACE_URL, name)),
            "Name": f"{name}.SAFE",
            "ContentLength": len(content),
            "PublicationDate": datetime.now(UTC).isoformat(),
            "Online": True,
            "Checksum": [{"Algorithm": "MD5", "Value": hashlib.md5(content, usedforsecurity=False).hexdigest()}],
            "ContentDate": {"Start": sensed.isoformat()},
        } | fields
        self.contents[record["Id"]] = content
        self.records.append(record)
        return record

    def respond(self, path: str, query: Query) -> Reply:
        """Answer a login, a search, a download or a request for terrain."""
        if path == "/token":
            return self._log_in(query)
        if path == "/odata/v1/Products":
            return self._search(query)
        if not (asked := re.fullmatch(r"/odata/v1/Products\((.+)\)(/\$value)?", path)):
            return self._terrain(path)
        if not (record := next((each for each in self.records if each["Id"] == asked[1]), None)):
            return NOT_FOUND
        return self._download(self.contents[asked[1]], query) if asked[2] else _json(record)

    def _log_in(self, form: Query) -> Reply:
        is_user = (form.get("username"), form.get("password")) == (USERNAME, PASSWORD)
        if not (is_user or form.get("refresh_token") in self.tokens):
            return _json({"error": "invalid_grant"}, 401 if "password" in form else 400)
        issued = {name: secrets.token_hex() for name in ("access_token", "refresh_token")}
        self.tokens.update(issued.values())
        return _json(issued | {"expires_in": self.lifetime_s, "refresh_expires_in": 3600, "token_type": "Bearer"})

    def _search(self, query: Query) -> Reply:
        """Answer a search, filtering by time alone."""
        limits = [datetime.fromisoformat(time) for time in re.findall(r" (?:ge|lt) (\S+)", query["$filter"])]
        found = [
            record
            for record in sorted(self.records, key=lambda each: datetime.fromisoformat(each["PublicationDate"]))
            if datetime.fromisoformat(record["PublicationDate"]) >= limits[2]
            and limits[0] <= datetime.fromisoformat(record["ContentDate"]["Start"]) < limits[1]
        ]
        first = int(query.get("$skip", 0))
        last = first + int(query["$top"])
        link = f"http://{query.headers['Host']}/odata/v1/Products?{urlencode({**query, '$skip': last})}"
        return _json({"value": found[first:last]} | ({"@odata.nextLink": link} if last < len(found) else {}))

    def _download(self, content: bytes, query: Query) -> Reply:
        if query.headers.get("Authorization", "").removeprefix("Bearer ") not in self.tokens:
            return _json({"code": "DAT-ZIP-604", "message": "Token not found"}, 401)
        if not (wanted := re.fullmatch(r"bytes=(\d+)-", query.headers.get("Range", ""))):
            return Reply(content)
        if (first := int(wanted[1])) >= len(content):
            return Reply(status=416)
        return Reply(content[first:], 206, {"Content-Range": f"bytes {first}-{len(content) - 1}/{len(content)}"})

    def _terrain(self, path: str) -> Reply:
        if path == "/geoid.tif":
            return Reply(tiff(np.full((18, 36), GEOID_M, np.float32), (-180, -90, 180, 90)))
        if path == "/dem/tileList.txt":
            return Reply(self._listed)
        if not (corner := self._tiles.get(path.rpartition("/")[2].removesuffix(".tif"))):
            return NOT_FOUND
        return Reply(tiff(np.full((60, 60), GROUND_M, np.float32), (*corner, corner[0] + 1, corner[1] + 1)))


def _json(value: object, status: int = 200) -> Reply:
    return Reply(json.dumps(value).encode(), status, {"Content-Type": "application/json"})
