"""Real series of many dates of one place, whose classes should hold still through the seasons.

A sample has the levels of all its `dates`, and their `times`.
"""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from math import log10
from pathlib import Path

import cv2
import netCDF4
import numpy as np
import rasterio

from echowatch.core.land_classes import AGRICULTURE, FOREST, URBAN
from echowatch.core.times import DAY_S
from echowatch.detectors.land_cover.levels import Levels
from echowatch.ingest.sar.analysis_ready import GAMMA0_TO_SIGMA0
from echowatch.training.datasets.store import Sample
from echowatch.training.land_cover.batches import class_set
from echowatch.training.land_cover.patches import (
    drawn_labels,
    filtered_sample,
    patch_levels,
    read_bands,
    translated,
    with_water,
)

WORLDCEREAL = {11: [AGRICULTURE], 13: [AGRICULTURE], 60: [URBAN, AGRICULTURE], 99: [URBAN, AGRICULTURE, FOREST]}
FOREST_TONNES_PER_HECTARE = 40


def all_series(data: Path) -> list[Sample]:
    """Return the series of OPERA, WorldCereal and BioMassters."""
    folder = data / "analysis_ready"
    return [*_opera(folder), *_worldcereal(folder), *_biomassters(folder)]


def _series(name: str, place: str, dates: Sequence[Levels], times: Sequence[float], possible: Levels) -> Sample:
    has_data = [levels.any() for levels in dates]
    seen = np.stack(dates)[has_data]
    return filtered_sample(name, place, input=seen[0], dates=seen, times=np.array(times)[has_data], possible=possible)


def _opera(folder: Path) -> Iterator[Sample]:
    for path in sorted(folder.glob("opera_rtc_series/*_VV.tif")):
        name = path.stem.removesuffix("_VV")
        with rasterio.open(path) as raster:
            times = [datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp() for day in raster.descriptions]
        decibels = np.stack([read_bands(path), read_bands(path.with_stem(f"{name}_VH"))], axis=1)
        dates = [patch_levels(each + 10 * log10(GAMMA0_TO_SIGMA0), 3) for each in decibels]
        yield _series(name, name, dates, times, drawn_labels(name, dates[0][0].shape))


def _worldcereal(folder: Path) -> Iterator[Sample]:
    for path in sorted(folder.glob("worldcereal/S1_GRD-ASCENDING_20m_*.nc")):
        name = path.stem.removeprefix("S1_GRD-ASCENDING_20m_")
        with netCDF4.Dataset(path) as radar, netCDF4.Dataset(path.with_stem(f"OUTPUT_POLY-110_10m_{name}")) as labels:
            decibels = np.stack([radar[band][:].filled(np.nan) for band in ("VV", "VH")], axis=1)
            first = datetime.fromisoformat(radar["timestamp"].units.split("since ")[1]).replace(tzinfo=UTC)
            times = (radar["timestamp"][:] + first.timestamp()).tolist()
            possible = translated(labels["LC"][:].filled(0), WORLDCEREAL)
        place = name.rsplit("_", 3)[0]
        yield _series(place, place, [patch_levels(each, 2) for each in decibels], times, possible)


def _biomassters(folder: Path) -> Iterator[Sample]:
    """Each direction of the orbit is a series of monthly means. They are put 12 days apart for the change rule."""
    for path in sorted(folder.glob("biomassters/*_agbm.tif")):
        place = path.stem.removesuffix("_agbm")
        months = [read_bands(each) for each in sorted(path.parent.glob(f"{place}_S1_*.tif"))]
        is_forest = cv2.blur(np.nan_to_num(read_bands(path)[0]), (7, 7)) > FOREST_TONNES_PER_HECTARE
        land = np.where(is_forest, np.uint8(class_set([FOREST])), drawn_labels(place, is_forest.shape))
        for direction, bands in (("ascending", slice(2)), ("descending", slice(2, 4))):
            dates = [patch_levels(month[bands]) for month in months]
            vh = np.median([levels[1] for levels in dates if levels.any()], axis=0).astype(np.uint8)
            possible = with_water(land, next(path.parent.glob(f"{place}_S2_*.tif")), vh)
            yield _series(f"{place}-{direction}", place, dates, [12 * DAY_S * n for n in range(len(dates))], possible)
