"""The Python API. It only reads the catalogue, and works whether or not the daemon is running."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Catalogue", "Event", "Rate", "open_catalog"]

if TYPE_CHECKING:
    from echowatch.api.catalogue import Catalogue, Event, open_catalog
    from echowatch.catalog.queries.rates import Rate
else:
    # They are imported on first use, because they need NumPy and the quick commands also use this package.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("echowatch.api.catalogue"), name)

    def __dir__() -> list[str]:
        return __all__
