"""Land-cover samples from Sentinel-1 scenes and a CORINE raster."""

from collections.abc import Iterator
from pathlib import Path

from echowatch.errors import ConfigError
from echowatch.training.datasets.request import DatasetRequest, Supply
from echowatch.training.datasets.sample import Sample
from echowatch.training.land_cover.corine import open_corine
from echowatch.training.land_cover.tiles import scene_samples

LICENCE = "Contains modified Copernicus Sentinel data; CORINE Land Cover is the European Environment Agency's"


def supply(request: DatasetRequest) -> Supply:
    if not (corine := request.options.get("labels")):
        raise ConfigError("land-cover tiles need --labels, a CORINE raster")
    with open_corine(corine):  # a bad one is not to be reported as the fault of every scene
        about = {"what": "Tiles of Sentinel-1 GRD scenes", "labels": f"CORINE, from {corine.name}", "licence": LICENCE}
    return Supply(_samples(request, corine), about)


def _samples(request: DatasetRequest, corine: Path) -> Iterator[Sample]:
    for scene in request.find_inputs(request.sources):
        with request.leaving_out(scene.path):
            yield from scene_samples(scene.path, corine, request.site.input, "no-speckle-filter" not in request.options)
