"""Writing a class map as a GeoTIFF, and reading one back on any grid."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import rasterio.shutil
from numpy.typing import NDArray
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader, MemoryFile
from rasterio.transform import array_bounds
from rasterio.vrt import WarpedVRT
from rasterio.warp import transform_bounds

from echowatch.core.land_classes import CLASSES, COLOURS, UNCLASSIFIED
from echowatch.errors import BadInput
from echowatch.ingest.sar.areas import MAX_MAP_SIDE
from echowatch.ingest.sar.grid import LON_LAT, PIXEL_M, Grid, utm_at

# A map's values besides the five classes.
UNSEEN, UNCLASSIFIED_CODE = 0, 6
CREDIT = "Contains modified Copernicus Sentinel data"
MAP_LEGEND = (*CLASSES, UNCLASSIFIED)


def placed_on(grid: Grid) -> dict[str, Any]:
    """Return the arguments that put a raster on a grid."""
    return {"height": len(grid.rows), "width": len(grid.columns), "crs": grid.crs, "transform": grid.transform}


class MapWriter:
    """Builds a class map as a cloud-optimised GeoTIFF in memory, where it is small once compressed."""

    def __init__(self, grid: Grid, tags: Mapping[str, object]) -> None:
        self._draft = MemoryFile()
        packing = {"compress": "zstd", "zstd_level": 1, "blockysize": 32}
        self._raster = self._draft.open("GTiff", count=1, dtype="uint8", nodata=UNSEEN, **placed_on(grid), **packing)
        colours = enumerate((*COLOURS, COLOURS[0]))
        self._raster.write_colormap(1, {code: (*colour, 255 if code else 0) for code, colour in colours})
        self._raster.set_band_description(1, "land cover")
        self._raster.update_tags(1, **{f"CLASS_{code}": name for code, name in enumerate(MAP_LEGEND, 1)})
        self._raster.update_tags(**tags)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._raster.close()
        self._draft.close()

    def write(self, top: int, classes: NDArray[np.uint8], seen: NDArray[np.bool_]) -> None:
        """Write a strip of classes that begins at row `top`. A pixel that was seen but has no class is unclassified."""
        codes = classes + (seen & (classes == 0)) * np.uint8(UNCLASSIFIED_CODE)
        self._raster.write(codes, 1, window=((top, top + len(classes)), (0, self._raster.width)))

    def finish(self) -> bytes:
        """Return the finished file."""
        self._raster.close()
        with MemoryFile() as final:
            options = {"compress": "deflate", "resampling": "nearest", "num_threads": "all_cpus"}
            rasterio.shutil.copy(self._draft.name, final.name, driver="COG", **options)
            return bytes(final.getbuffer())


@contextmanager
def open_geotiff(path: Path) -> Iterator[DatasetReader]:
    """Open a GeoTIFF. An error names the file."""
    try:
        with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            raster = rasterio.open(path.absolute(), driver="GTiff")
        with raster:
            yield raster
    except RasterioError as error:
        raise BadInput(f"{path} is not a readable GeoTIFF: {error}") from error


@contextmanager
def open_codes(path: Path) -> Iterator[DatasetReader]:
    """Open a GeoTIFF of class codes."""
    with open_geotiff(path) as raster:
        if not raster.crs or raster.count != 1:
            raise BadInput(f"{path} is not a raster of classes: it needs a coordinate system and one band of codes")
        yield raster


def is_map(raster: DatasetReader) -> bool:
    """Return whether echowatch wrote this raster as a map."""
    return "CLASS_1" in raster.tags(1) and "MODEL_SHA256" in raster.tags()


def map_path(stem: Path) -> Path:
    """Return NAME.tif, or NAME.map.tif if that is a file of the user's, such as the input itself."""
    path = stem.with_name(f"{stem.name}.tif")
    with suppress(BadInput), open_geotiff(path) as raster:
        if is_map(raster):
            return path
    return path.with_suffix(".map.tif") if path.exists() else path


def codes_on(raster: DatasetReader, grid: Grid) -> np.ma.MaskedArray:
    """Return a raster's nearest code for each pixel of a grid, masked where it has none."""
    with WarpedVRT(raster, add_alpha=raster.nodata is None, **placed_on(grid)) as warped:
        # GDAL takes an alpha band for a mask only if it is unsigned, so it is read as a band.
        covered = warped.read(2) if raster.nodata is None else warped.read_masks(1)
        return np.ma.masked_invalid(np.ma.array(warped.read(1), mask=covered == 0))


class MapFile(NamedTuple):
    """A finished map. It is open only while it is read, since a composite may have hundreds."""

    path: Path
    grid: Grid
    """Its own, or the UTM grid around it if it has been reprojected."""
    tags: Mapping[str, str]

    @classmethod
    def at(cls, path: Path) -> Self:
        """Read a map's place and tags."""
        with open_codes(path) as raster:
            if raster.dtypes[0].startswith("float"):
                raise BadInput(f"{path} is not a land-cover map: make one with `echowatch detect land-cover --out`")
            west, south, east, north = transform_bounds(raster.crs, LON_LAT, *raster.bounds)
            is_utm = (raster.crs.to_epsg() or 0) // 100 in (326, 327)
            crs = raster.crs.to_string() if is_utm else utm_at((west + east) / 2, (south + north) / 2)
            return cls(path, grid_around(crs, raster.crs, raster.bounds), raster.tags())

    @property
    def bounds(self) -> tuple[float, ...]:
        """The west, south, east and north edges of its grid, in metres."""
        return array_bounds(*self.grid.shape, self.grid.transform)

    @property
    def acquired(self) -> float | None:
        """The time of its pass, if it has one."""
        return datetime.fromisoformat(self.tags["ACQUIRED"]).timestamp() if "ACQUIRED" in self.tags else None

    def read(self, grid: Grid) -> NDArray[np.uint8]:
        """Return the map's values on a grid."""
        with open_codes(self.path) as raster:
            codes = codes_on(raster, grid).filled(UNSEEN)
        if not UNSEEN <= codes.min() <= codes.max() <= UNCLASSIFIED_CODE:
            raise BadInput(f"{self.path} is not a land-cover map: it has values outside 0 to {UNCLASSIFIED_CODE}")
        return codes.astype(np.uint8)


def grid_around(crs: str, source_crs: object, bounds: tuple[float, ...]) -> Grid:
    """Return the grid in `crs` that holds a rectangle of another coordinate system."""
    west, south, east, north = np.divide(transform_bounds(source_crs, crs, *bounds), PIXEL_M).round(3)
    if not max(abs(east - west), abs(north - south)) <= MAX_MAP_SIDE:
        raise BadInput(f"a map may span {MAX_MAP_SIDE * PIXEL_M // 1000} km at most")
    rows, columns = (
        range(int(np.floor(min(ends))), int(np.ceil(max(ends)))) for ends in ((-north, -south), (west, east))
    )
    return Grid(crs, rows, columns)
