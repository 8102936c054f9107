"""The optional GeoTIFFs beside a map: backscatter and class probabilities.

For a whole scene they are too large for memory. So they go straight to hidden files, which get their names last.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.errors import RasterioError
from rasterio.io import DatasetWriter

from echowatch.core.land_classes import CLASSES
from echowatch.core.progress import advance
from echowatch.detectors.land_cover.geotiff import placed_on
from echowatch.detectors.land_cover.levels import FLOOR_DB
from echowatch.errors import ConfigError
from echowatch.ingest.sar.areas import Area
from echowatch.ingest.sar.grid import Grid
from echowatch.ingest.sar.inputs import SarInput
from echowatch.ingest.sar.settings import LayerSettings

BACKSCATTER, PROBABILITIES = "backscatter", "probabilities"
BANDS = {BACKSCATTER: ("VV", "VH"), PROBABILITIES: CLASSES}
# Values are rounded to this share of a decibel or of 1, which makes the files far smaller.
STEP = 1 / 256
# Strips and blocks begin on multiples of these tiles, so no tile is written twice.
PACKING = {
    "tiled": True,
    "blockysize": 32,
    "blockxsize": 256,
    "compress": "deflate",
    "zlevel": 1,
    "bigtiff": "if_safer",
}


def _draft(folder: Path, name: str) -> Path:
    return folder / f".{name}.{os.getpid()}.part"


@contextmanager
def open_layers(settings: LayerSettings, grid: Grid, tags: Mapping[str, object]) -> Iterator[dict[str, DatasetWriter]]:
    """Open the wanted layers for writing, by name. After a failure, nothing is left of them."""
    profile = {"driver": "GTiff", "dtype": "float32", "nodata": np.nan, **placed_on(grid), **PACKING}
    try:
        with ExitStack() as stack:
            layers = {}
            for name in settings.names:
                settings.folder.mkdir(parents=True, exist_ok=True)
                layer = rasterio.open(_draft(settings.folder, name), "w", count=len(BANDS[name]), **profile)
                layers[name] = stack.enter_context(layer)
                layer.descriptions, layer.units = BANDS[name], ["dB" if name == BACKSCATTER else ""] * layer.count
                layer.update_tags(**tags)
            yield layers
    except BaseException as error:
        discard_layers(settings)
        if settings.names and isinstance(error, RasterioError):
            raise ConfigError(f"cannot write a GeoTIFF in {settings.folder}: {error}") from error
        raise


def discard_layers(settings: LayerSettings) -> None:
    """Delete the layers that this process has written and not yet named."""
    for name in settings.names:
        _draft(settings.folder, name).unlink(missing_ok=True)


def name_layers(folder: Path, map_path: Path) -> None:
    """Name the layers that this process has just written in `folder` after their map, as in NAME.backscatter.tif."""
    for name in BANDS:
        if (draft := _draft(folder, name)).exists():
            map_path.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(map_path.with_suffix(f".{name}.tif"))


def write_part(
    layer: DatasetWriter, corner: tuple[int, int], values: NDArray[np.float32], seen: NDArray[np.bool_]
) -> None:
    """Write bands from this row and column on, with NaN where nothing was seen."""
    window = tuple((first, first + size) for first, size in zip(corner, seen.shape, strict=True))
    layer.write(np.where(seen, np.rint(values / STEP) * STEP, np.nan), window=window)


def write_backscatter(layer: DatasetWriter, source: SarInput, area: Area, grid: Grid) -> None:
    """Write VV and VH in decibels. They are worked out again, because the network's input keeps only 8 bits."""
    for block in source.blocks(grid):
        advance()
        if found := source.backscatter(block, grid):
            decibels = 10 * np.log10(np.maximum([found.vv, found.vh], np.float32(10 ** (FLOOR_DB / 10))))
            rows, columns = block.within(grid)
            seen = area.mask(block) & (True if found.valid is None else found.valid)
            write_part(layer, (rows.start, columns.start), decibels, seen)
