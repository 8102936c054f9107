"""What `doctor` says of land cover."""

import sys

from echowatch.engines.choice import Backend
from echowatch.jobs.doctor import run_checks
from echowatch.settings.home import Home
from tests.faults import rig
from tests.land_cover import scenes


def check(folder, settings, subject):
    Home(folder).config.write_text(settings)
    found = next(each for each in run_checks(Home(folder), Backend.CPU) if each.subject == f"land-cover {subject}")
    return f"{found.result} {found.detail}"


def test_missing_terrain_fails_only_where_land_cover_is_set_up(tmp_path, monkeypatch):
    assert check(tmp_path, "[streams.land-cover]", "terrain").startswith("note terrain correction needs a DEM")
    assert check(tmp_path, rig.VALLEY, "terrain").startswith("FAIL there is no DEM")
    geoid = scenes.terrain(tmp_path).geoid
    assert check(tmp_path, rig.VALLEY, "terrain").startswith("ok")
    geoid.write_text("damaged")
    assert check(tmp_path, rig.VALLEY, "terrain").startswith(f"FAIL {geoid} is not a readable")
    monkeypatch.setitem(sys.modules, "echowatch.ingest.sar.terrain", None)
    assert '"sar" extra' in check(tmp_path, rig.VALLEY, "terrain")


def test_credentials_are_looked_for_and_never_shown(tmp_path, monkeypatch):
    settings = rig.VALLEY + 'sites.VALLEY.sources = [{ type = "copernicus", account = "mine" }]'
    monkeypatch.setenv("MINE_USERNAME", "me")
    assert check(tmp_path, settings, "account").startswith(
        "note downloads need a Copernicus account: set MINE_PASSWORD"
    )
    monkeypatch.setenv("MINE_PASSWORD", "hunter2")
    assert (said := check(tmp_path, settings, "account")).startswith("ok") and "hunter2" not in said
