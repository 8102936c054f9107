"""The interface between the demo and each stream's simulated instruments."""

from pathlib import Path
from typing import Protocol

from echowatch.simulate.loopback import Query, Reply


class DemoFeed(Protocol):
    """One stream's simulated instruments, as the demo drives them."""

    def __init__(self, folder: Path) -> None:
        """`folder` is the feed's own, for instruments that write files."""

    def settings(self, url: str) -> str:
        """Return the TOML that points the daemon at this feed."""

    def respond(self, path: str, query: Query) -> Reply:
        """Answer a request to the simulated archive."""

    def advance(self, start: float, end: float) -> int:
        """Publish what is observed in this stretch of the demo's clock, and return the number of files."""
