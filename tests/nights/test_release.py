import csv
import hashlib
import json
import re
import shlex
import shutil
import time
from datetime import datetime
from pathlib import Path

import netCDF4
import numpy as np
import pytest
from typer.testing import CliRunner

from echowatch.cli.main import app
from echowatch.errors import EchowatchError
from echowatch.simulate.insects.files import netcdf_file
from tests.insects import nights as insects
from tests.nights.records import add, celestrak_text, listed, run, writing
from tests.spread_f.files import night, picture
from tests.support.cf import assert_cf
from tests.support.daemon import echowatch
from tests.support.stepped_home import write

TABLES = ("soundings", "nights", "events", "coverage")


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def check_columns_are_defined(folder):
    sections = re.split(r"## The columns of (\w+)", (folder / "README.md").read_text())
    for name, text in zip(sections[1::2], sections[2::2], strict=True):
        heading = (folder / f"{name}.csv").read_text().splitlines()[0].split(",")
        assert re.findall(r"(?m)^\| `(\w+)` .*\. \|$", text) == heading
        assert "See the page" not in text
    assert sorted(sections[1::2]) == sorted(path.stem for path in folder.glob("*.csv"))


@pytest.fixture(scope="module")
def release(home):
    run(home, "release", "--out", home / "release", "--until", "2022-03", "--credit", "By us.", "--licence", "CC0")
    return home / "release"


def test_a_release_holds_the_periods_whole_nights_and_agrees_with_the_rates(home, release):
    assert [len(rows(release / f"{name}.csv")) for name in TABLES[:3]] == [3 * 56, 3, 2]
    assert (release / "nights.csv").read_text() == run(home, "nights", "--until", "2022-03", "--format", "csv").stdout
    hours = dict.fromkeys(("detected", "quiet", "unusable"), 0)
    for run_ in rows(release / "coverage.csv"):
        hours[run_["outcome"]] += float(run_["duration_s"]) / 3600
    (rate,) = listed(home, "rates", "--by", "total", "--until", "2022-03", "--whole-nights")
    assert list(hours.values()) == [rate["detected_h"], rate["observed_h"] - rate["detected_h"], rate["unusable_h"]]


@pytest.mark.parametrize("name", TABLES)
def test_the_netcdf_is_cf_and_has_the_values_of_the_csv(release, name):
    assert_cf(release / f"{name}.nc")
    table = rows(release / f"{name}.csv")
    with netCDF4.Dataset(release / f"{name}.nc") as file:
        assert file["longitude"][...] == -75
        for column in table[0]:
            texts, values = [row[column] for row in table], file[column][:]
            if getattr(file[column], "standard_name", "") == "time":
                texts = [text and datetime.fromisoformat(text).timestamp() for text in texts]
            if values.dtype.kind != "U":
                texts = [None if text == "" else float({"True": 1, "False": 0}.get(text, text)) for text in texts]
            assert np.ma.array(values).tolist() == texts, column


def test_the_readme_defines_each_column_and_gives_the_credits(release):
    check_columns_are_defined(release)
    text = (release / "README.md").read_text()
    assert all(words in text for words in ("- By us.", "CC0", "GFZ", "It is not real.")) and "GIRO" not in text


def test_the_same_catalogue_gives_the_same_bytes_anywhere_and_at_any_time(home, release, tmp_path, monkeypatch):
    for path in home.glob("catalog.db*"):
        shutil.copy(path, tmp_path)
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    monkeypatch.setenv("PYTHONHASHSEED", "7")
    time.sleep(1)  # so that a clock's seconds would differ
    options = "--until", "2022-03", "--credit", "By us.", "--licence", "CC0"
    echowatch("release", "--home", tmp_path, "--out", tmp_path / "again", *options)
    files = contents(tmp_path / "again")
    assert files == contents(release)
    sums = files.pop("SHA256SUMS").decode().splitlines()
    assert sums == [f"{hashlib.sha256(files[name]).hexdigest()}  {name}" for name in sorted(files)]


def test_a_release_overwrites_nothing_and_needs_no_events_or_position(tmp_path):
    with writing(tmp_path) as db:
        add(db, "2022-03-29T20:00", "NN", site="NOWHERE")
    (tmp_path / "out").mkdir()
    run(tmp_path, "release", "--out", tmp_path / "out")
    assert_cf(tmp_path / "out" / "events.nc")
    before = contents(tmp_path / "out")
    with pytest.raises(EchowatchError, match="exists already"):
        run(tmp_path, "release", "--out", tmp_path / "out", "--licence", "CC0")
    assert contents(tmp_path / "out") == before and not list(tmp_path.glob(".release*"))


def test_a_release_traces_its_inputs_and_credits_their_archive(bench):
    files = {f"downloads/spread-f/JI91J/giro/{name}": content for name, content in night("NS").items()}
    bench.feed(files | night("S", "SAA0K"))
    run(bench.folder, "release", "--site", "Jicamarca", "--out", out := bench.folder / "out")
    inputs = {row["name"]: row["sha256"] for row in rows(out / "inputs.csv")}
    assert inputs == {Path(name).name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    provenance = json.loads((out / "provenance.json").read_text())
    assert [model["sha256"] for model in provenance["models"]] == [bench.stream.bundle().sha256]
    assert [reader["reader_version"] for reader in provenance["readers"]] == [bench.stream.reader_version]
    assert "CC BY-NC-SA 4.0" in (out / "README.md").read_text()
    check_columns_are_defined(out)


def test_insects_are_released_without_soundings(new_bench, insect_engine):
    bench = new_bench(insect_engine)
    bench.feed({"night.nc": netcdf_file(insects.night(insects.layer(insects.hours(3), 0.5, 2.5, 600)))})
    run(bench.folder, "release", "--out", out := bench.folder / "out")
    assert sorted(path.stem for path in out.glob("*.nc")) == ["coverage", "events", "nights"]
    check_columns_are_defined(out)
    assert_cf(out / "events.nc")


def test_the_commands_of_the_tutorial_work(tmp_path, monkeypatch):
    letters = dict(enumerate("NNSSSN", 3))
    files = {f"ionograms/J3P_20180826_0{hour}00.png": picture(letter) for hour, letter in letters.items()}
    write(
        tmp_path,
        files | {"SW-All.txt": celestrak_text([(f"2018-08-{day}", [73] * 8, 71.6) for day in (25, 26)]).encode()},
    )
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text()
    for command in re.findall(r"(?m)^echowatch (.*)$", "".join(re.findall(r"(?s)```sh\n(.*?)```", page))):
        arguments = shlex.split(command, comments=True)
        if arguments[0] == "backfill":  # it starts processes, which must not be copies of this one
            echowatch(*arguments)
        elif arguments[0] != "serve":
            assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0, command
    (found,) = rows(tmp_path / "nights.csv")
    assert (found["night"], found["local_onset"][11:16], found["kp"]) == ("2018-08-25", "00:12", "7.3")
    assert rows(tmp_path / "release" / "nights.csv") == [found]
    assert all((tmp_path / name).stat().st_size for name in ("nights.pdf", "night.png", "seasons.svg"))
