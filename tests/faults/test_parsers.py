"""Mutated and oversized inputs, in a process that may have 1 GB."""

import gzip
import io
import json
import os
import random
import re
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib
from collections import Counter
from pathlib import Path

import h5py
import numpy as np

from echowatch.simulate.eiscat.files import guisdap_files, level3_file, madrigal_file
from echowatch.simulate.insects.files import TARGET_HEADER, netcdf_file, target_rows
from tests.faults import rig
from tests.insects import nights
from tests.land_cover import scenes
from tests.pmse.runs import run_of, sky, tar_gz
from tests.spread_f import files as ionograms
from tests.support.files import write
from tests.test_daemon import bomb

ROOT = Path(__file__).parents[2]
MUTANTS = 300 if rig.LONG else 3
# netCDF4 is compiled, so the innermost Python frame is its caller's.
IN_A_LIBRARY = r"most recent call first\):\n.*/(h5py/|scipy/|netCDF4/|ingest/netcdf\.py)"
EXTREMES = (b"0", b"-1", b"nan", b"inf", b"1e308", b"99999999999999999999", b"", b"1e-300", b"999999")


def read_capped(tmp_path, files):
    """Outcomes by path. Only the C libraries for HDF5, netCDF and MATLAB files may crash or hang."""
    command = [sys.executable, "-m", "tests.faults.capped", write(tmp_path / "cases", files)]
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    found, paths = [], sorted(map(Path, files))
    while len(found) < len(files):
        result = subprocess.run([*command, str(len(found))], capture_output=True, text=True, cwd=ROOT, env=env)
        found += map(json.loads, result.stdout.splitlines())
        if result.returncode:
            assert re.search(IN_A_LIBRARY, result.stderr), result.stderr[-3000:]
            found.append(
                [str(paths[len(found)]), "hung in a library" if "Timeout" in result.stderr else "crashed one", 0]
            )
    print(Counter(text.partition(":")[0] for _, text, _ in found), "slowest:", max(found, key=lambda each: each[2]))
    return {name: text for name, text, _ in found}


def originals():
    sweep, run = ionograms.sweep("strong"), run_of(sky(records=20))
    night, results = nights.night(nights.layer(nights.hours(0.3), 0, 1, 500)), guisdap_files(run)
    pictures = {"_IO.PNG": ionograms.picture("S"), ".NGI": ionograms.vipir(sweep), ".SAO": ionograms.sao()}
    pictures |= {f".{form}": ionograms.digisonde(sweep, form) for form in ("RSF", "SBF")}
    pictures |= {".TXT": ionograms.echo_list(sweep).encode(), "_ionogram.txt": ionograms.power_table(sweep).encode()}
    pictures |= {".md2": ionograms.cadi([sweep, sweep]), ".SBF.gz": gzip.compress(pictures[".SBF"], mtime=0)}
    return {("spread-f", ionograms.name_at(0, ending=ending)): content for ending, content in pictures.items()} | {
        ("pmse", "madrigal.hdf5"): madrigal_file(run),
        ("pmse", "level3.hdf5"): level3_file(run),
        ("pmse", min(results)): results[min(results)],
        ("pmse", "run.tar.gz"): tar_gz(results),
        ("insects", "counts.nc"): netcdf_file(night),
        ("insects", "targets.csv"): TARGET_HEADER + target_rows(np.random.default_rng(0), night),
    }


def mutated(rng, content):
    """Most damage is aimed at the start, where headers are."""
    data = bytearray(content)
    for _ in range(rng.choice((1, 1, 3, 10))):
        at = int(len(data) * rng.random() ** 3)
        match rng.randrange(6):
            case 0:
                del data[at + 1 :]
            case 1:
                data[at : at + 1] = rng.randbytes(1)
            case 2:
                data[at : at + 4] = rng.choice((b"\xff\xff\xff\x7f", b"\x7f\xff\xff\xff", b"\xff" * 4, bytes(4)))
            case 3:
                data[at:at] = data[rng.randrange(len(data)) :][:200]
            case _ if number := re.search(rb"-?\d[\d.]*", data[at:]):
                data[at + number.start() : at + number.end()] = rng.choice(EXTREMES)
    return bytes(data)


def product(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(f"p.SAFE/{name}", content)
    return buffer.getvalue()


def test_a_mutated_file_is_processed_or_else_rejected(tmp_path):
    rng, files = random.Random(0), {}
    members = scenes.acquisition().files(scenes.numbers())
    for (stream, name), content in originals().items():
        files[f"{stream}/original/{name}"] = content
        files |= {f"{stream}/{number}/{name}": mutated(rng, content) for number in range(MUTANTS)}
    for number in range(MUTANTS):
        name = rng.choice(sorted(members))
        files[f"land-cover/{number}/p.zip"] = product(**members | {name: mutated(rng, members[name])})
    outcomes = read_capped(tmp_path, files)
    assert {text for name, text in outcomes.items() if "/original/" in name} == {"read"}
    assert not {name: text for name, text in outcomes.items() if text.startswith("failed") or "MemoryError" in text}


def hollow_hdf5(name, shape, dtype, **small):
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        file.create_dataset(name, shape, dtype, chunks=True).attrs["units"] = "seconds since 2021-06-01"
        file.update(small)
    return buffer.getvalue()


def tar_claiming(size, kind):
    member = tarfile.TarInfo("00000060.mat")
    member.size, member.type = size, kind
    return gzip.compress(member.tobuf(tarfile.GNU_FORMAT) + bytes(2**20))


def test_each_limit_refuses_within_the_cap(tmp_path):
    zeros = zlib.compress(bytes(130 * 2**20), 1)
    matlab = b"MATLAB 5.0".ljust(124) + b"\0\1IM" + struct.pack("<II", 15, len(zeros)) + zeros
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    table = [(name, float) for name in ("recno", "kindat", "kinst", "ut1_unix", "ut2_unix", "gdalt", "ne")]
    manifests = {
        "nests deeper": b"<a>" * 500_000 + b"</a>" * 500_000,
        "1,500,000 tags": b"<a>" * 5_000_000,
        "16,777,216 bytes": bytes(40 * 2**20),
        "document type": f'<!DOCTYPE a [<!ENTITY e0 "x">{entities}]><a>&e9;</a>',
    }
    files = {f"land-cover/{cause}/p.zip": product(**{"manifest.safe": each}) for cause, each in manifests.items()}
    files |= {
        f"spread-f/25,000,000 pixels/{ionograms.name_at(0)}": bomb(),
        "pmse/inflates to more/00000060.mat": matlab,
        "pmse/unpacks to more/run.tar.gz": tar_claiming(3 * 2**30, tarfile.REGTYPE),
        "pmse/header over the limit/run.tar.gz": tar_claiming(2**30, tarfile.GNUTYPE_LONGNAME),
        "pmse/gates, over the limit/run.hdf5": hollow_hdf5("Data/Table Layout", (10**9,), table),
        "insects/limit/counts.nc": hollow_hdf5("time", (10**10,), float, height=[1.0, 2], counts=np.ones((2, 2))),
    }
    outcomes = read_capped(tmp_path, files)
    assert not {name: text for name, text in outcomes.items() if name.split("/")[1] not in text}
