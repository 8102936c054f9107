"""Writing densities as the files that EISCAT, Madrigal and other radars hand out."""

import io
from dataclasses import dataclass
from datetime import UTC, datetime

import h5py
import numpy as np
from scipy.io import savemat

from echowatch.ingest.eiscat.profiles import INSTRUMENT_CODES
from echowatch.ingest.netcdf import NETCDF_LOCK
from echowatch.ingest.reading import Floats

# GUISDAP's antenna name and site letter.
_ANTENNAS = {
    **{"TRO-VHF": ("vhf", "V"), "TRO-UHF": ("uhf", "T"), "ESR-32M": ("32m", "L"), "ESR-42M": ("42m", "L")},
    **{"ESR": ("42m", "L"), "KIR-UHF": ("kir", "K"), "KIR-VHF": ("kir", "K")},
    **{"SOD-UHF": ("sod", "S"), "SOD-VHF": ("sod", "S")},
}


@dataclass(frozen=True)
class Run:
    """A radar run with a vertical beam, whose records follow one another from `start`."""

    altitude_km: Floats
    log_density: Floats
    """Altitude by record."""
    start: float
    record_s: float = 60
    site: str = "TRO-VHF"
    analysed: datetime = datetime(2020, 1, 1, tzinfo=UTC)

    @property
    def edges(self) -> Floats:
        """Return the times at which the records start, and the end of the last."""
        return self.start + self.record_s * np.arange(self.log_density.shape[1] + 1)

    @property
    def signature(self) -> str:
        """Return the text in which GUISDAP gives the time of analysis."""
        return f"simulated {self.analysed:%d-%b-%Y %H:%M:%S}"


def madrigal_file(run: Run) -> bytes:
    """Write a run as Madrigal HDF5."""
    gates, records = run.log_density.shape
    columns = {
        "recno": np.arange(records).repeat(gates),
        "kindat": np.full(gates * records, 6400),
        "kinst": np.full(gates * records, INSTRUMENT_CODES[run.site]),
        "ut1_unix": run.edges[:-1].repeat(gates),
        "ut2_unix": run.edges[1:].repeat(gates),
        "elm": np.full(gates * records, 90.0),
        "range": np.tile(run.altitude_km, records),
        "gdalt": np.tile(run.altitude_km, records),
        "ne": 10.0 ** run.log_density.T.ravel().astype(float),
    }
    notes = [(f"CMODEXP  EISCAT {_ANTENNAS[run.site][0]}",), (f"CANDATE  {run.analysed:%a %b %d %H:%M:%S %Y} UT",)]
    table = np.rec.fromarrays(list(columns.values()), dtype=[(name, array.dtype) for name, array in columns.items()])
    return _hdf5({"Data/Table Layout": table, "Metadata/Experiment Notes": np.array(notes, [("File Notes", "S80")])})


def level3_file(run: Run) -> bytes:
    """Write a run as EISCAT level-3 HDF5."""
    gates, records = run.log_density.shape
    antenna, letter = _ANTENNAS[run.site]
    altitude_m = np.tile(1000 * run.altitude_km, records)
    return _hdf5(
        {
            "data/utime": np.stack([run.edges[:-1], run.edges[1:]]),
            "data/par0d": np.array([[90], [gates]], np.float32),
            "data/par2d": np.array(
                [altitude_m, altitude_m, 10.0 ** run.log_density.T.ravel().astype(float)], np.float32
            ),
            "metadata/par0d": np.array([["el  "], ["nrec"]], "S"),
            "metadata/par2d": np.array([["h    "], ["range"], ["Ne   "]], "S"),
            "metadata/names": np.array(
                [["name_site", letter], ["name_ant", antenna], ["name_sig", run.signature]], "S"
            ),
        }
    )


def guisdap_files(run: Run) -> dict[str, bytes]:
    """Write a run as GUISDAP results, one per record. Each is named for the second of the year when it ends."""
    antenna, letter = _ANTENNAS[run.site]
    files = {}
    for index, profile in enumerate(run.log_density.T):
        start, end = (datetime.fromtimestamp(edge, UTC) for edge in run.edges[index : index + 2])
        variables = {
            "name_ant": antenna,
            "name_site": letter,
            "name_sig": run.signature,
            "r_time": [[*time.timetuple()[:5], time.second + time.microsecond / 1e6] for time in (start, end)],
            "r_el": 90.0,
            "r_h": run.altitude_km[:, None],
            "r_param": np.pad(10.0 ** profile[:, None].astype(float), ((0, 0), (0, 4))),
        }
        savemat(buffer := io.BytesIO(), variables)
        files[f"{int((end - datetime(end.year, 1, 1, tzinfo=UTC)).total_seconds()):08}.mat"] = buffer.getvalue()
    return files


def netcdf_file(run: Run, name: str = "ne", units: str = "m-3", **attributes: object) -> bytes:
    """Write a run as plain netCDF with these global attributes. With the units "dB", its values are in decibels."""
    from netCDF4 import Dataset  # the demo has no use for it

    logs = run.log_density.T.astype(float)
    with NETCDF_LOCK:
        dataset = Dataset("in memory", "w", format="NETCDF3_64BIT_OFFSET", memory=1)
        dataset.setncatts(attributes)
        for axis, values, unit in (
            ("time", run.edges[1:] - run.record_s / 2, "seconds since 1970-01-01"),
            ("altitude", run.altitude_km, "km"),
        ):
            dataset.createDimension(axis, len(values))
            dataset.createVariable(axis, "f8", (axis,))[:] = values
            dataset[axis].units = unit
        dataset.createVariable(name, "f8", ("time", "altitude"))[:] = 10 * logs if units == "dB" else 10**logs
        dataset[name].units = units
        return bytes(dataset.close())


def _hdf5(datasets: dict[str, np.ndarray]) -> bytes:
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        for name, array in datasets.items():
            file.create_dataset(name, data=array, compression="gzip", compression_opts=1)
    return buffer.getvalue()
