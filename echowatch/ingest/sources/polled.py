"""What every source that is polled over HTTP has in common."""

from abc import abstractmethod
from datetime import date
from pathlib import Path
from typing import Any, Protocol

from pydantic import Field, HttpUrl

from echowatch.ingest.reading import Site
from echowatch.ingest.sources.http import Client
from echowatch.ingest.sources.settings import Settings


class DownloadQueue(Protocol):
    """Where a polled source keeps its position and hands over its downloads."""

    folder: Path
    """The source's own folder, at downloads/STREAM/SITE/SOURCE. Files go in a subfolder for their day."""

    def position(self) -> Any:
        """Return the stored position, or None before the first poll."""

    def save_position(self, value: Any) -> None:
        """Store a position, which JSON must be able to hold."""

    def has(self, path: Path) -> bool:
        """Return whether this file has been delivered before."""

    def is_finished(self, path: Path) -> bool:
        """Return whether this file has been processed, so that it may be deleted."""

    def deliver(self, path: Path) -> None:
        """Queue a downloaded file for processing."""


class PolledSource(Settings):
    """The settings and methods of every source that is polled over HTTP."""

    type: str
    url: HttpUrl
    interval_seconds: float = Field(300, ge=0.1)
    pause_seconds: float = Field(0.5, ge=0)
    late_days: int = Field(2, ge=0, le=366)
    since: date | None = None

    @property
    def name(self) -> str:
        """Return the name under which the source is reported."""
        return self.type

    @property
    def base(self) -> str:
        """Return the server's URL, ending in a slash."""
        return str(self.url).rstrip("/") + "/"

    def check_site(self, site: Site) -> None:
        """Raise ValueError if the server cannot be asked about this site."""

    @abstractmethod
    def poll(self, site: Site, client: Client, downloads: DownloadQueue, today: date) -> None:
        """Download and deliver the new files, then raise SourceError if any of them failed."""
