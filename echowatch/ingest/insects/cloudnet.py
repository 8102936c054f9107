"""Cloudnet's products: where a cloud radar saw insects, and from a categorize file how strongly and in what weather."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from echowatch.errors import BadInput
from echowatch.ingest.insects.cloudnet_weather import read_weather
from echowatch.ingest.insects.matrix import scan_lengths
from echowatch.ingest.insects.scans import Instrument, Scans, count_within, usable_rows, whole_scans
from echowatch.ingest.netcdf import attribute, datum_of, physical_values, read_metres, read_times, site_altitude_m
from echowatch.ingest.reading import Floats, Site, joined_notes
from echowatch.ingest.timestamps import usable_times

if TYPE_CHECKING:
    from netCDF4 import Dataset

Cells = NDArray[np.bool_]

CLASSES, BITS = "target_classification", "category_bits"
DROPLET_BIT, FALLING_BIT, COLD_BIT, MELTING_BIT, INSECT_BIT = (1 << bit for bit in (0, 1, 2, 3, 5))
CLUTTER_BIT = 1 << 2  # of quality_bits
CLOUDNET_SCAN_S = 30.0
# Rain reaches the lowest gates or fills the column. Other "drizzle" is mostly insects, and counts only as missing.
LOWEST_GATES, RAIN_COLUMN_M, RAIN_SHARE = 5, 1500, 0.6
# Cloudnet takes the ragged edge of a cloud for insects, and also what falls from ice, in air too cold for flight.
LIQUID_REACH_M, ICE_REACH_M, CLOUD_REACH_S, MIN_CLOUD_SCANS = 100, 500, 300, 3
DBZ_LIMITS, MAX_UNKNOWN_SHARE = (-100, 80), 0.01


class Targets(NamedTuple):
    """What Cloudnet found in each cell, by scan and row."""

    insects: Cells
    clear: Cells
    """Nothing that the radar sees."""
    drizzle: Cells
    """Or rain."""
    liquid: Cells
    ice: Cells
    """Melting or not."""


def is_cloudnet(dataset: "Dataset") -> bool:
    """Return whether a netCDF file is a Cloudnet classification or categorize file."""
    return CLASSES in dataset.variables or BITS in dataset.variables


def read_cloudnet(dataset: "Dataset", site: Site) -> Scans:
    """Read the presence of insects from a classification, or their reflectivity from a categorize file."""
    if absent := {"time", "height"} - dataset.variables.keys():
        raise BadInput(f"the Cloudnet file has no variable {min(absent)!r}")
    if (ground_m := 0 if datum_of(dataset["height"]) == "ground" else site_altitude_m(dataset)) is None:
        raise BadInput("the Cloudnet file does not give the site's altitude")
    heights_m = read_metres(dataset["height"]) - ground_m
    times, note = usable_times(read_times(dataset, dataset["time"]))
    # NaN is sorted last.
    scans, rows = np.argsort(times, kind="stable")[: np.isfinite(times).sum()], usable_rows(heights_m)
    middle, heights_m, cells = times[scans].round(), heights_m[rows].round(2), np.ix_(scans, rows)
    echoes = _reflectivity(dataset, cells)
    targets = _categorized(dataset, cells, echoes) if BITS in dataset.variables else _classified(dataset, cells)
    is_seen = (targets.insects | targets.clear) & ~_near_cloud(targets, middle, heights_m)
    values, weather, remark = np.where(is_seen, targets.insects, np.nan), None, None
    if echoes is not None and 2 * np.isnan(echoes[targets.insects]).sum() <= targets.insects.sum():
        values = np.where(values > 0, echoes, values)
        weather, remark = read_weather(dataset, middle, heights_m)
    elif BITS in dataset.variables:
        remark = "most of its insects have no possible reflectivity 'Z', so only their presence is used"
    bare = Instrument(tuple(heights_m.tolist()), latitude=site.latitude, longitude=site.longitude)
    instrument = replace(bare, presence=weather is None, reflectivity=weather is not None)
    duration = scan_lengths(middle, CLOUDNET_SCAN_S)
    read = whole_scans(instrument, middle - duration / 2, duration, values, weather)
    read.records["rain"] = _is_rain(targets.drizzle, heights_m)
    return replace(read, note=joined_notes(note, remark))


def _grid(dataset: "Dataset", name: str) -> Floats:
    """Read a variable by time and height."""
    axes, variable = dataset["time"].dimensions + dataset["height"].dimensions, dataset[name]
    if variable.dimensions not in (axes, axes[::-1]):
        raise BadInput(f"its {name!r} is not by time and height")
    return physical_values(variable) if variable.dimensions == axes else physical_values(variable).T


def _classified(dataset: "Dataset", cells: Any) -> Targets:
    classes = _grid(dataset, CLASSES)[cells]
    if (np.isfinite(classes) & (classes >= 0) & ~np.isin(classes, range(11))).mean() > MAX_UNKNOWN_SHARE:
        raise BadInput(f"its {CLASSES!r} has values that are not Cloudnet's classes, which are 0 to 10")
    return Targets(*(np.isin(classes, each) for each in ((9, 10), (0, 8), (2, 3), (1, 3, 5, 7), (4, 5, 6, 7))))


def _categorized(dataset: "Dataset", cells: Any, echoes: Floats | None) -> Targets:
    """Sort the cells as a classification does. Ground clutter is missing data, and so is an echo without a category."""
    stored = _grid(dataset, BITS)[cells]
    is_known = stored >= 0
    if "quality_bits" in dataset.variables:
        is_known &= np.nan_to_num(_grid(dataset, "quality_bits")[cells]).astype(int) & CLUTTER_BIT == 0
    bits = np.where(stored >= 0, stored, 0).astype(int)
    liquid, falling, cold, melting, insects = (
        bits & bit > 0 for bit in (DROPLET_BIT, FALLING_BIT, COLD_BIT, MELTING_BIT, INSECT_BIT)
    )
    clear, ice = is_known & ~(liquid | falling | melting | insects), (falling & cold | melting) & ~insects
    has_echo = np.zeros_like(clear) if echoes is None else np.isfinite(echoes)
    if (clear & has_echo).sum() > max(has_echo.sum() / 2, MAX_UNKNOWN_SHARE * clear.size):
        raise BadInput(f"most echoes in its 'Z' have no category in {BITS!r}")
    return Targets(is_known & insects, clear & ~has_echo, falling & ~ice & ~insects, liquid & ~insects, ice)


def _reflectivity(dataset: "Dataset", cells: Any) -> Floats | None:
    """Read a categorize file's reflectivity in mm⁶ m⁻³, with NaN where there is no echo."""
    if not {BITS, "Z"} <= dataset.variables.keys():
        return None
    if (unit := attribute(dataset["Z"], "units") or "dBZ").lower() != "dbz":
        raise BadInput(f"its 'Z' is in {unit[:40]!r}, not in dBZ")
    dbz = _grid(dataset, "Z")[cells]
    return 10 ** (np.where((dbz > DBZ_LIMITS[0]) & (dbz < DBZ_LIMITS[1]), dbz, np.nan) / 10)


def _near_cloud(targets: Targets, times: Floats, heights_m: Floats) -> Cells:
    """Return the cells beside liquid cloud or under ice, where an insect cannot be told from cloud."""
    near = np.zeros(targets.clear.shape, bool)
    for cloud, below_m, above_m in ((targets.liquid, LIQUID_REACH_M, LIQUID_REACH_M), (targets.ice, 0, ICE_REACH_M)):
        in_scan = count_within(cloud.T, heights_m, below_m, above_m).T > 0
        near |= count_within(in_scan, times, CLOUD_REACH_S, CLOUD_REACH_S) >= MIN_CLOUD_SCANS
    return near


def _is_rain(drizzle: Cells, heights_m: Floats) -> Cells:
    parts = (drizzle[:, :LOWEST_GATES], drizzle[:, : max(np.searchsorted(heights_m, RAIN_COLUMN_M), 1)])
    return np.any([part.mean(axis=1) >= RAIN_SHARE for part in parts], axis=0)
