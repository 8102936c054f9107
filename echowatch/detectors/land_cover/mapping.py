"""Mapping each area in a product, and describing the map for the catalogue."""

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
from echowatch.detectors.land_cover import layers
from echowatch.detectors.land_cover.geotiff import CREDIT, MapWriter
from echowatch.detectors.land_cover.levels import Levels
from echowatch.detectors.land_cover.mosaic import Mosaic, corrected
from echowatch.detectors.land_cover.payload import MapReducer, Summary, pack
from echowatch.detectors.land_cover.tiling import Strip, classify
from echowatch.engines.bundle import Bundle
from echowatch.engines.engine import Engine
from echowatch.ingest.reading import Site
from echowatch.ingest.sar.areas import Area, areas_for
from echowatch.ingest.sar.grid import Grid
from echowatch.ingest.sar.inputs import SarInput, open_input
from echowatch.ingest.sar.settings import MapSettings, Processing

NO_DATA = "the scene has no data in the area"
PAPER_RECIPES = ("land-cover-unet", "land-cover-pspnet", "land-cover-hrnet")


def processing_for(bundle: Bundle) -> Processing:
    """Return the chain that a model asks for. Older cards do not say whether to flatten, so their recipe decides."""
    card = bundle.card
    return Processing(
        card.get("speckle_filter", True), card.get("terrain_flattening", card.get("recipe") not in PAPER_RECIPES)
    )


def map_product(path: Path, site: Site, engine: Engine) -> list[Observation]:
    """Return one observation for each area: its map, or the reason why there is none."""
    settings = site.input or MapSettings()
    with (
        open_input(path, settings.terrain, processing_for(engine.bundle)) as source,
        ThreadPoolExecutor(CPU_COUNT, "scene") as pool,
    ):
        mapper = _Mapper(source, settings, engine, pool)
        return [mapper.observe(area) for area in areas_for(source, settings.areas, site.code)]


@dataclass(frozen=True)
class _Mapper:
    source: SarInput
    settings: MapSettings
    engine: Engine
    pool: Executor

    def observe(self, area: Area) -> Observation:
        found, source, about = None, self.source, self.source.metadata
        if area.in_view and not source.unsuitable:
            grid = area.grid(source)
            with corrected(source, grid, self.pool) as mosaic:
                if extent := mosaic.extent:
                    found = self._map(area, mosaic, grid if area.box else extent)
        payload, attachment = found or (pack(replace(self._summary(), reason=source.unsuitable or NO_DATA)), None)
        return Observation(area.code, about.start, about.end, payload, about.dated, attachment, note=source.note)

    def _summary(self) -> Summary:
        about = self.source.metadata
        orbit = (about.platform, about.absolute_orbit, about.relative_orbit, about.orbit_start)
        return Summary(about.name, *orbit, about.processed, chain=about.chain, part=about.part)

    def _tags(self) -> dict[str, object]:
        about, bundle = self.source.metadata, self.engine.bundle
        tags: dict[str, object] = {
            "PRODUCT": about.name,
            "CHAIN": about.chain,
            "MODEL_NAME": bundle.card["name"],
            "MODEL_SHA256": bundle.sha256,
            "STARTER_MODEL": "yes" if bundle.card.get("starter") else "no",
            "TIFFTAG_COPYRIGHT": f"{CREDIT} {iso(about.start)[:4]}" if about.dated else CREDIT,
        }
        return tags | ({"ACQUIRED": iso(about.start)} if about.dated else {})

    def _map(self, area: Area, mosaic: Mosaic, grid: Grid) -> tuple[bytes, Attachment] | None:
        about, bundle, wanted = self.source.metadata, self.engine.bundle, self.settings.layers
        geotiff, reducer = self._classify(area, mosaic, grid)
        if not reducer.pixels.any():
            layers.discard_layers(wanted)
            return None
        # The hash keeps the maps of another model, area or DEM from taking this one's place.
        name = f"{re.sub('[-:Z]', '', iso(about.start))}_{about.platform}_{hashlib.sha256(geotiff).hexdigest()[:8]}.tif"
        if wanted.has_site_folders:
            layers.name_layers(wanted.folder, wanted.folder / area.code / name)
        summary = replace(
            self._summary(),
            model_name=bundle.card["name"],
            model_sha256=bundle.sha256,
            provisional=bundle.card.get("starter", False),
            orbit_source=self.source.orbit_source,
            map=f"maps/{area.code}/{name}",
            crs=grid.crs,
            bounds=(grid.rows.start, grid.rows.stop, grid.columns.start, grid.columns.stop),
            pixels=reducer.pixels.tolist(),
            brightness_db=reducer.brightness_db(),
        )
        return pack(summary, **reducer.arrays()), Attachment(summary.map, geotiff)

    def _classify(self, area: Area, mosaic: Mosaic, grid: Grid) -> tuple[bytes, MapReducer]:
        """Return the map's GeoTIFF and its reduced form, and write the optional layers."""

        def read(rows: range, columns: range) -> Levels:
            advance()
            return mosaic.read(grid.part(rows, columns))

        reducer, tags = MapReducer(grid), self._tags()
        with MapWriter(grid, tags) as writer, layers.open_layers(self.settings.layers, grid, tags) as opened:
            strips = classify(read, grid.shape, self.engine, self.pool.map, layers.PROBABILITIES in opened)
            for strip in map(partial(_clipped, area, grid), strips):
                writer.write(strip.top, strip.classes, seen := strip.levels[0] > 0)
                reducer.add(strip)
                if strip.probabilities is not None:
                    layers.write_part(opened[layers.PROBABILITIES], (strip.top, 0), strip.probabilities, seen)
            if layers.BACKSCATTER in opened:
                layers.write_backscatter(opened[layers.BACKSCATTER], self.source, area, grid)
            return writer.finish(), reducer


def _clipped(area: Area, grid: Grid, strip: Strip) -> Strip:
    """Blank the strip outside the area. A box of longitude and latitude lies at an angle to the grid."""
    if not area.box:
        return strip
    inside = area.mask(grid.part(range(strip.top, strip.top + len(strip.classes)), range(len(grid.columns))))
    return strip._replace(levels=strip.levels * inside, classes=strip.classes * inside)
