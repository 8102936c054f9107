"""Raw ionograms in binary files: Digisonde RSF and SBF, and VIPIR NGI.

A Digisonde file has 4096-byte blocks, each a header and several frequency groups. An NGI file is netCDF.
"""

from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from echowatch.errors import BadInput
from echowatch.ingest.ionograms.sounding import Echoes, SoundingHeader
from echowatch.ingest.ionograms.sweep import above_noise, sweep_echoes, with_modes_checked
from echowatch.ingest.netcdf import CLASSIC_SIGNATURES, HDF5_SIGNATURE, open_bytes, physical_values, stored_values, text
from echowatch.ingest.reading import plausible_position
from echowatch.ingest.timestamps import WrittenTime

BLOCK_BYTES = 4096
HEADER_BYTES = 60
PRELUDE_BYTES = 6
END_MARKER = 0xEE
DB_PER_STEP = 3
X_GROUP = 2
RSF, SBF = 7, 3
# Bins stored per group, by the number of heights that the header announces.
BINS = {RSF: {128: 128, 256: 249, 512: 501}, SBF: {128: 128, 256: 256, 512: 498}}
BYTES_PER_BIN = {RSF: 2, SBF: 1}
# A whole file may lack both its end marker and the last frequency or two of its sweep.
MAX_SHORTFALL_MHZ, MAX_SHORTFALL_STEPS = 0.4, 3

Bytes = NDArray[np.uint8]

TIME_FIELDS = ("year", "month", "day", "hour", "minute", "second")
OPTIONAL_FIELDS = ("URSI", "latitude", "longitude")


def is_digisonde(data: bytes) -> bool:
    """Return whether the data starts like an RSF or SBF file."""
    return len(data) > 2 and data[0] in BINS and data[1] == HEADER_BYTES and data[2] >= 0xFD


def read_digisonde(data: bytes) -> tuple[SoundingHeader, Echoes]:
    """Read an RSF or SBF file. Its header gives the time, but only its name gives the station."""
    if len(data) % BLOCK_BYTES:
        raise BadInput(f"the Digisonde file is cut short: {len(data)} bytes is not a whole number of blocks")
    groups = _frequency_groups(data)
    amplitudes = groups[:, PRELUDE_BYTES :: BYTES_PER_BIN[data[0]]] >> 3
    noise = _bcd(groups[:, 5])
    is_garbled = groups[:, 5] & 0x0F > 9
    noise[is_garbled] = np.median(amplitudes[is_garbled], axis=1)
    snr_db = DB_PER_STEP * (amplitudes.astype(np.float32) - noise[:, None])
    frequencies, column = np.unique(_group_frequencies_mhz(groups), return_inverse=True)
    strongest = np.zeros((2, frequencies.size, snr_db.shape[1]), np.float32)
    for mode, index, group in zip((groups[:, 0] >> 4 == X_GROUP).astype(int), column, snr_db, strict=True):
        np.maximum(strongest[mode, index], group, out=strongest[mode, index])
    step = _number(data[37:38])
    heights = _number(data[35:37]) + np.arange(snr_db.shape[1]) * (2.5 if step == 2 else float(step))
    echoes = sweep_echoes(strongest.transpose(0, 2, 1), heights, frequencies)
    return SoundingHeader(time=WrittenTime(_start_time(data), "UTC")), echoes


