"""From a product to a map of each area that it is wanted for."""

import hashlib
import re
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from echowatch.core.host import CPU_COUNT
from echowatch.core.progress import advance
from echowatch.core.records import Attachment, Observation
from echowatch.core.times import iso
from echowatch.detectors.land_cover.digest import Digest
from echowatch.detectors.land_cover.geotiff import MapWriter
from echowatch.detectors.land_cover.levels import Levels
from echowatch.detectors.land_cover.mosaic import Mosaic, corrected
from echowatch.detectors.land_cover.payload import Summary, pack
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


def survey_product(path: Path, site: Site, engine: Engine) -> list[Observation]:
    product, survey = Product(path), site.input or MapSettings()
    orbit = (product.platform, product.absolute_orbit, product.relative_orbit, product.orbit_start)
    summary = Summary(product.name, *orbit, product.processed)
    areas = areas_for(product, survey.areas, site.code)
    if reason := product.unsuitable():
        return [
            Observation(area.code, product.start, product.end, pack(replace(summary, reason=reason))) for area in areas
        ]
    with open_scene(product, survey.terrain.orbits) as scene, ThreadPoolExecutor(CPU_COUNT, "scene") as pool:
        mapper = _Mapper(product, scene, survey, engine, pool, summary)
        return [mapper.observe(area) for area in areas]


@dataclass(frozen=True)
class _Mapper:
    product: Product
    scene: Scene
    survey: MapSettings
    engine: Engine
    pool: Executor
    summary: Summary

    def observe(self, area: Area) -> Observation:
        found = None
        if area.in_view:
            grid, filtered = area.grid(self.scene), self.engine.bundle.card.get("speckle_filter", True)
            with corrected(self.scene, Terrain(self.survey.terrain), grid, filtered, self.pool) as mosaic:
                if extent := mosaic.extent:
                    found = self._map(area, mosaic, grid if area.box else extent)
        payload, attachment = found or (pack(replace(self.summary, reason=NO_DATA)), None)
        return Observation(area.code, self.product.start, self.product.end, payload, attachment=attachment)

    def _map(self, area: Area, mosaic: Mosaic, grid: Grid) -> tuple[bytes, Attachment] | None:
        def read(rows: range, columns: range) -> Levels:
            advance()
            return mosaic.read(grid.part(rows, columns))

        bundle, digest = self.engine.bundle, Digest(grid)
        tags = {"PRODUCT": self.product.name, "ACQUIRED": iso(self.product.start), "MODEL_SHA256": bundle.sha256}
        tags["TIFFTAG_COPYRIGHT"] = f"Contains modified Copernicus Sentinel data {iso(self.product.start)[:4]}"
        with MapWriter(grid, tags) as writer:
            for strip in map(partial(_clipped, area, grid), classify(read, grid.shape, self.engine, self.pool.map)):
                writer.write(strip.top, strip.classes)
                digest.add(strip)
            if not digest.pixels.any():
                return None
            geotiff = writer.finish()
        # The digest keeps the maps of another model, area or DEM from taking this one's place.
        name = f"maps/{area.code}/{re.sub('[-:Z]', '', iso(self.product.start))}_{self.product.platform}"
        summary = replace(
            self.summary,
            model_sha256=bundle.sha256,
            provisional=bundle.card.get("starter", False),
            orbit_source=self.scene.geometry.orbit.source,
            map=f"{name}_{hashlib.sha256(geotiff).hexdigest()[:8]}.tif",
            crs=grid.crs,
            bounds=(grid.rows.start, grid.rows.stop, grid.columns.start, grid.columns.stop),
            pixels=digest.pixels.tolist(),
            brightness_db=digest.brightness_db(),
        )
        return pack(summary, **digest.arrays()), Attachment(summary.map, geotiff)


def _clipped(area: Area, grid: Grid, strip: Strip) -> Strip:
    """A box of longitude and latitude lies askew on the grid, whose corners are therefore not part of it."""
    if not area.box:
        return strip
    inside = area.mask(grid.part(range(strip.top, strip.top + len(strip.classes)), range(len(grid.columns))))
    return strip._replace(levels=strip.levels * inside, classes=strip.classes * inside)
