"""CORINE Land Cover as five-class labels on a map's grid."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.errors import RasterioError
from rasterio.vrt import WarpedVRT

from echowatch.errors import BadInput
from echowatch.ingest.sar.grid import Grid

# Where each first-level class begins among the 44 grid codes, and where the last ends.
GRID_CODE_EDGES = (1, 12, 23, 35, 40, 45)
# 255, a common mark of no data, must not pass for a kind of farmland.
THREE_DIGIT_CODES = [
    100 * first + 10 * second + third for first in range(1, 6) for second in range(1, 5) for third in range(1, 6)
]

Labels = NDArray[np.uint8]


def five_classes(codes: NDArray[np.generic]) -> Labels:
    """From grid codes or three-digit codes. Anything else is no data, which not every file declares."""
    whole = np.nan_to_num(codes).astype(int)
    is_three_digit = np.isin(whole, THREE_DIGIT_CODES)
    return np.where(is_three_digit, whole // 100, np.digitize(whole, GRID_CODE_EDGES) % len(GRID_CODE_EDGES)).astype(
        np.uint8
    )


@contextmanager
def open_corine(path: Path) -> Iterator[Callable[[Grid], Labels]]:
    def labels_on(grid: Grid) -> Labels:
        height, width = grid.shape
        with WarpedVRT(raster, crs=grid.crs, transform=grid.transform, height=height, width=width) as warped:
            return five_classes(warped.read(1))

    try:
        with rasterio.open(path.absolute(), driver="GTiff") as raster:
            if not raster.crs or raster.count != 1:
                raise BadInput(f"{path} is not a CORINE raster: it needs a coordinate system and one band of codes")
            yield labels_on
    except RasterioError as error:
        raise BadInput(f"{path} is not a readable GeoTIFF: {error}") from error
