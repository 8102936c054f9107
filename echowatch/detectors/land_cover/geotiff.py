"""A class map as a cloud-optimised GeoTIFF, built in memory, where it takes little room once compressed."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import rasterio.shutil
from numpy.typing import NDArray
from rasterio.io import MemoryFile

from echowatch.core.land_classes import CLASSES, COLOURS
from echowatch.ingest.sar.grid import Grid


class MapWriter:
    def __init__(self, grid: Grid, tags: Mapping[str, object]) -> None:
        self._draft = MemoryFile()
        height, self._width = grid.shape
        place = {"height": height, "width": self._width, "crs": grid.crs, "transform": grid.transform}
        packing = {"compress": "zstd", "zstd_level": 1, "blockysize": 32}
        self._raster = self._draft.open(driver="GTiff", count=1, dtype="uint8", nodata=0, **place, **packing)
        self._raster.write_colormap(1, {code: (*colour, 255 if code else 0) for code, colour in enumerate(COLOURS)})
        self._raster.set_band_description(1, "land cover")
        self._raster.update_tags(1, **{f"CLASS_{code}": name for code, name in enumerate(CLASSES, 1)})
        self._raster.update_tags(**tags)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._raster.close()
        self._draft.close()

    def write(self, top: int, classes: NDArray[np.uint8]) -> None:
        self._raster.write(classes, 1, window=((top, top + len(classes)), (0, self._width)))

    def finish(self) -> bytes:
        self._raster.close()
        with MemoryFile() as final:
            options = {"compress": "deflate", "resampling": "nearest", "num_threads": "all_cpus"}
            rasterio.shutil.copy(self._draft.name, final.name, driver="COG", **options)
            return bytes(final.getbuffer())
