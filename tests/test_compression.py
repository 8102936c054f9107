import bz2
import gzip
import os
from dataclasses import replace

import numpy as np
import pytest

from echowatch.errors import BadInput
from echowatch.ingest import compression
from echowatch.ingest.reading import NO_SITE
from echowatch.pipeline.read import read_file
from echowatch.simulate.eiscat.files import guisdap_files, madrigal_file
from echowatch.simulate.insects.files import TARGET_HEADER, netcdf_file, target_rows
from echowatch.streams.registry import STREAMS
from echowatch.training.datasets.store import load_dataset
from tests.insects import nights
from tests.land_cover import scenes
from tests.pmse.runs import run_of, sky, tar_gz
from tests.spread_f import files
from tests.support.daemon import detect, echowatch
from tests.support.files import write

NIGHT = nights.night(nights.layer(nights.hours(0.3), 0, 1, 500))
RUN = run_of(sky(records=20))
PICTURE = files.name_at(0)


def targets():
    return TARGET_HEADER + target_rows(np.random.default_rng(0), NIGHT)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.fixture
def read(tmp_path):
    def read(stream, name, content, **changes):
        path = write(tmp_path, {name: content}) / name
        return read_file(replace(STREAMS[stream], **changes), path, NO_SITE).observations

    return read


@pytest.mark.parametrize(
    ("stream", "name", "make"),
    [
        ("spread-f", PICTURE, lambda: files.picture("S")),
        ("spread-f", "JM91J_2022001000000.ngi", lambda: files.vipir(files.sweep())),
        ("pmse", "madrigal.hdf5", lambda: madrigal_file(RUN)),
        ("pmse", "01.mat", lambda: min(guisdap_files(RUN).values())),
        ("pmse", "run.tar", lambda: gzip.decompress(tar_gz(guisdap_files(RUN)))),
        ("insects", "counts.nc", lambda: netcdf_file(NIGHT)),
        ("insects", "targets.csv", targets),
    ],
)
def test_a_compressed_file_reads_as_the_plain_one_whatever_its_suffix_says(read, scratch, stream, name, make):
    content = make()
    expected = read(stream, name, content)
    in_two_members = gzip.compress(content[:100], 1) + gzip.compress(content[100:], 1)
    for suffix, packed in ((".gz", in_two_members), (".BZ2", bz2.compress(content)), (".gz", content)):
        assert read(stream, name + suffix, packed) == expected
    assert read(stream, name, in_two_members) == expected
    assert expected and not any(scratch.iterdir())


@pytest.mark.parametrize(("compress", "form"), [(gzip.compress, "gzip"), (bz2.compress, "bzip2")])
def test_a_bad_archive_is_refused_with_its_cause_and_leaves_nothing(read, scratch, compress, form):
    packed = compress(files.picture("S"))
    for content, reason in (
        (packed[:-5], f"the {form} file is cut short"),
        (packed[:500] + bytes(20) + packed[520:], f"the {form} file is damaged"),
        (compress(b""), "empty"),
        (compress(bytes(2**20 + 1)), "unpacks to more than the limit of 1,048,576 bytes"),
    ):
        with pytest.raises(BadInput, match=reason):
            read("spread-f", f"{PICTURE}.gz", content, max_file_bytes=2**20)
    assert not any(scratch.iterdir())


def test_a_bomb_is_refused_long_before_a_limit_of_gigabytes(read):
    with pytest.raises(BadInput, match="200 times its size"):
        read("insects", "counts.nc.gz", gzip.compress(bytes(2**24)) * 400)


def test_only_old_leftovers_are_deleted(read, scratch):
    write(scratch, {f"{name}/file": b"x" for name in ("echowatch-unpacked-old", "echowatch-unpacked-new", "other")})
    for name in ("echowatch-unpacked-old", "other"):
        os.utime(scratch / name, (0, 0))
    compression._delete_leftovers.cache_clear()
    read("spread-f", f"{PICTURE}.gz", gzip.compress(files.picture("S")))
    assert sorted(path.name for path in scratch.iterdir()) == ["echowatch-unpacked-new", "other"]


def test_detect_knows_by_products_companions_and_stems_under_the_suffix(tmp_path):
    plain = {PICTURE: files.picture("S"), files.name_at(0, ending="_EDP.PNG"): files.picture("N")}
    write(tmp_path / "image", {f"{name}.gz": gzip.compress(content) for name, content in plain.items()})
    write(tmp_path / "scaled", {files.name_at(0, ending=".SAO.bz2"): bz2.compress(files.sao())})
    (report,) = detect("spread-f", tmp_path / "image", "--out", tmp_path / "out")
    assert (report["site"], report["time"], report["foF2_mhz"]) == ("JI91J", "2022-01-01T00:00:00Z", 7.25)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["JI91J_2022001000000_IO.quicklook.png"]


def test_a_compressed_scene_gives_the_same_map(tmp_path):
    zipped, terrain = scenes.acquisition().zipped(scenes.numbers()), scenes.terrain(tmp_path)
    write(tmp_path / "in", {"a.zip": zipped, "b.zip.gz": gzip.compress(zipped, 1)})
    plain, packed = detect("land-cover", tmp_path / "in", "--dem", terrain.dem, "--geoid", terrain.geoid)
    assert (packed["status"], packed["hectares"]) == ("ok", plain["hectares"])


def test_a_list_of_labels_finds_files_that_were_compressed_later(tmp_path):
    night = files.night("SN")
    write(tmp_path / "in", {f"{name}.gz": gzip.compress(content) for name, content in night.items()})
    write(tmp_path / "in", {"labels.csv": "path,label\n{},spread-f\n{},normal\n".format(*night)})
    echowatch("dataset", "spread-f", tmp_path / "in", "--out", tmp_path / "set")
    assert sorted(sample.label for sample in load_dataset(tmp_path / "set").samples) == ["normal", "spread-f"]


@pytest.mark.parametrize(
    ("stream", "name", "make"),
    [
        ("insects", "targets.csv", targets),
        (
            "spread-f",
            "day.txt",
            lambda: "".join(files.echo_list(files.sweep("strong"), n) for n in (0, 15, 30)).encode(),
        ),
    ],
)
def test_the_daemon_counts_once_a_file_that_grows_and_is_then_compressed(new_home, stream, name, make):
    content, path = make(), f"inbox/{stream}/{name}"
    expected = new_home(stream).start("").write({path: content}).contents()
    rotated, packed = new_home(stream).start(""), new_home(stream).start("")
    for part in (content[: len(content) // 2], content):
        rotated.write({path: part})
        packed.write({f"{path}.gz": gzip.compress(part, 1)})
    (rotated.root / path).unlink()
    rotated.write({f"{path}.bz2": bz2.compress(content)})
    assert rotated.contents() == packed.contents() == expected and expected[2]
