"""Cloudnet's products: where a cloud radar saw insects."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from echowatch.errors import BadInput
from echowatch.ingest.insects.matrix import scan_lengths
from echowatch.ingest.insects.scans import Instrument, Scans, usable_rows, whole_scans
from echowatch.ingest.netcdf import physical_values, read_metres, read_times, site_altitude_m
from echowatch.ingest.reading import Site
from echowatch.ingest.timestamps import usable_times

if TYPE_CHECKING:
    from netCDF4 import Dataset

CLASSES = "target_classification"
INSECT_CLASSES, CLEAR_CLASSES, RAIN_CLASSES = (9, 10), (0, 8), (2, 3)
CLOUDNET_SCAN_S = 30.0
# Rain reaches the lowest gates or fills the column. Other "drizzle" is mostly insects, and counts only as missing.
LOWEST_GATES, RAIN_COLUMN_M, RAIN_SHARE = 5, 1500, 0.6


def is_cloudnet(dataset: "Dataset") -> bool:
    """Return whether a netCDF file is a Cloudnet product."""
    return CLASSES in dataset.variables


def read_cloudnet(dataset: "Dataset", site: Site) -> Scans:
    """Read a Cloudnet classification."""
    if (ground_m := site_altitude_m(dataset)) is None:
        raise BadInput("the Cloudnet file does not give the site's altitude")
    heights_m = read_metres(dataset["height"]) - ground_m
    times, note = usable_times(read_times(dataset, dataset["time"]))
    middle, rows = times[np.isfinite(times)].round(), usable_rows(heights_m)
    classes = physical_values(dataset[CLASSES])[:, rows][np.isfinite(times)]
    is_insect, is_wet = np.isin(classes, INSECT_CLASSES), np.isin(classes, RAIN_CLASSES)
    instrument = Instrument(tuple(heights_m[rows].round(2).tolist()), True, None, site.latitude, site.longitude)
    duration = scan_lengths(middle, CLOUDNET_SCAN_S)
    scans = whole_scans(
        instrument,
        middle - duration / 2,
        duration,
        np.where(is_insect | np.isin(classes, CLEAR_CLASSES), is_insect, np.nan),
    )
    parts = (is_wet[:, :LOWEST_GATES], is_wet[:, : max(np.searchsorted(instrument.heights, RAIN_COLUMN_M), 1)])
    scans.records["rain"] = np.any([part.mean(axis=1) >= RAIN_SHARE for part in parts], axis=0)
    return replace(scans, note=note or None)
