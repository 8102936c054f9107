"""GUISDAP results: one MATLAB file per integration, loose or in a tar archive."""

import io
import struct
import tarfile
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import IO, Any, Self

import numpy as np

from echowatch.core.progress import advance
from echowatch.errors import BadInput
from echowatch.ingest.compression import is_compressed, plain_name, unpacked_chunks
from echowatch.ingest.eiscat.gates import Gates, altitude_from_range
from echowatch.ingest.eiscat.radars import analysis_time, site_from_names

MAX_RESULT_BYTES = 16 * 2**20
MAX_UNPACKED_BYTES = 2 * 2**30
MAX_INFLATED_BYTES = 128 * 2**20
MOST_INFLATION = 1032
MATLAB_HEADER_BYTES, MATLAB_COMPRESSED = 128, 15
TAR_NOTES = (
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.SOLARIS_XHDTYPE,
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
)
VARIABLES = ("r_time", "r_h", "r_param", "r_pp", "r_pprange", "r_ppw", "r_el", "name_ant", "name_site", "name_sig")
RECEIVER, AZIMUTH = "r_RECloc", "r_az"
RAW_DUMP_VARIABLES = {"d_parbl", "d_data", "d_raw"}
RAW_DUMP = "it is a raw correlator dump, not a result: analyse it with GUISDAP first"


def read_result(file: IO[bytes]) -> Gates:
    """Read one GUISDAP result, which may be compressed, as those in an archive are."""
    data = _read_at_most(file)
    if is_compressed(data):
        data = b"".join(unpacked_chunks(io.BytesIO(data), MAX_RESULT_BYTES))
    variables = _variables(data)
    if RAW_DUMP_VARIABLES & variables.keys():
        raise BadInput(RAW_DUMP)
    if "r_time" not in variables:
        raise BadInput("the MATLAB file is cut short, or is a velocity file or other non-result: it has no r_time")
    start, end = (np.array([_unix_time(*row)]) for row in variables["r_time"].tolist())
    antenna, letter, signature = ("".join(map(str, variables.get(name, ()))) for name in VARIABLES[-3:])
    altitude, density, width = _profile(variables)
    if altitude.shape != density.shape:
        raise BadInput("its densities and altitudes differ in number")
    counts = np.array([len(altitude)])
    place = np.ravel(variables.get(RECEIVER, ()))[:2]
    elevation, azimuth = (float(np.ravel(variables.get(name, np.nan))[0]) for name in ("r_el", AZIMUTH))
    site, analysed = site_from_names(antenna, letter, start[0]), analysis_time(signature)
    return Gates(site, start, end, counts, altitude, density, width, True, elevation, azimuth, analysed, *place)


def read_archive(path: Path) -> Iterator[Gates]:
    """Read each GUISDAP result in a tar archive, without unpacking anything to disk."""
    try:
        with tarfile.open(path, "r|*", tarinfo=_Member) as archive:
            for member in archive:
                advance()
                if member.offset_data + member.size > MAX_UNPACKED_BYTES:
                    raise BadInput(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes")
                if member.isfile() and is_result_name(name := PurePosixPath(member.name).name):
                    yield _read_member(archive, member, name)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise BadInput(f"the archive is cut short or damaged ({error})") from error


class _Member(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Self:
        """Refuse a huge extended header, which the library would read whole before it shows the member."""
        if self.type in TAR_NOTES and self.size > MAX_RESULT_BYTES:
            raise BadInput(f"it has a header over the limit of {MAX_RESULT_BYTES:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def is_result_name(name: str) -> bool:
    """Return whether the name is one that GUISDAP gives its results."""
    return name[:1].isdigit() and plain_name(name).endswith(".mat")


def _read_member(archive: tarfile.TarFile, member: tarfile.TarInfo, name: str) -> Gates:
    try:
        return read_result(archive.extractfile(member) or io.BytesIO())
    except BadInput as error:
        raise BadInput(f"its member {name}: {error}") from error


def _read_at_most(file: IO[bytes]) -> bytes:
    try:
        data = file.read(MAX_RESULT_BYTES + 1)
    except (EOFError, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise BadInput(f"the compressed file is cut short or damaged ({error})") from error
    if len(data) > MAX_RESULT_BYTES:
        raise BadInput(f"it is over {MAX_RESULT_BYTES:,} bytes, the limit for a result, so perhaps a raw dump")
    return data


def _variables(data: bytes) -> dict[str, Any]:
    from scipy.io.matlab import MatReadError, loadmat  # slow to import, and most runs never need it

    try:
        if len(data) * MOST_INFLATION > MAX_INFLATED_BYTES:
            _check_inflation(data)
        return loadmat(io.BytesIO(data), variable_names=[*VARIABLES, RECEIVER, AZIMUTH, *RAW_DUMP_VARIABLES])
    except NotImplementedError as error:
        raise BadInput("it is a MATLAB 7.3 file: have GUISDAP save with -v7, or export HDF5") from error
    except MemoryError as error:  # SciPy reserves what a variable claims before it reads any
        raise BadInput("the MATLAB file is damaged: a variable claims to be larger than the file") from error
    except (MatReadError, OSError, ValueError, TypeError, IndexError, zlib.error) as error:
        raise BadInput(f"the MATLAB file is cut short or damaged ({error})") from error


def _check_inflation(data: bytes) -> None:
    """Refuse a file that inflates past the limit. SciPy would inflate a variable of any size."""
    offset, room, tag = (
        MATLAB_HEADER_BYTES,
        MAX_INFLATED_BYTES,
        struct.Struct("<II" if data[126:128] == b"IM" else ">II"),
    )
    while offset + tag.size < len(data):
        kind, size = tag.unpack_from(data, offset)
        offset += tag.size + size
        if kind == MATLAB_COMPRESSED:
            room -= len(zlib.decompressobj().decompress(data[offset - size : offset], room))
        if not room:
            raise BadInput(f"it inflates to more than the limit of {MAX_INFLATED_BYTES:,} bytes")


def _profile(variables: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return altitude, density and gate width. Fitted density is preferred, since the model learned from it."""
    if {"r_h", "r_param"} <= variables.keys():
        return variables["r_h"].ravel().astype(float), variables["r_param"][:, 0].astype(float), None
    if {"r_pp", "r_pprange", "r_el"} <= variables.keys() and "r_h" not in variables:
        ranges = variables["r_pprange"].ravel().astype(float)
        widths = variables["r_ppw"].ravel() if "r_ppw" in variables else np.zeros_like(ranges)
        return (altitude_from_range(ranges, variables["r_el"].item()), variables["r_pp"].ravel().astype(float), widths)
    raise BadInput("the result is cut short or has no densities: it has neither r_param nor r_pp")


def _unix_time(year: float, month: float, day: float, hour: float, minute: float, second: float) -> float:
    try:
        midnight = datetime(int(year), int(month), int(day), tzinfo=UTC)
    except (ValueError, OverflowError) as error:
        raise BadInput(f"r_time is not a time: {error}") from error
    return midnight.timestamp() + 3600 * hour + 60 * minute + second
