"""One input's density and mask on common axes, written as CF netCDF and as a quick-look."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from echowatch.atomic import atomic_write
from echowatch.detectors.plot import Plot, round_values, time_ticks
from echowatch.detectors.pmse import scene as scenes
from echowatch.detectors.pmse.masks import Mask, decode_mask
from echowatch.ingest.eiscat.profiles import HIGHEST_KM, LOWEST_KM, Floats
from echowatch.records import Findings, Window
from echowatch.times import iso

WIDTH, HEIGHT = 1100, 420
COLOUR_RANGE = (8.0, 13.0)
NO_DATA, OUTLINE = (225, 225, 225), (255, 40, 40)


class Curtain(NamedTuple):
    """Arrays with two axes are record by altitude."""

    start: Floats
    end: Floats
    altitude_km: Floats
    log_density: Floats
    mask: Mask
    judged: Mask


def write_output_files(judged: Sequence[tuple[Window, Findings]], stem: Path) -> None:
    curtain, site = assemble(judged), judged[0][0].site
    reason = None if curtain.judged.any() else judged[0][1].coverage[0].reason
    _write_netcdf(curtain, site, stem.with_name(f"{stem.name}.nc"))
    _draw(curtain, site, f"Not judged: {reason}" if reason else "PMSE is outlined in red").save(stem)


def assemble(judged: Sequence[tuple[Window, Findings]]) -> Curtain:
    in_reach = (scenes.window_records(window) for window, _ in judged)
    records = np.concatenate([records[scenes.is_in_window(column)] for records, column in in_reach])
    was_judged = np.zeros(len(records), bool)
    for look in (look for _, findings in judged for look in findings.coverage if look.usable):
        was_judged |= (records["start"] >= look.start) & (records["end"] <= look.end)
    altitude_km = scenes.usual_altitudes(records[was_judged] if was_judged.any() else records)
    if len(altitude_km) < 2:
        altitude_km = np.linspace(75, 95, 21)
    mask = np.zeros((len(records), len(altitude_km)), bool)
    for stored in (decode_mask(found.mask) for _, findings in judged for found in findings.detections if found.mask):
        own_altitudes = np.broadcast_to(stored.altitude_km, stored.mask.shape)
        mask[np.searchsorted(records["start"], stored.start)] = (
            scenes.regrid(own_altitudes, stored.mask, altitude_km) == 1
        )
    log_density = scenes.regrid(records["altitude_km"], records["log_density"], altitude_km)
    return Curtain(records["start"], records["end"], altitude_km, log_density, mask, was_judged)


def _write_netcdf(curtain: Curtain, site: str, path: Path) -> None:
    from scipy.io import netcdf_file  # slow to import

    flags = {"flag_values": np.array([0, 1], np.int8)}
    variables: dict[str, tuple[tuple[str, ...], np.ndarray, dict[str, object]]] = {
        "time": (
            ("time",),
            (curtain.start + curtain.end) / 2,
            {"standard_name": "time", "units": "seconds since 1970-01-01 00:00:00", "bounds": "time_bounds"},
        ),
        "time_bounds": (("time", "edge"), np.stack([curtain.start, curtain.end], axis=1), {}),
        "altitude": (
            ("altitude",),
            np.round(1000 * curtain.altitude_km.astype(float), 1),
            {"standard_name": "altitude", "units": "m", "positive": "up"},
        ),
        "mask": (
            ("time", "altitude"),
            curtain.mask.astype(np.int8),
            {"long_name": "PMSE mask", "flag_meanings": "no_pmse pmse", **flags},
        ),
        "judged": (
            ("time",),
            curtain.judged.astype(np.int8),
            {"long_name": "whether the record could show PMSE", "flag_meanings": "not_judged judged", **flags},
        ),
        "density": (
            ("time", "altitude"),
            (10**curtain.log_density).astype(np.float32),
            {"long_name": "equivalent electron density", "units": "m-3", "_FillValue": np.float32("nan")},
        ),
    }
    # SciPy closes the file that it is given, so it gets a second handle.
    with (
        atomic_write(path) as file,
        netcdf_file(os.fdopen(file.fileno(), "wb", closefd=False), "w", version=2) as dataset,
    ):
        dataset.Conventions, dataset.title, dataset.source = "CF-1.8", f"PMSE at {site}", "echowatch"
        for name, size in zip(("time", "altitude", "edge"), (*curtain.mask.shape, 2), strict=True):
            dataset.createDimension(name, size)
        for name, (dimensions, values, attributes) in variables.items():
            variable = dataset.createVariable(name, values.dtype, dimensions)
            variable[:] = values
            for key, value in attributes.items():
                setattr(variable, key, value)


def _draw(curtain: Curtain, site: str, subtitle: str) -> Plot:
    first, last = curtain.start[0], max(curtain.end.max(), curtain.start[0] + 1)
    times = first + (np.arange(WIDTH) + 0.5) / WIDTH * (last - first)
    record = np.searchsorted(curtain.start, times, "right") - 1
    heights = np.linspace(LOWEST_KM, HIGHEST_KM, HEIGHT)
    gate = np.nan_to_num(
        scenes.regrid(curtain.altitude_km[None], np.arange(len(curtain.altitude_km))[None], heights)[0], nan=-1
    ).astype(int)
    shown = (gate >= 0)[:, None] & (times <= curtain.end[record] + 1)
    density = np.where(shown, curtain.log_density[record][:, gate].T, np.nan)
    rgb = _colours(np.nan_to_num(density))
    rgb[np.isnan(density)] = NO_DATA
    inside = np.ascontiguousarray(curtain.mask[record][:, gate].T & shown).view(np.uint8)
    cv2.drawContours(rgb, cv2.findContours(inside, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0], -1, OUTLINE, 1)
    plot = Plot(rgb, f"{site}  {iso(first)} to {iso(last)}", subtitle, right=100)
    plot.x_axis("Time (UTC)", time_ticks(first, last))
    plot.y_axis(
        "Altitude (km)", [((km - LOWEST_KM) / (HIGHEST_KM - LOWEST_KM), f"{km:g}") for km in round_values(75, 95, 5)]
    )
    ticks = [(np.interp(value, COLOUR_RANGE, (0, 1)), f"{value:g}") for value in round_values(*COLOUR_RANGE, 5)]
    plot.colour_bar(
        _colours(np.linspace(*COLOUR_RANGE, HEIGHT)[:, None]), "log10 equivalent density (per cubic metre)", ticks
    )
    return plot


def _colours(log_density: Floats) -> np.ndarray:
    levels = np.interp(log_density, COLOUR_RANGE, (0, 255)).astype(np.uint8)
    return cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS), cv2.COLOR_BGR2RGB)
