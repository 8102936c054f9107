"""What the commands that train and score models share."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from echowatch.core.stations import site_code
from echowatch.errors import ConfigError, missing_extra
from echowatch.settings.home import Home

if TYPE_CHECKING:
    from echowatch.engines.bundle import Bundle
    from echowatch.ingest.reading import Site
    from echowatch.streams.stream import Stream
    from echowatch.training.datasets.build import DatasetRequest

MODEL_HELP = "A bundle's folder, `shipped`, or `current` for the one that the home uses."
_SAR_LIBRARIES = ("affine", "pyproj", "rasterio")


@contextmanager
def needing_extras() -> Iterator[None]:
    """Turn a missing optional library into an error that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        extra = "sar" if error.name in _SAR_LIBRARIES else "train"
        raise ConfigError(missing_extra("this", error, extra)) from error


def site_named(name: str | None, stream: "Stream", home: Home) -> "Site":
    """Return the site with this name, with its settings if the home has any."""
    from echowatch.ingest.reading import NO_SITE, Site
    from echowatch.settings.config import load_config

    return load_config(home).sites(stream.name).get(code := site_code(name), Site(code)) if name else NO_SITE


def request_for(
    stream: "Stream", sources: Sequence[Path], out: Path, site: "Site", options: Mapping[str, Any]
) -> "DatasetRequest":
    """Make a dataset request from a command's arguments."""
    from echowatch.jobs.detect import find_inputs
    from echowatch.pipeline.read import read_file
    from echowatch.training.datasets.build import DatasetRequest

    return DatasetRequest(
        sources,
        out,
        site,
        lambda path: read_file(stream, path, site._replace(takes_exports=True)).observations,
        partial(find_inputs, stream),
        options,
    )


def bundle_named(name: str, stream: "Stream", home: Home) -> "Bundle":
    """Load the model that a command names: a folder, `shipped` or `current`."""
    from echowatch.settings.config import load_config
    from echowatch.settings.model_choice import bundle_in_use

    if name == "current":
        return bundle_in_use(home, load_config(home), stream.name)
    return stream.bundle(None if name == "shipped" else Path(name))
