"""A stand-in for the Cloudnet data portal's API."""

import hashlib
import json
from datetime import date, datetime
from typing import Any

from echowatch.simulate.loopback import NOT_FOUND, Query, Reply


class CloudnetPortal:
    """A simulated portal, which keeps only the latest version of each file."""

    def __init__(self) -> None:
        self._files: dict[str, tuple[dict[str, Any], bytes]] = {}

    def publish(self, site: str, day: date, product: str, content: bytes, changed: datetime) -> None:
        """Add a file, or replace it."""
        name = f"{day:%Y%m%d}_{site}_{product}.nc"
        record = {
            **{"filename": name, "measurementDate": str(day), "site": {"id": site}, "product": {"id": product}},
            **{"checksum": hashlib.sha256(content).hexdigest(), "size": str(len(content)), "volatile": True},
            "updatedAt": f"{changed:%Y-%m-%dT%H:%M:%S}.000Z",
        }
        self._files[f"/download/product/{name}"] = record, content

    def respond(self, path: str, query: Query) -> Reply:
        """Answer with a list of files or a file. The list has every product, whichever were asked for."""
        if path in self._files:
            return Reply(self._files[path][1])
        own = {where: record for where, (record, _) in self._files.items() if record["site"]["id"] == query.get("site")}
        if path != "/files" or not own:
            return NOT_FOUND
        listed = [
            record | {"downloadUrl": f"http://{query.headers['Host']}{where}"}
            for where, record in own.items()
            if query["dateFrom"] <= record["measurementDate"] <= query["dateTo"]
        ]
        return Reply(json.dumps(listed).encode())
