"""Getting one product onto the disk, whole, and within the budget."""

import fcntl
import hashlib
import os
import shutil
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from echowatch.core.times import DAY_S
from echowatch.errors import SourceError
from echowatch.ingest.sar.names import MANIFEST, MAX_FILE_BYTES
from echowatch.ingest.sources.budget import GB, make_room
from echowatch.ingest.sources.copernicus_listing import Listed
from echowatch.ingest.sources.copernicus_login import Login
from echowatch.ingest.sources.http import Client, Refused, Request, Unavailable
from echowatch.ingest.sources.polled import DownloadQueue

USUAL_BYTES = 2 * GB
# The catalogue and the maps need room too.
KEEP_FREE_BYTES = GB


class Damaged(SourceError):
    """All of it came, and it is not what was listed."""


class Downloader:
    def __init__(
        self,
        client: Client,
        login: Login,
        base: str,
        may_bear_token: Callable[[str], bool],
        downloads: DownloadQueue,
        budget: float,
    ) -> None:
        self._client, self._login, self._base, self._may_bear_token = client, login, base, may_bear_token
        self._mailbox, self._budget = downloads, budget
        self._all_areas = downloads.folder.parents[1]

    def fetch(self, product: Listed, path: Path) -> None:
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
                raise Damaged(f"{product.name} came damaged: {fault}")
            partial.replace(path)

    def _make_room(self, product: Listed, partial: Path) -> None:
        def is_spare(path: Path) -> bool:
            is_abandoned = path.suffix == ".part" and path != partial and time.time() - path.stat().st_mtime > DAY_S
            return is_abandoned or self._mailbox.is_finished(path)

        if (size := product.size or min(USUAL_BYTES, int(self._budget))) > self._budget:
            raise SourceError(f"{product.name} has {size / GB:.1f} GB, which is more than disk_budget_gb")
        needed = size - (partial.stat().st_size if partial.exists() else 0)
        if not make_room(self._all_areas, needed, self._budget, is_spare):
            raise Unavailable("downloads wait: disk_budget_gb is taken up by scenes that are not mapped yet")
        if shutil.disk_usage(partial.parent).free < needed + KEEP_FREE_BYTES:
            raise Unavailable(f"downloads wait: the disk has no room for {product.name}")

    def _transfer(self, product: Listed, partial: Path) -> None:
        url, limit = f"{self._base}Products({product.id})/$value", int(min(MAX_FILE_BYTES, self._budget))

        def attempt() -> None:
            request = Request(url, token=self._login.token(self._client), may_bear_token=self._may_bear_token)
            self._client.resume(request, partial, limit)

        try:
            attempt()
        except Refused:
            self._login.distrust()
            attempt()


@contextmanager
def _one_at_a_time(folder: Path) -> Iterator[None]:
    """Among threads and processes alike: an account may have four connections, and the areas share one budget."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _fault(path: Path, product: Listed) -> str | None:
    """The listed length and checksum may be those of another packing of the product. Then its CRCs must do."""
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
