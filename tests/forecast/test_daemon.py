import json
import sqlite3
import time

import pytest
from typer.testing import CliRunner

from echowatch.api import open_catalog
from echowatch.catalog.reviews.writing import review_sounding
from echowatch.cli.main import app
from echowatch.core.times import DAY_S
from tests.forecast.histories import as_csv, history
from tests.forecast.stepped import SteppedForecasts
from tests.spread_f.files import MIDNIGHT
from tests.support.daemon import wait_for

ISSUED = "issued, start, probability, climatology"
WITH_LOG = '[streams.spread-f.sites.XY123]\nlongitude = -75\nforecast_history = "log.csv"'


@pytest.fixture
def forecasts(new_home):
    return SteppedForecasts(new_home("spread-f"))


def test_forecasts_stay_as_issued_while_late_data_and_reviews_change_their_outcomes(forecasts):
    forecasts.at(-7, -1, 0)
    forecasts.deliver("NNSS")
    forecasts.at(0.9)
    assert forecasts.rows("DISTINCT at, outcome") == [(-7, None), (-1, None), (0, None)]
    forecasts.at(1, 2, 3)
    as_issued, outcomes = forecasts.rows(ISSUED), lambda: forecasts.rows("outcome", "at = -1 AND hour < 4")
    (before,), (after,) = forecasts.rows("probability", "hour = 1 AND at IN (0, 1)")
    assert after > before and outcomes() == [(1,), (None,), (None,), (None,)]

    forecasts.deliver("....NNNNUUUUSS")
    forecasts.at(3.5)
    assert outcomes() == [(1,), (0,), (None,), (None,)]
    with forecasts.home.catalog.transaction() as db:
        review_sounding(db, "spread-f", "JI91J", MIDNIGHT.timestamp() + 3600, "spread-f", present=True)
    forecasts.restart()
    forecasts.at(3.6)
    assert forecasts.rows(ISSUED) == as_issued and outcomes() == [(1,), (1,), (None,), (None,)]
    with pytest.raises(sqlite3.IntegrityError), forecasts.home.catalog.transaction() as db:
        db.execute("UPDATE forecast_hours SET probability = 1")


def test_the_command_the_api_and_the_metrics_give_the_stored_forecast(forecasts, monkeypatch):
    forecasts.deliver("SSSSNNNN")
    forecasts.at(-1, 0, 1, 2)
    chances = [chance for (chance,) in forecasts.rows("probability", "at = 2")]
    scored = forecasts.rows("probability, climatology, outcome", "at = hour AND outcome IS NOT NULL")
    errors = [sum((row[column] - row[2]) ** 2 for row in scored) for column in (0, 1)]
    metrics = forecasts.metrics()
    assert (metrics["probability", None], metrics["peak_probability", None]) == (chances[0], max(chances))
    assert metrics["skill", "starting"] == round(1 - errors[0] / errors[1], 3)

    monkeypatch.setattr(time, "time", lambda: forecasts.now)
    printed = json.loads(CliRunner().invoke(app, f"forecast --home {forecasts.home.root} --format json").stdout)
    assert [hour["probability"] for hour in printed["hours"]] == chances
    assert {each["lead"]: each["skill"] for each in printed["skill"]}["starting"] == metrics["skill", "starting"]
    with open_catalog(forecasts.home.root) as catalogue:
        assert catalogue.forecast("Jicamarca")["hours"] == printed["hours"]

    forecasts.at(12)
    assert forecasts.metrics()["peak_probability", None] == 0 and ("probability", None) not in forecasts.metrics()


def test_forecasts_follow_a_rename_and_its_undoing(forecasts):
    forecasts.deliver("SSSS")
    forecasts.at(0, 1)
    before = forecasts.rows(ISSUED + ", outcome", "site = 'JI91J'")
    forecasts.home.rename_site("JI91J", "LIMA")
    forecasts.at(1.5)
    assert forecasts.rows(ISSUED + ", outcome", "site = 'LIMA'") == before != []
    forecasts.at(2)
    assert forecasts.rows("DISTINCT site, basis", "at = 2") == [("LIMA", "shipped")]
    forecasts.home.undo_rename("JI91J", "LIMA")
    assert forecasts.rows(ISSUED + ", outcome", "site = 'JI91J'") == before


def test_a_webhook_hears_once_a_night_when_the_chance_reaches_its_threshold(forecasts):
    hooks = {"low": "forecast_above = 0.5", "high": "forecast_above = 1", "plain": ""}
    hooks["elsewhere"] = 'forecast_above = 0.5\nsites = ["TR169"]'
    tables = "".join(f'\n[alerts.{name}]\nurl = "http://127.0.0.1:9/"\n{keys}' for name, keys in hooks.items())
    forecasts.restart("[streams.spread-f.sites.JI91J]" + tables)
    forecasts.at(-7, -6)
    forecasts.restart()
    forecasts.at(-6, 0, 17)
    names, notices = zip(*forecasts.home.rows("SELECT webhook, event FROM alerts"), strict=True)
    first = json.loads(notices[0])
    assert names == ("low", "low") and first["page"] == "/live/spread-f/JI91J"
    assert f"{max(hour['probability'] for hour in first['hours']):.0%}" in first["text"]
    assert "Jicamarca (JI91J)" in first["text"] and "local time" in first["text"]


def test_a_history_file_counts_once_it_can_be_read_and_stops_no_other_site(forecasts):
    (log := forecasts.home.root / "log.csv").write_text("time,spread_f\n2021-01-01T00:00Z,maybe")
    forecasts.restart(f"[streams.spread-f.sites.JI91J]\n{WITH_LOG}")
    for hour, nights in enumerate((20, 70, 0)):
        forecasts.at(hour)
        log.write_text(as_csv(history(nights, first=MIDNIGHT.timestamp() - 100 * DAY_S)))
    stored = forecasts.home.rows("SELECT basis, nights, note FROM forecasts WHERE site = 'XY123'")
    assert [row[:2] for row in stored] == [("none", 0), ("climatology", 20), ("own", 70)]
    assert "log.csv: line 2" in stored[0][2] and len(forecasts.rows("DISTINCT at", "site = 'JI91J'")) == 3


def test_a_site_learns_from_its_own_soundings_and_an_old_archive_is_left_alone(forecasts):
    forecasts.restart("")
    forecasts.deliver(("SN" + "." * 94) * 8, "XY123")
    forecasts.at(24 * 30)
    assert forecasts.home.rows("SELECT * FROM forecasts") == []
    forecasts.at(24 * 8 - 1)
    assert forecasts.rows("site, basis, hour, probability > 0.9") == [("XY123", "climatology", 24 * 8, True)]


def test_the_real_daemon_says_when_a_site_has_no_forecast(start_daemon):
    daemon = start_daemon(settings='backend = "cpu"\n[streams.spread-f.sites.TR169]')
    with open_catalog(daemon.home.root) as catalogue:
        assert "There is no forecast" in wait_for(lambda: catalogue.forecast("TR169"))["explanation"]
