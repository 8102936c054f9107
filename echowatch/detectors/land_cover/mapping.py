"""Mapping each area in a product, and encoding the map as a GeoTIFF."""

import hashlib
import re
from collections.abc import Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import rasterio.shutil
from numpy.typing import NDArray
from rasterio.io import MemoryFile

from echowatch.core.host import CPU_COUNT
from echowatch.core.land_classes import CLASSES, COLOURS
from echowatch.core.progress import advance
from echowatch.core.records import Attachment, Observation
from echowatch.core.times import iso
from echowatch.detectors.land_cover.levels import Levels
from echowatch.detectors.land_cover.mosaic import Mosaic, corrected
from echowatch.detectors.land_cover.payload import MapReducer, Summary, pack
from echowatch.detectors.land_cover.tiling import Strip, classify
from echowatch.engines.engine import Engine
from echowatch.ingest.reading import Site
from echowatch.ingest.sar.areas import Area, areas_for
from echowatch.ingest.sar.grid import Grid
from echowatch.ingest.sar.safe import Product
from echowatch.ingest.sar.scene import Scene, open_scene
from echowatch.ingest.sar.settings import MapSettings
from echowatch.ingest.sar.terrain import Terrain

NO_DATA = "the scene has no data in the area"


def map_product(path: Path, site: Site, engine: Engine) -> list[Observation]:
    """Return one observation for each area: its map, or the reason why there is none."""
    product, settings = Product(path), site.input or MapSettings()
    orbit = (product.platform, product.absolute_orbit, product.relative_orbit, product.orbit_start)
    summary = Summary(product.name, *orbit, product.processed)
    areas = areas_for(product, settings.areas, site.code)
    if reason := product.unsuitable():
        return [
            Observation(area.code, product.start, product.end, pack(replace(summary, reason=reason))) for area in areas
        ]
    with open_scene(product, settings.terrain.orbits) as scene, ThreadPoolExecutor(CPU_COUNT, "scene") as pool:
        mapper = _Mapper(product, scene, settings, engine, pool, summary)
        return [mapper.observe(area) for area in areas]


@dataclass(frozen=True)
class _Mapper:
    product: Product
    scene: Scene
    settings: MapSettings
    engine: Engine
    pool: Executor
    summary: Summary

    def observe(self, area: Area) -> Observation:
        found = None
        if area.in_view:
            grid, filtered = area.grid(self.scene), self.engine.bundle.card.get("speckle_filter", True)
            with corrected(self.scene, Terrain(self.settings.terrain), grid, filtered, self.pool) as mosaic:
                if extent := mosaic.extent:
                    found = self._map(area, mosaic, grid if area.box else extent)
        payload, attachment = found or (pack(replace(self.summary, reason=NO_DATA)), None)
        return Observation(area.code, self.product.start, self.product.end, payload, attachment=attachment)

    def _map(self, area: Area, mosaic: Mosaic, grid: Grid) -> tuple[bytes, Attachment] | None:
        def read(rows: range, columns: range) -> Levels:
            advance()
            return mosaic.read(grid.part(rows, columns))

        bundle, reducer = self.engine.bundle, MapReducer(grid)
        tags = {"PRODUCT": self.product.name, "ACQUIRED": iso(self.product.start), "MODEL_SHA256": bundle.sha256}
        tags["TIFFTAG_COPYRIGHT"] = f"Contains modified Copernicus Sentinel data {iso(self.product.start)[:4]}"
        with MapWriter(grid, tags) as writer:
            for strip in map(partial(_clipped, area, grid), classify(read, grid.shape, self.engine, self.pool.map)):
                writer.write(strip.top, strip.classes)
                reducer.add(strip)
            if not reducer.pixels.any():
                return None
            geotiff = writer.finish()
        # The hash keeps the maps of another model, area or DEM from taking this one's place.
        name = f"maps/{area.code}/{re.sub('[-:Z]', '', iso(self.product.start))}_{self.product.platform}"
        summary = replace(
            self.summary,
            model_sha256=bundle.sha256,
            provisional=bundle.card.get("starter", False),
            orbit_source=self.scene.geometry.orbit.source,
            map=f"{name}_{hashlib.sha256(geotiff).hexdigest()[:8]}.tif",
            crs=grid.crs,
            bounds=(grid.rows.start, grid.rows.stop, grid.columns.start, grid.columns.stop),
            pixels=reducer.pixels.tolist(),
            brightness_db=reducer.brightness_db(),
        )
        return pack(summary, **reducer.arrays()), Attachment(summary.map, geotiff)


def _clipped(area: Area, grid: Grid, strip: Strip) -> Strip:
    """Blank the strip outside the area. A box of longitude and latitude lies at an angle to the grid."""
    if not area.box:
        return strip
    inside = area.mask(grid.part(range(strip.top, strip.top + len(strip.classes)), range(len(grid.columns))))
    return strip._replace(levels=strip.levels * inside, classes=strip.classes * inside)


class MapWriter:
    """Builds a class map as a cloud-optimised GeoTIFF in memory, where it is small once compressed."""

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
        """Write a strip of classes that begins at row `top`."""
        self._raster.write(classes, 1, window=((top, top + len(classes)), (0, self._width)))

    def finish(self) -> bytes:
        """Return the finished file."""
        self._raster.close()
        with MemoryFile() as final:
            options = {"compress": "deflate", "resampling": "nearest", "num_threads": "all_cpus"}
            rasterio.shutil.copy(self._draft.name, final.name, driver="COG", **options)
            return bytes(final.getbuffer())
