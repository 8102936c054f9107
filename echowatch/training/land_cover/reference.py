"""The user's raster of true classes, and the legends that turn its codes into ours."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rasterio.io import DatasetReader

from echowatch.core.land_classes import AGRICULTURE, ANY_LAND, CLASSES, FOREST, URBAN, WATER, WETLAND
from echowatch.detectors.land_cover.geotiff import UNCLASSIFIED_CODE, codes_on, is_map, open_codes
from echowatch.errors import BadInput, ConfigError
from echowatch.ingest.sar.grid import Grid

Legend = Mapping[int, int]
"""A raster's codes with their classes. Any other code is no label."""

# Where each first-level class begins among CORINE's 44 grid codes, and where the last ends.
GRID_CODE_EDGES = (1, 12, 23, 35, 40, 45)
CORINE = {code: int(np.digitize(code, GRID_CODE_EDGES)) for code in range(1, 45)} | {
    100 * first + 10 * second + third: first for first in range(1, 6) for second in range(1, 5) for third in range(1, 6)
}
# As in CORINE, shrubs, bare ground, ice and moss are forest and semi-natural land. Grass is taken for pasture.
WORLDCOVER = dict.fromkeys((10, 20, 60, 70, 100), FOREST) | {30: AGRICULTURE, 40: AGRICULTURE, 50: URBAN}
LEGENDS: Mapping[str, Legend] = {
    "water": {0: ANY_LAND, 1: WATER},
    "classes": {code: code for code in range(1, len(CLASSES) + 1)},
    "worldcover": WORLDCOVER | {80: WATER, 90: WETLAND, 95: WETLAND},
    "corine": CORINE,
}
CLASS_NAMES = {name: code for code, name in enumerate(CLASSES, 1)} | {"land": ANY_LAND}
# What rasters use for no data without declaring it. CORINE has 48 to 50 and 990 to 999.
FILL_CODES = {-9999, -128, -1, 0, 48, 128, 255, 990, 995, 999, 65535}
# The legends of MODIS, Esri and Dynamic World end at or below this code, and look like a part of CORINE's.
OTHER_LEGENDS_END = 17
SURVEY_SIDE = 2048


class Reference(NamedTuple):
    """An open raster of true classes."""

    raster: DatasetReader
    legend: Legend
    legend_name: str

    def labels_on(self, grid: Grid) -> NDArray[np.uint8]:
        """Return its classes on a grid, with 0 where it has none."""
        codes = codes_on(self.raster, grid)
        return classes_of(codes.data, self.legend) * ~np.ma.getmaskarray(codes)


def classes_of(codes: NDArray[Any], legend: Legend) -> NDArray[np.uint8]:
    """Translate codes by a legend. Any other value becomes 0."""
    known, classes = np.transpose(sorted(legend.items()))
    nearest = np.searchsorted(known, codes).clip(max=len(known) - 1)
    return np.where(known[nearest] == codes, classes[nearest], 0).astype(np.uint8)


@contextmanager
def open_reference(path: Path, legend: str | None = None) -> Iterator[Reference]:
    """Open a raster of true classes. Without a legend, its codes must show which one it has."""
    with open_codes(path) as raster:
        name = legend or _recognised(path, _codes_in(raster))
        yield Reference(raster, LEGENDS.get(name.lower()) or _parsed(name), name)


def _codes_in(raster: DatasetReader) -> set[float]:
    survey = raster.read(1, out_shape=tuple(min(side, SURVEY_SIDE) for side in raster.shape), masked=True)
    codes = set(np.unique(np.ma.masked_invalid(survey).compressed()).tolist())
    if survey.shape != raster.shape and codes <= FILL_CODES:
        return set()  # the survey has passed between sparse labels, and must not take their background for dry land
    return codes - {UNCLASSIFIED_CODE} if is_map(raster) else codes


def _recognised(path: Path, codes: Collection[float]) -> str:
    labels = {code for code in codes if code not in FILL_CODES}
    if 0 in codes and labels <= {1}:
        return "water"
    if labels - {1} and labels <= LEGENDS["classes"].keys():
        return "classes"
    if labels and labels <= LEGENDS["worldcover"].keys():
        if not labels <= CORINE.keys():
            return "worldcover"
    elif labels and labels <= CORINE.keys() and max(labels) > OTHER_LEGENDS_END:
        return "corine"
    listed = ", ".join(f"{code:g}" for code in sorted(codes)[:12]) or "none"
    raise BadInput(
        f"the codes of {path} ({listed}) do not show which legend it has: "
        f"give --legend {', '.join(LEGENDS)}, or a list such as 1=water,2=forest"
    )


def _parsed(text: str) -> Legend:
    try:
        pairs = (pair.split("=") for pair in text.split(","))
        return {int(code): CLASS_NAMES[name.strip().lower()] for code, name in pairs}
    except (ValueError, KeyError):
        raise ConfigError(
            f"--legend takes {', '.join(LEGENDS)}, or a list such as 1=water,2=forest, not {text!r}. "
            f"The classes are {', '.join(CLASS_NAMES)}"
        ) from None