def _frequency_groups(data: bytes) -> Bytes:
    height_count = _number(data[38:40])
    if height_count not in BINS[data[0]]:
        raise BadInput(f"the Digisonde header announces {height_count} heights, not 128, 256 or 512")
    group_bytes = PRELUDE_BYTES + BINS[data[0]][height_count] * BYTES_PER_BIN[data[0]]
    used = (BLOCK_BYTES - HEADER_BYTES) // group_bytes * group_bytes
    blocks = np.frombuffer(data, np.uint8).reshape(-1, BLOCK_BYTES)
    groups = blocks[:, HEADER_BYTES : HEADER_BYTES + used].reshape(-1, group_bytes)
    # A group without a frequency ends only its block: some sounders start a new block at every frequency.
    is_filled = groups[:, 1:3].any(axis=1) | (groups[:, 0] == END_MARKER)
    is_used = np.logical_and.accumulate(is_filled.reshape(len(blocks), -1), axis=1)
    groups = groups[is_used.ravel()]
    if (ends := np.flatnonzero(groups[:, 0] == END_MARKER)).size:
        return groups[: ends[0]]
    if not len(groups):
        raise BadInput("the Digisonde file has a header but no frequencies")
    swept, stop_mhz = np.unique(_group_frequencies_mhz(groups)), _number(data[24:27]) / 10_000
    last_mhz, step_mhz = swept[-1], np.diff(swept[-4:]).max(initial=0)
    if last_mhz < stop_mhz - min(MAX_SHORTFALL_MHZ, MAX_SHORTFALL_STEPS * step_mhz):
        raise BadInput(f"the Digisonde file is cut short: it ends at {last_mhz:g} of {stop_mhz:g} MHz")
    return groups


def _group_frequencies_mhz(groups: Bytes) -> NDArray[np.floating]:
    return _bcd(groups[:, 1]) + _bcd(groups[:, 2]) / 100


def _start_time(header: bytes) -> float:
    year, month, day, hour, minute, second = (_number(header[i : i + 1]) for i in (3, 6, 7, 8, 9, 10))
    year += 1900 if year >= 80 else 2000
    try:
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    except ValueError as error:
        raise BadInput(f"the Digisonde header has an impossible time: {error}") from error


def _number(packed: bytes) -> int:
    if not packed.hex().isdigit():
        raise BadInput("the Digisonde header is damaged: a field is not packed decimal")
    return int(packed.hex())


def _bcd(packed: Bytes) -> NDArray[np.float64]:
    return (packed >> 4) * 10.0 + (packed & 0x0F)


def is_vipir(data: bytes) -> bool:
    """Return whether the data is netCDF, as NGI files are."""
    return data.startswith((*CLASSIC_SIGNATURES, HDF5_SIGNATURE))


def read_vipir(data: bytes) -> tuple[SoundingHeader, Echoes]:
    """Read an NGI file of received power by frequency and range."""
    with open_bytes(data) as dataset:
        present = dataset.variables
        powers: list[str] = [name for name in ("O-mode_power", "X-mode_power") if name in present] or ["total_power"]
        needed = ("Frequency", "Range", *powers, *TIME_FIELDS)
        if missing := [name for name in needed if name not in present]:
            raise BadInput(f"the netCDF file is not a VIPIR ionogram: it has no {missing[0]}")
        variables = {name: stored_values(present[name]) for name in (*needed, *OPTIONAL_FIELDS) if name in present}
        variables |= {name: physical_values(present[name]) for name in powers if _is_encoded(present[name])}
    heights, frequencies = variables["Range"], variables["Frequency"] / 1000
    if any(variables[name].shape != frequencies.shape + heights.shape for name in powers):
        raise BadInput("the VIPIR file's power is not frequency by range")
    snr_db = np.stack([above_noise(variables[name].T.astype(np.float32)) for name in powers])
    return _vipir_header(variables), with_modes_checked(sweep_echoes(snr_db, heights, frequencies, one_pulse=True))


def _is_encoded(variable: Any) -> bool:
    return not {"scale_factor", "_FillValue", "missing_value"}.isdisjoint(variable.ncattrs())


def _vipir_header(variables: dict[str, Any]) -> SoundingHeader:
    year, month, day, hour, minute, second = (int(variables[name]) for name in TIME_FIELDS)
    try:
        time = datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    except ValueError as error:
        raise BadInput(f"the VIPIR file has an impossible time: {error}") from error
    code = "".join(map(text, np.ravel(variables.get("URSI", ())))) or None
    latitude, longitude = (next(iter(np.ravel(variables.get(name, ()))), None) for name in ("latitude", "longitude"))
    return SoundingHeader(code, WrittenTime(time, "UTC"), plausible_position(latitude, longitude))
