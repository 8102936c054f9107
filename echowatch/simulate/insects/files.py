"""Writing a recording as the files that the insect stream reads."""

import io
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.random import Generator

from echowatch.ingest.insects.scans import decibels
from echowatch.ingest.insects.settings import InsectInput
from echowatch.ingest.netcdf import NETCDF_LOCK
from echowatch.simulate.insects.radar import Recording

TARGET_HEADER = b"time,x,y,z\n"
GROUND_M = 100.0
GRID = ("time", "height")
UNITS = {
    "time": "hours since {:%Y-%m-%d} 00:00:00 +00:00",
    "Z": "dBZ",
    "temperature": "K",
    "uwind": "m s-1",
    "vwind": "m s-1",
}
# Cloudnet's codes for rain, for insects as a class and as a bit, and for no data.
RAIN, INSECT_CLASS, INSECT_BIT, FILL = 2, 9, 32, -2_147_483_647

Variables = dict[str, tuple[tuple[str, ...], Any]]


def target_rows(rng: Generator, recording: Recording, scans: slice = slice(None)) -> bytes:
    """Write CSV rows with one target per count, at a random place in its cell.

    Each scan also has one target outside the ring.
    """
    counts, edges = recording.values[scans], recording.instrument.edges
    extra = np.isfinite(counts).any(axis=1, keepdims=True)
    cells = np.repeat(
        np.arange(counts.size + len(counts)), np.hstack([np.nan_to_num(counts), extra]).astype(int).ravel()
    )
    scan, row = np.divmod(cells, len(edges))
    inner, outer = InsectInput().ring_m
    distance = np.where(
        row == len(edges) - 1, inner / 2, np.sqrt(rng.uniform((inner + 1) ** 2, (outer - 1) ** 2, len(cells)))
    )
    bearing = rng.uniform(0, 2 * np.pi, len(cells))
    seconds = recording.start[scans][scan] + recording.scan_s * bearing / (2 * np.pi) * 0.999
    columns = [(seconds * 1000).astype("datetime64[ms]"), distance * np.sin(bearing), distance * np.cos(bearing)]
    columns.append(edges[row] + (edges[1] - edges[0]) * rng.uniform(0.05, 0.95, len(cells)))
    order = np.argsort(seconds)
    table = pa.table([columns[0][order], *(column[order].round(1) for column in columns[1:])], names=list("txyz"))
    pyarrow.csv.write_csv(table, buffer := io.BytesIO(), pyarrow.csv.WriteOptions(include_header=False))
    return buffer.getvalue()


def netcdf_file(recording: Recording, site: str = "Simulated") -> bytes:
    """Write a recording as a count matrix, or for a cloud radar as a Cloudnet classification or categorize file."""
    import netCDF4  # slow to import, and a list of targets does not need it

    instrument, values = recording.instrument, recording.values
    day = datetime.fromtimestamp(recording.start[0], UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    variables: Variables = {
        "latitude": ((), instrument.latitude),
        "longitude": ((), instrument.longitude),
        "time": (
            ("time",),
            (recording.start + instrument.is_cloud_radar * recording.scan_s / 2 - day.timestamp()) / 3600,
        ),
        "height": (("height",), instrument.heights + instrument.is_cloud_radar * GROUND_M),
    }
    variables |= _cloudnet_variables(recording) if instrument.is_cloud_radar else {"counts": (GRID, values)}
    # Written in memory, the file would be padded to a multiple of 64 kB.
    with tempfile.TemporaryDirectory() as folder:
        with NETCDF_LOCK, netCDF4.Dataset(path := Path(folder, "recording.nc"), "w") as file:
            file.location = site
            for name in (name for name, (axes, _) in variables.items() if axes == (name,)):
                file.createDimension(name, len(variables[name][1]))
            for name, (axes, data) in variables.items():
                file.createVariable(name, np.asarray(data).dtype, axes, "zlib", complevel=1, shuffle=False)[...] = data
                if name in UNITS:
                    file[name].units = UNITS[name].format(day)
        return path.read_bytes()


def _cloudnet_variables(recording: Recording) -> Variables:
    """The weather is steady: 20 °C at the ground, 6.5 K less each km, and a south-westerly that grows."""
    values, has_reflectivity = recording.values, recording.instrument.reflectivity
    insects = (values > 0) * (INSECT_BIT if has_reflectivity else INSECT_CLASS)
    codes = np.where(recording.rain[:, None], RAIN, np.where(np.isnan(values), FILL, insects)).astype(np.int32)
    if not has_reflectivity:
        return {"altitude": ((), GROUND_M), "target_classification": (GRID, codes)}
    km, model_grid = np.tile([0.0, 4.0], (len(values), 1)), ("time", "model_height")
    return {
        "altitude": ((), GROUND_M),
        "category_bits": (GRID, codes),
        "Z": (GRID, decibels(values)),
        "model_height": (("model_height",), GROUND_M + 1000 * km[0]),
        "temperature": (model_grid, 293.15 - 6.5 * km),
        "uwind": (model_grid, 4 * km),
        "vwind": (model_grid, 3 * km),
    }
