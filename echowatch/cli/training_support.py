"""What the commands that make and judge models share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from echowatch.daemon.home import Home
from echowatch.errors import ConfigError
from echowatch.ingest.reading import NO_SITE, Site
from echowatch.records import Observation
from echowatch.stations import site_code

if TYPE_CHECKING:
    from echowatch.daemon.streams import Stream
    from echowatch.engines.bundle import Bundle

MODEL_HELP = "A bundle's folder, `shipped`, or `current` for the one that the home uses."
_SAR_LIBRARIES = ("numba", "pyproj", "rasterio", "shapely")


@contextmanager
def needing_extras() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        extra = "sar" if error.name in _SAR_LIBRARIES else "train"
        raise ConfigError(f'this needs {error.name}: install echowatch with its "{extra}" extra') from error


def reader_for(stream: "Stream", home: Home, site_name: str | None) -> Callable[[Path], list[Observation]]:
    """With the site's settings, if the home has any."""
    from echowatch.daemon.config import load_config
    from echowatch.daemon.reading import read_file

    site = NO_SITE
    if site_name:
        site = load_config(home).sites(stream.name).get(code := site_code(site_name), Site(code))
    return lambda path: read_file(stream, path, site).observations


def bundle_named(name: str, stream: "Stream", home: Home) -> "Bundle":
    from echowatch.daemon.config import load_config
    from echowatch.daemon.model_choice import bundle_in_use

    if name == "current":
        return bundle_in_use(home, load_config(home), stream.name)
    return stream.bundle(None if name == "shipped" else Path(name))
