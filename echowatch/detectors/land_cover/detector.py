"""Mapping a scene as it is read, and comparing the maps of a window.

What needs the "sar" extra is imported when it is first used, so that the other streams run without it.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from echowatch.core.atomic import atomic_write
from echowatch.core.land_classes import CLASSES, PIXELS_PER_HECTARE, UNCLASSIFIED
from echowatch.core.records import Coverage, Details, Detection, Findings, Observation, Window
from echowatch.core.times import DAY_S
from echowatch.detectors.detector import UNUSABLE
from echowatch.detectors.land_cover.tracker import KIND, REACH_S
from echowatch.detectors.plot import save_quicklook
from echowatch.engines.bundle import Array, Outputs
from echowatch.engines.engine import Engine
from echowatch.errors import NotReady, missing_extra
from echowatch.ingest.reading import Site

if TYPE_CHECKING:
    from echowatch.detectors.land_cover.passes import Pass

MAPPED = "mapped"


def map_scene(path: Path, site: Site, engine: Engine) -> list[Observation]:
    """Read a Sentinel-1 product or an analysis-ready GeoTIFF, and return its map of each area as an observation."""
    try:
        from echowatch.detectors.land_cover.mapping import map_product
    except ModuleNotFoundError as error:
        raise NotReady(missing_extra("land cover", error, "sar")) from error
    return map_product(path, site, engine)


class LandCoverDetector:
    """Finds changes by comparing the maps of successive passes."""

    version = 2
    window_s = 12 * DAY_S
    context_s = REACH_S + DAY_S
    kinds: tuple[str, ...] = (KIND,)
    outcomes: tuple[str, ...] = (KIND, MAPPED, UNUSABLE)
    no_data_reason = "it holds no scene"

    def prepare(self, window: Window) -> tuple[Window, list[Array]]:
        """Return no network inputs, because the network ran when the scene was read."""
        return window, []

    def interpret(self, prepared: Window, outputs: Sequence[Outputs]) -> Findings:
        from echowatch.detectors.land_cover.changes import changes_at
        from echowatch.detectors.land_cover.passes import passes_in

        passes = passes_in(prepared.observations)
        # Going by the orbit's start keeps all the slices of a pass in one window.
        own = {each: changes_at(each, passes) for each in passes if prepared.start <= each.orbit_start < prepared.end}
        return Findings(
            [_coverage(*pair) for pair in own.items()], [found for changes in own.values() for found in changes]
        )

    def describe(self, coverage: Sequence[Coverage]) -> Details:
        """Return the pass's details without the maps' paths, which exist only in a home folder."""
        return {name: value for covered in coverage[:1] for name, value in covered.details.items() if name != "maps"}

    def write_outputs(self, results: Sequence[tuple[Window, Findings]], stem: Path) -> None:
        from echowatch.detectors.land_cover.geotiff import map_path
        from echowatch.detectors.land_cover.layers import name_layers
        from echowatch.detectors.land_cover.passes import passes_in
        from echowatch.detectors.land_cover.quicklook import draw_pass

        window = results[0][0]
        if attachment := window.observations[0].attachment:
            with atomic_write(map_path(stem)) as file:
                file.write(attachment.content)
            name_layers(stem.parent, stem.with_name(f"{stem.name}.tif"))
            save_quicklook(draw_pass(window.site, passes_in(window.observations)[-1]), stem)


def _coverage(satellite_pass: "Pass", changes: list[Detection]) -> Coverage:
    summary, start, end = satellite_pass.summary, satellite_pass.start, satellite_pass.end
    details: Details = {"platform": summary.platform, "relative_orbit": summary.relative_orbit}
    if not satellite_pass.maps:
        return Coverage(start, end, UNUSABLE, False, False, reason=summary.reason, details=details)
    counts = satellite_pass.pixels()
    details |= {
        "hectares": {name: n / PIXELS_PER_HECTARE for name, n in zip((UNCLASSIFIED, *CLASSES), counts, strict=True)},
        "products": [each.summary.product for each in satellite_pass.maps],
        "maps": [each.summary.map for each in satellite_pass.maps],
        "orbit_source": summary.orbit_source,
        "chain": summary.chain,
        "model_name": summary.model_name,
        "model_sha256": summary.model_sha256,
        "starter_model": summary.provisional,
    }
    return Coverage(start, end, KIND if changes else MAPPED, True, bool(changes), details=details)
