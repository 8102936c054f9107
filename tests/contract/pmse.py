"""A PMSE layer, in EISCAT's formats and in another radar's netCDF."""

from dataclasses import replace
from datetime import datetime

import numpy as np

from echowatch.simulate.eiscat.files import guisdap_files, level3_file, madrigal_file
from echowatch.simulate.eiscat.mesosphere import Layer
from tests.contract.sky import Sky
from tests.pmse.runs import LATE_EVENING, run_of, sky, tar_gz
from tests.pmse.test_readers import madrigal_table, madrigal_text, table_of
from tests.support.matrices import netcdf

START = LATE_EVENING + 3 * 3600
RUN = run_of(sky([Layer(12, 36)], records=48), start=START)
DENSITY, KM, SECONDS = 10 ** RUN.log_density.T.astype(float), RUN.altitude_km.astype(float), RUN.edges[:-1] - START + 30
ROWS = table_of(madrigal_file(RUN))


class Stored(np.ndarray):
    """Densities that pass for their logarithms, so that the simulator's writers store any value as it is."""

    def __rpow__(self, _):
        return np.asarray(self)


def eiscat(write):
    return lambda density: write(replace(RUN, log_density=density.T.view(Stored)))


def grid(values=DENSITY, name="ne", units="m-3", height=("altitude", KM, "km"), time=None, transposed=False):
    time = time or (SECONDS, "seconds since 2021-07-02 02:30:00")
    axes, values = (("gate", "time"), values.T) if transposed else (("time", "gate"), values)
    variables = {
        "time": (("time",), time[0], {"units": time[1]}),
        height[0]: (("gate",), height[1], {"units": height[2]}),
    }
    return netcdf(variables | {name: (axes, values, {"units": units})}, latitude=69.3, longitude=16.0)


def madrigal(rows=ROWS, without=(), **changed):
    return madrigal_table(**{name: rows[name] for name in rows.dtype.names if name not in without} | changed)


def layer_in(report):
    """Minutes, and heights in units of 200 m."""
    found = report["detections"]
    minutes = [[datetime.fromisoformat(each[edge]).timestamp() / 60 for edge in ("start", "end")] for each in found]
    return len(found), [minutes, [[each["bottom_m"] / 200, each["top_m"] / 200] for each in found]]


PMSE = Sky(
    "pmse",
    "run",
    lambda: DENSITY,
    formats={
        "Madrigal HDF5": eiscat(madrigal_file),
        "Madrigal text": eiscat(madrigal_text),
        "level 3": eiscat(level3_file),
        "GUISDAP": eiscat(lambda run: tar_gz(guisdap_files(run))),
        "netCDF density": grid,
        "netCDF power": lambda values: grid(values, "power", "1"),
    },
    senseless={
        "one value": lambda density: np.full_like(density, 3e9),
        "logarithms": np.log10,
        "per cubic centimetre": lambda density: density / 1e6,
        "a million times more": lambda density: density * 1e6,
        "negative": np.negative,
        "one record repeated": lambda density: density[:1].repeat(len(density), axis=0),
    },
    equivalents={
        "last row first": lambda: madrigal(ROWS[::-1]),
        "by altitude": lambda: madrigal(ROWS[np.argsort(ROWS["gdalt"], kind="stable")]),
        "NEL": lambda: madrigal(without=["ne"], nel=np.log10(ROWS["ne"])),
        "range alone": lambda: madrigal(without=["gdalt"]),
        "cm-3": lambda: grid(DENSITY / 1e6, "electron_density", "cm^-3"),
        "log10": lambda: grid(np.log10(DENSITY), "Ne", "log10(m-3)"),
        "dB": lambda: grid(10 * np.log10(DENSITY) - 95, "SNR", "dB"),
        "metres from the top": lambda: grid(DENSITY[:, ::-1], height=("height", 1000 * KM[::-1], "m"), transposed=True),
        "ARM's time": lambda: grid(time=(SECONDS / 60, "min since 2021-07-02 02:30:00 0:00")),
        "last record first": lambda: grid(DENSITY[::-1], time=(START + SECONDS[::-1], "s since 1970-01-01")),
    },
    doubtful={
        "altitude in metres": (lambda: madrigal(gdalt=1000 * ROWS["gdalt"], range=1000 * ROWS["range"]), "km"),
        "time in milliseconds": (
            lambda: madrigal(ut1_unix=1e3 * ROWS["ut1_unix"], ut2_unix=1e3 * ROWS["ut2_unix"]),
            r"\bs\b|dated",
        ),
        "km called metres": (lambda: grid(height=("altitude", KM, "m")), "km"),
        "dB unsaid": (lambda: grid(10 * np.log10(DENSITY) - 95, "snr", ""), "decibels"),
        "dB called linear": (lambda: grid(10 * np.log10(DENSITY), "power", "1"), "decibels|logarithm"),
        "a temperature": (lambda: grid(DENSITY, "ne", "K"), "unit"),
    },
    answer=layer_in,
    tolerance=2,
)
