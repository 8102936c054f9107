"""What the demo asks of each stream's simulated instruments."""

from pathlib import Path
from typing import Protocol

from echowatch.simulate.loopback import Query, Reply


class DemoFeed(Protocol):
    def __init__(self, folder: Path) -> None:
        """`folder` is the feed's own, for instruments that write files."""

    def settings(self, url: str) -> str:
        """TOML that points the daemon at this feed."""

    def respond(self, path: str, query: Query) -> Reply: ...

    def advance(self, start: float, end: float) -> int:
        """Publish what is observed in this stretch of the demo's clock, and return the number of files."""
