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
    """What the daemon lends a poller."""

    folder: Path
    """Its own, at downloads/STREAM/SITE/SOURCE. Files go in a subfolder for their day."""

    def position(self) -> Any: ...
    def save_position(self, value: Any) -> None: ...
    def has(self, path: Path) -> bool: ...
    def is_finished(self, path: Path) -> bool: ...
    def deliver(self, path: Path) -> None: ...


class PolledSource(Settings):
    type: str
    url: HttpUrl
    interval_seconds: float = Field(300, ge=0.1)
    pause_seconds: float = Field(0.5, ge=0)
    late_days: int = Field(2, ge=0, le=366)
    since: date | None = None

    @property
    def name(self) -> str:
        return self.type

    @property
    def base(self) -> str:
        return str(self.url).rstrip("/") + "/"

    def check_site(self, site: Site) -> None:
        """Raise ValueError if the server cannot be asked about this site."""

    @abstractmethod
    def poll(self, site: Site, client: Client, downloads: DownloadQueue, today: date) -> None:
        """Deliver what is new. After doing what it can, it raises SourceError if anything failed."""
