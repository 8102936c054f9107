"""Exporting a heatmap and its events, for `detect` and from the catalogue."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import inf
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from echowatch.core.atomic import atomic_write
from echowatch.core.records import Coverage, Findings, Window
from echowatch.core.times import iso
from echowatch.detectors import netcdf
from echowatch.detectors.insects.heatmap import Heatmap, concatenated, window_heatmaps
from echowatch.detectors.insects.instances import KINDS
from echowatch.detectors.insects.quicklook import Outline, draw_heatmap
from echowatch.detectors.insects.tracker import InstanceTracker
from echowatch.detectors.masks import Mask, regrid_masks
from echowatch.detectors.netcdf import Variable
from echowatch.detectors.plot import save_quicklook
from echowatch.detectors.stretches import records_between, usable_records
from echowatch.detectors.viewer import StoredSpan
from echowatch.detectors.windows import all_findings
from echowatch.ingest.insects.reader import VPTS_SUFFIX
from echowatch.ingest.insects.scans import Instrument, decibels

VPTS_COLUMNS = (
    "radar,datetime,height,u,v,w,ff,dd,sd_vvp,gap,eta,dens,dbz,dbz_all,n,n_dbz,n_all,n_dbz_all,rcs,sd_vvp_threshold,"
    "vcp,radar_latitude,radar_longitude,radar_height,radar_wavelength,source_file"
)


def write_output_files(results: Sequence[tuple[Window, Findings]], stem: Path) -> None:
    """Write one input's netCDF file, VPTS file and quick-look."""
    heatmap, outlines = assemble(results)
    site, coverage = results[0][0].site, all_findings(results).coverage
    netcdf.write_netcdf(stem, f"Insects at {site}", netcdf_variables(heatmap, outlines, coverage))
    write_vpts(heatmap, usable_records(heatmap.start, heatmap.end, coverage), site, stem)
    save_quicklook(draw_heatmap(heatmap, outlines, site, coverage, with_enhanced=True), stem)


def netcdf_variables(
    heatmap: Heatmap, outlines: Sequence[Outline], coverage: Sequence[Coverage]
) -> dict[str, netcdf.Variable]:
    """Return the heatmap and the events' masks as netCDF variables."""
    usable = usable_records(heatmap.start, heatmap.end, coverage)
    kind, instance = np.zeros((2, *heatmap.values.shape), np.int32)
    # Layers go on top, where they overlap a take-off or a landing.
    for number, outline in sorted(enumerate(outlines, 1), key=lambda pair: -KINDS.index(pair[1].kind)):
        cells = outline.scans[:, None], np.arange(len(heatmap.instrument.heights))
        kind[cells] = np.where(outline.mask, KINDS.index(outline.kind) + 1, kind[cells])
        instance[cells] = np.where(outline.mask, number, instance[cells])
    return {
        **netcdf.axes(heatmap.start, heatmap.end, usable, heatmap.instrument.heights, "height"),
        "mask": netcdf.flags(netcdf.HEIGHT_GRID, kind, "kind of insect event", "none layer take_off landing"),
        "instance": netcdf.Variable(
            netcdf.HEIGHT_GRID, instance, {"long_name": "position of the event in the report, from 1"}
        ),
        **_measured_variables(heatmap),
    }


def _measured_variables(heatmap: Heatmap) -> dict[str, netcdf.Variable]:
    """Return what the radar measured, and the weather if the file gave it."""
    cells = {"presence" if heatmap.instrument.presence else "count": (heatmap.values, "insects in the cell", "1")}
    if heatmap.weather is not None:
        temperature, east, north = heatmap.weather.transpose(1, 0, 2)
        cells = {
            "presence": (np.sign(heatmap.values), "insects in the cell", "1"),
            "reflectivity": (decibels(heatmap.values), "radar reflectivity factor of insects", "dBZ"),
            "temperature": (temperature + 273.15, "air temperature from a weather model", "K"),
            "eastward_wind": (east, "eastward wind from a weather model", "m s-1"),
            "northward_wind": (north, "northward wind from a weather model", "m s-1"),
        }
    return {name: netcdf.quantity(*each, netcdf.HEIGHT_GRID) for name, each in cells.items()}


