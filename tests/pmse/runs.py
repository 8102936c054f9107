"""Simulated runs, and the archives that hold them."""

import io
import tarfile
from dataclasses import replace
from datetime import UTC, datetime

import h5py
import numpy as np

from echowatch.simulate.eiscat.files import Run, madrigal_file
from echowatch.simulate.eiscat.mesosphere import simulate

# Half an hour before midnight, which is also the edge of a window.
LATE_EVENING = datetime(2021, 7, 1, 23, 30, tzinfo=UTC).timestamp()


def sky(layers=(), records=120, gates=56, record_s=60, seed=1):
    return simulate(np.random.default_rng(seed), records, list(layers), False, gates, record_s)


def run_of(picture, record_s=60, **changes):
    return replace(Run(picture.altitude_km, picture.log_density, LATE_EVENING, record_s), **changes)


def part_of(run, first, last):
    return replace(run, log_density=run.log_density[:, first:last], start=run.start + first * run.record_s)


def tar_gz(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in {"notes.txt": b"notes", **dict(reversed(files.items()))}.items():
            member = tarfile.TarInfo(f"2021-07-01_manda_60@vhf/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def table_of(content):
    with h5py.File(io.BytesIO(content)) as file:
        return file["Data/Table Layout"][()]


def madrigal_table(latitude=None, **columns):
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        file["Data/Table Layout"] = np.rec.fromarrays(np.broadcast_arrays(*columns.values()), names=list(columns))
        if latitude:
            file["Metadata/Experiment Parameters"] = np.array([("instrument latitude", latitude)], "S20,S20")
    return buffer.getvalue()


def columns_of(run, **changes):
    """A run's Madrigal columns. A change to None leaves the column out."""
    table = table_of(madrigal_file(run))
    columns = {name: table[name] for name in table.dtype.names} | changes
    return {name: np.broadcast_to(values, len(table)) for name, values in columns.items() if values is not None}


def rows(columns, chosen):
    return {name: values[chosen] for name, values in columns.items()}


def as_text(columns):
    lines = (" ".join(map(str, row)) for row in zip(*(each.tolist() for each in columns.values()), strict=True))
    return "\n".join((" ".join(columns).upper(), *lines, "")).encode()
