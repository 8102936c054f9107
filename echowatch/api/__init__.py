"""The catalogue for Python programs. It only reads, and works whether or not the daemon is running."""

from echowatch.api.catalogue import Catalogue, Event, open_catalog
from echowatch.catalog.queries.rates import Rate

__all__ = ["Catalogue", "Event", "Rate", "open_catalog"]