def joined_heatmap(windows: Sequence[Window], first: float = -inf, last: float = inf) -> Heatmap:
    """Join the windows' scans between two times, on the commonest instrument's rows and of its kind of measurement."""
    own = [whole.between(window.start, window.end) for window in windows for whole in window_heatmaps(window)]
    scans: Counter[Instrument] = Counter()
    for part in own:
        scans[part.instrument] += len(part.between(first, last).start)
    ((main, _),) = scans.most_common(1)
    kind = attrgetter("presence", "reflectivity")
    joined = concatenated(main, (part for part in own if kind(part.instrument) == kind(main)))
    joined = joined[np.argsort(joined.start, kind="stable")]
    return joined[records_between(joined.start, joined.end, first, last)]


def assemble(results: Sequence[tuple[Window, Findings]]) -> tuple[Heatmap, list[Outline]]:
    """Return one input's heatmap, and its events in the order of its report."""
    heatmap = joined_heatmap([window for window, _ in results])
    parts, outlines = all_findings(results).detections, []
    for event in InstanceTracker().join(parts, [], inf):
        members = [parts[index] for index in event.members]
        mask = regrid_masks(members, heatmap.start, heatmap.end, heatmap.instrument.heights)
        scans = np.flatnonzero(mask.any(axis=1))
        outlines.append(Outline(event.summary.kind, event.summary.score, scans, mask[scans]))
    return heatmap, outlines


def write_vpts(heatmap: Heatmap, usable: Mask, site: str, stem: Path) -> None:
    """Write densities as VPTS CSV, the aeroecologists' exchange format (aloftdata.eu/vpts-csv).

    Nothing is written unless the site's settings give all that the format requires.
    """
    instrument = heatmap.instrument
    radar = (instrument.latitude, instrument.longitude, instrument.altitude_m, instrument.wavelength_cm)
    if instrument.volumes_km3 is None or instrument.altitude_m is None or None in radar:
        return
    fixed = {"radar": site} | dict(zip(VPTS_COLUMNS.split(",")[-5:-1], map("{:g}".format, radar), strict=True))
    fixed |= {"radar_height": f"{instrument.altitude_m:.0f}", "datetime": "{}", "height": "{:.0f}", "dens": "{}"}
    row = ",".join(fixed.get(name, "") for name in VPTS_COLUMNS.split(",")) + "\r\n"
    bottoms = (instrument.edges[:-1] + instrument.altitude_m).tolist()
    densities = np.where(usable[:, None], heatmap.values, np.nan) / instrument.volumes_km3
    with atomic_write(stem.with_name(stem.name + VPTS_SUFFIX)) as file:
        file.write(f"{VPTS_COLUMNS}\r\n".encode())
        for time, profile in zip(map(iso, heatmap.start), densities, strict=True):
            texts = ("" if np.isnan(density) else f"{density:.1f}" for density in profile)
            file.write("".join(row.format(time, *cell) for cell in zip(bottoms, texts, strict=True)).encode())


if TYPE_CHECKING:
    from matplotlib.figure import Figure


class InsectViewer:
    """Draws and exports stored insect results."""

    margin_s = 3600.0
    has_masks = True
    labels: ClassVar[Mapping[str, Sequence[str]]] = {}

    def draw(self, span: StoredSpan) -> "Figure":
        return draw_heatmap(*_outlined(span), span.site, span.coverage)

    def variables(self, span: StoredSpan) -> dict[str, Variable]:
        heatmap, outlines = _outlined(span)
        return netcdf_variables(heatmap, [each for each in outlines if not each.is_neighbour], span.coverage)


def _outlined(span: StoredSpan) -> tuple[Heatmap, list[Outline]]:
    heatmap = joined_heatmap(span.windows, span.start, span.end)
    grid, scans = (heatmap.start, heatmap.end, heatmap.instrument.heights), np.arange(len(heatmap.start))
    return heatmap, [
        Outline(parts[0].kind, parts[0].score, scans, regrid_masks(parts, *grid), event_id, is_neighbour)
        for event_id, parts, is_neighbour in span.outlined()
    ]
