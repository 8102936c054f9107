"""One input's density and mask on common axes, written as CF netCDF and as a quick-look."""

from collections.abc import Sequence
from math import inf
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from echowatch.core.records import Coverage, Detection, Findings, Window
from echowatch.detectors import netcdf
from echowatch.detectors.masks import Mask, laid_on
from echowatch.detectors.plot import Plot, record_at_each_pixel, round_values
from echowatch.detectors.pmse import scene as scenes
from echowatch.detectors.stretches import records_between, was_judged
from echowatch.detectors.windows import all_findings
from echowatch.ingest.eiscat.profiles import HIGHEST_KM, LOWEST_KM, Floats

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
    netcdf.write_netcdf(stem, f"PMSE at {site}", variables_of(curtain))
    draw_curtain(curtain, site, judged[0][1].coverage).save(stem)


def assemble(judged: Sequence[tuple[Window, Findings]]) -> Curtain:
    return curtain_of([window for window, _ in judged], *all_findings(judged), -inf, inf)


def curtain_of(
    windows: Sequence[Window], coverage: Sequence[Coverage], parts: Sequence[Detection], first: float, last: float
) -> Curtain:
    records = np.concatenate([own[scenes.is_in_window(column)] for own, column in map(scenes.window_records, windows)])
    records = records[records_between(records["start"], records["end"], first, last)]
    start, end = records["start"], records["end"]
    usable = was_judged(start, end, coverage)
    altitude_km = scenes.usual_altitudes(records[usable] if usable.any() else records)
    if len(altitude_km) < 2:
        altitude_km = np.linspace(75, 95, 21)
    log_density = scenes.regrid(records["altitude_km"], records["log_density"], altitude_km)
    return Curtain(start, end, altitude_km, log_density, laid_on(parts, start, end, 1000.0 * altitude_km), usable)


def variables_of(curtain: Curtain) -> dict[str, netcdf.Variable]:
    return {
        **netcdf.axes(curtain.start, curtain.end, curtain.judged, 1000 * curtain.altitude_km.astype(float), "altitude"),
        "mask": netcdf.flags(netcdf.GRID, curtain.mask, "PMSE mask", "no_pmse pmse"),
        "density": netcdf.quantity(10**curtain.log_density, "equivalent electron density", "m-3"),
    }


def draw_curtain(curtain: Curtain, site: str, coverage: Sequence[Coverage]) -> Plot:
    subtitle = "PMSE is outlined in red" if curtain.judged.any() else f"Not judged: {coverage[0].reason}"
    record, has_data = record_at_each_pixel(curtain.start, curtain.end, WIDTH)
    heights = np.linspace(LOWEST_KM, HIGHEST_KM, HEIGHT)
    gate = np.nan_to_num(
        scenes.regrid(curtain.altitude_km[None], np.arange(len(curtain.altitude_km))[None], heights)[0], nan=-1
    ).astype(int)
    shown = (gate >= 0)[:, None] & has_data
    density = np.where(shown, curtain.log_density[record][:, gate].T, np.nan)
    rgb = _colours(np.nan_to_num(density))
    rgb[np.isnan(density)] = NO_DATA
    inside = np.ascontiguousarray(curtain.mask[record][:, gate].T & shown).view(np.uint8)
    cv2.drawContours(rgb, cv2.findContours(inside, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0], -1, OUTLINE, 2)
    plot = Plot.over_time(
        rgb, site, (curtain.start[0], curtain.end.max()), (1000 * LOWEST_KM, 1000 * HIGHEST_KM), subtitle, right=100
    )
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
