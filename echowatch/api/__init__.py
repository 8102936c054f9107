"""The Python API. It only reads the catalogue, and works whether or not the daemon is running."""

from echowatch.api.catalogue import Catalogue, Event, open_catalog
from echowatch.catalog.queries.rates import Rate

__all__ = ["Catalogue", "Event", "Rate", "open_catalog"]
