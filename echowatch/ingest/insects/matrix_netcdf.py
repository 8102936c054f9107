"""Count matrices in netCDF."""

from typing import TYPE_CHECKING, Any

import numpy as np

from echowatch.errors import BadInput
from echowatch.ingest import netcdf
from echowatch.ingest.insects.count_checks import ASK_FOR_COUNTS, is_other_quantity
from echowatch.ingest.insects.heights import HeightReference
from echowatch.ingest.insects.matrix import CountMatrix
from echowatch.ingest.insects.radars import BEAM_NAMES, RADAR_NAMES, rows_by_radar
from echowatch.ingest.insects.settings import input_of, zone_of
from echowatch.ingest.lengths import metres_per
from echowatch.ingest.reading import Floats, Site
from echowatch.ingest.timestamps import usable_times

if TYPE_CHECKING:
    from netCDF4 import Dataset, Variable

COUNT_NAMES = ("counts", "count", "insect_counts", "insect_count", "n_targets", "targets", "n")
HEIGHT_NAMES = ("height", "height_agl", "altitude", "alt", "z", "range", "height_asl", "height_msl")
TIME_NAMES = ("time", "time_utc", "time_local", "local_time")


def read_matrices(dataset: "Dataset", site: Site) -> dict[str, CountMatrix]:
    """Read the counts of each radar or beam. These may have a dimension of their own, or a label for each scan."""
    columns, unit = input_of(site).columns, input_of(site).length_unit
    counts = _find(dataset, columns.get("count"), COUNT_NAMES, 2, 3)
    if is_other_quantity(described := f"{netcdf.attribute(counts, 'long_name')} {netcdf.attribute(counts, 'units')}"):
        raise BadInput(f"its {counts.name!r} is described as {described.strip()[:60]!r}: {ASK_FOR_COUNTS}")
    time = _find(dataset, columns.get("time"), TIME_NAMES, 1)
    height = _heights(dataset, columns.get("z"), time)
    possible, axes = _starts(dataset, time, site), _axes(counts, time, height)
    values = netcdf.physical_values(counts, np.float32).transpose(axes).reshape(-1, len(time), counts.shape[axes[-1]])
    if netcdf.is_own_export(dataset):
        values = values.round()  # it may hold means of sweeps
    heights_m = netcdf.physical_values(height) * (metres_per(unit) or 1) if unit else netcdf.read_metres(height)
    if height.ndim == 2 and height.dimensions[0] != time.dimensions[0]:
        heights_m = heights_m.T
    reference = HeightReference(height.name, netcdf.datum_of(height))

    def matrix(own: Floats, scans: np.ndarray) -> CountMatrix:
        start, note = usable_times(possible[:, scans], lambda index: f"record {scans[index] + 1}")
        return CountMatrix(start, heights_m[scans] if height.ndim == 2 else heights_m, own[scans], reference, note)

    if len(values) == 1:
        by_radar = rows_by_radar(_labels_of_scans(dataset, columns.get("radar"), time))
        return {radar: matrix(values[0], scans) for radar, scans in by_radar.items()}
    labels = _labels(dataset.variables.get(counts.dimensions[axes[0]]), len(values))
    if len(by_radar := rows_by_radar(labels)) < len(values):
        by_radar = rows_by_radar(_labels(None, len(values)))
    return {radar: matrix(values[place[0]], np.arange(len(time))) for radar, place in by_radar.items()}


def _find(dataset: "Dataset", given: str | None, usual: tuple[str, ...], *dimensions: int) -> "Variable[Any]":
    if (variable := netcdf.find_variable(dataset, [given] if given else usual, *dimensions)) is None:
        raise BadInput(f"it is neither a Cloudnet product nor a count matrix: it has no variable {given or usual[0]!r}")
    return variable


def _heights(dataset: "Dataset", given: str | None, time: "Variable[Any]") -> "Variable[Any]":
    """A variable along time alone is the site's altitude, whatever it is called."""
    found = (netcdf.find_variable(dataset, [name], 1, 2) for name in ([given] if given else HEIGHT_NAMES))
    grid = next((each for each in found if each is not None and each.dimensions != time.dimensions), None)
    return _find(dataset, given, HEIGHT_NAMES, 1, 2) if grid is None else grid


def _axes(counts: "Variable[Any]", time: "Variable[Any]", height: "Variable[Any]") -> list[int]:
    """Return the order in which the axes of the counts are any radar, time and height."""
    vertical = [axis for axis in height.get_dims() if axis.name != time.dimensions[0]]
    axes: list[int] = []
    for wanted in (*time.get_dims(), *vertical):
        # Some writers give each variable dimensions of its own.
        fitting = [index for index, size in enumerate(counts.shape) if size == len(wanted) and index not in axes]
        axes += sorted(fitting, key=lambda index: counts.dimensions[index] != wanted.name)[:1]
    if len(vertical) != 1 or len(axes) != 2:
        raise BadInput("its counts are not time by height")
    return [index for index in range(counts.ndim) if index not in axes] + axes


def _starts(dataset: "Dataset", time: "Variable[Any]", site: Site) -> Floats:
    """The times are the starts of the scans, unless the file gives their bounds."""
    bounds = dataset.variables.get(netcdf.attribute(time, "bounds"))
    starts = (
        netcdf.physical_values(bounds).min(axis=1) if bounds is not None and bounds.shape == (len(time), 2) else None
    )
    return netcdf.read_times(dataset, time, zone_of(site), starts)


def _labels_of_scans(dataset: "Dataset", given: str | None, time: "Variable[Any]") -> list[str]:
    variable = netcdf.find_variable(dataset, RADAR_NAMES + BEAM_NAMES if given is None else [given], 1, 2)
    is_along_time = variable is not None and variable.dimensions[0] == time.dimensions[0]
    return _labels(variable, len(time)) if is_along_time else [""] * len(time)


def _labels(variable: "Variable[Any] | None", count: int) -> list[str]:
    """Read names or numbers as text. Without a variable, count from 1."""
    if variable is None:
        return [str(number + 1) for number in range(count)]
    values = netcdf.stored_values(variable)
    if values.dtype.kind == "S":
        return [netcdf.text(row.tobytes()) for row in values.reshape(count, -1)]
    return [f"{value:g}" if isinstance(value, float) else str(value) for value in values.tolist()]
