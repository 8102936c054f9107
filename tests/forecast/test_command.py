import csv
import gzip
import json
import time
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from typer.testing import CliRunner

from echowatch.cli.main import app
from echowatch.core.times import DAY_S
from echowatch.errors import BadInput, ConfigError
from echowatch.ingest.history import read_history
from tests.forecast.histories import FIRST, as_csv, history

GFZ_ROW = "2019 01 {:02} 31777 31777.5 2529  8" + "  1.000" * 8 + "    4" * 8 + "     4   0     71.9     69.5 2\n"


@pytest.fixture
def forecast(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(app, ["forecast", *line.split()], catch_exceptions=False)


def test_a_hindcast_needs_no_catalogue_and_lists_every_hour_left_at_every_issue(forecast, tmp_path):
    (tmp_path / "log.csv").write_text(as_csv(history(72)))
    (tmp_path / "kp.txt").write_text("".join(map(GFZ_ROW.format, range(1, 29))))
    result = forecast("--history log.csv --indices kp.txt --hindcast-since 2019-03-12T14:00 --format csv")
    header, *rows = csv.reader(result.stdout.splitlines())
    assert header == ["issued", "start", "probability"] and all(0 < float(row[2]) < 1 for row in rows)
    assert rows[0][:2] == ["2019-03-12T17:00:00Z", "2019-03-12T23:00:00Z"]
    assert rows[-1][:2] == ["2019-03-14T10:00:00Z"] * 2
    assert len({tuple(row[:2]) for row in rows}) == len(rows) == 2 * (6 * 12 + sum(range(13)))
    assert "70 observed nights" in result.stderr and "UTC-5" in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["kp.txt", "log.csv"]
    told = forecast("--history log.csv --hindcast-since 2019").stderr
    assert "There is no forecast" in told and "only the climatology" in told
    with pytest.raises(ConfigError, match="no observed night from 2020-01-01"):
        forecast("--history log.csv --hindcast-since 2020")


@pytest.mark.parametrize("hour", [2, 14, 20])
@pytest.mark.parametrize(("nights", "basis"), [(3, "none"), (20, "climatology"), (80, "own")])
def test_tonights_forecast_says_what_it_rests_on(forecast, tmp_path, monkeypatch, hour, nights, basis):
    monkeypatch.setattr(time, "time", lambda: FIRST + 100 * DAY_S + hour * 3600 + 600)
    (tmp_path / "log.csv").write_text(as_csv(history(nights)))
    found = json.loads(forecast("--history log.csv --format json").stdout)
    assert (found["basis"], found["nights"], found["issued"]) == (basis, nights, f"2019-04-11T{hour:02}:00:00Z")
    assert len(found["hours"]) == (0 if basis == "none" else 9 if hour == 2 else 12)
    assert found["explanation"] in forecast("--history log.csv").stdout


def test_jicamarca_needs_nothing_and_another_site_is_told_what_it_lacks(forecast):
    assert "radar and not from an ionosonde" in (printed := forecast("--site Jicamarca").stdout) and "05:00" in printed
    assert "There is no forecast" in forecast("--site TR169").stdout
    with pytest.raises(ConfigError, match="NOWHERE has no soundings"):
        forecast("--site nowhere")


@pytest.mark.parametrize(
    "content",
    [
        b"time,spread_f\n2019-01-13T02:00Z,1\n2019-01-13T02:15Z,0\n2019-01-13T02:30Z,\n",
        b"\xef\xbb\xbfOld log\r\nSpread F;Time (UTC)\r\nTRUE;13.01.2019 02:00\r\n;\r\nno;13.01.2019 02:15\r\n",
        b"date\ttime\tspread_f\n\tUTC-5\t0/1\n2019-01-12\t21:00\t1.0\n2019-01-12\t21:15\t0\nTotal\t\t1\n",
        b"site,time,verdict\nA,2019-01-13 02:00,spread-f\nA,2019-01-13 02:15,normal\nA,2019-01-13 02:30,unsure\n",
        gzip.compress(b"time spread_f\n1547344800 1\n1547345700 0\n", mtime=0),
    ],
)
def test_a_history_is_read_as_people_save_it(tmp_path, content):
    (path := tmp_path / "log.csv").write_bytes(content)
    (times, spread, _), note = read_history(path)
    assert (times.tolist(), spread.tolist(), note) == ([1547344800, 1547345700], [1, 0], "")


def test_a_history_may_have_heights_local_times_and_a_clock_that_was_reset(tmp_path):
    rows = "time,spread_f,h'F (km)\n2019-01-12 21:00,1,312.5\n2019-01-12 21:15,0,9999\n1970-01-01 00:05,0,\n"
    (path := tmp_path / "log.csv").write_text(rows)
    (times, _, heights), note = read_history(path, ZoneInfo("America/Lima"))
    assert times[0] == 1547344800 and np.array_equal(heights, [312.5, np.nan], equal_nan=True)
    assert "line 4" in note


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("time,foF2\n2019-01-13T02:00Z,5\n", "columns time and spread_f"),
        ("time,spread_f\n", "no rows"),
        ("time,spread_f\n2019-01-13T02:00Z,\n", "no values"),
        ("time,spread_f\n2019-01-13T02:00Z,2\n", "line 2: '2' is not 1, 0 or empty"),
        ("time,spread_f\n2019-01-13,1\n", "line 2: '2019-01-13' is not a date with a time"),
        ("time,spread_f\n01/02/2019 02:00,1\n", "day first or month first"),
        ("time (LT),spread_f\n2019-01-13 02:00,1\n", "local time"),
        ("site,time,spread_f\nA,2019-01-13T02:00Z,1\nB,2019-01-13T02:00Z,0\n", "mixes the sites"),
    ],
)
def test_a_bad_history_is_refused_with_its_name_and_the_cause(tmp_path, content, fault):
    (path := tmp_path / "log.csv").write_text(content)
    with pytest.raises(BadInput, match=f"log.csv: .*{fault}"):
        read_history(path)
