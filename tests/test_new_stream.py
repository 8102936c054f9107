"""A stream that is defined outside the package works through every interface, with no other change."""

import json
import sys

import pytest
import requests

from tests.support import daemon as commands
from tests.support.daemon import detect, echowatch
from tests.support.files import write
from tests.support.tiny_stream import write_model

READINGS = {"a.txt": b"2022-07-01T12:00Z 3", "b.txt": b"2022-07-01T12:10Z -3", "notes.md": b"cleaned the sensor"}
SETTINGS = '[streams.heat.sites.SHED]\ncorrection = 5\nsources = [{ type = "folder", path = "shed" }]'


@pytest.fixture(autouse=True)
def with_the_stream(tmp_path, monkeypatch):
    write_model(tmp_path / "model")
    monkeypatch.setenv("HEAT_MODEL", str(tmp_path / "model"))
    monkeypatch.setattr(commands, "COMMAND", [sys.executable, "-m", "tests.support.tiny_stream"])


def test_detect(tmp_path):
    write(tmp_path / "in", READINGS | {"c.txt": b"warm"})
    hot, cool, bad = detect("heat", tmp_path / "in", "--out", tmp_path / "out", status=1)
    assert ([each["score"] for each in hot["detections"]], cool["detections"]) == ([0.953], [])
    assert bad["reason"] == "it is not a time and a temperature"
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.quicklook.png", "b.quicklook.png"]


def test_backfill_with_the_streams_own_settings(tmp_path):
    write(tmp_path / "shed", READINGS)
    (tmp_path / "echowatch.toml").write_text(SETTINGS)
    echowatch("backfill", "heat", tmp_path / "shed", "--home", tmp_path)
    events = json.loads(echowatch("events", "--format", "json", "--home", tmp_path).stdout)
    assert [(each["site"], each["score"]) for each in events] == [("SHED", 1.0), ("SHED", 0.881)]
    (tmp_path / "echowatch.toml").write_text(SETTINGS.replace("heat", "pmse"))
    assert "pmse takes no correction" in echowatch("backfill", "heat", tmp_path, "--home", tmp_path, status=2).stderr


def test_the_daemon_and_its_pages(start_daemon):
    daemon = start_daemon()
    write(daemon.home.inbox("heat"), READINGS)
    daemon.wait_for_inputs(2)
    (event,) = daemon.events()
    assert (event["stream"], event["site"], event["kind"]) == ("heat", "ROOF", "hot-spell")
    assert daemon.metric("observed_seconds", stream="heat") == 1200
    for page in ("", "events", f"events/{event['id']}", "rates", "review"):
        reply = requests.get(f"{daemon.url}/{page}", timeout=60)
        assert reply.ok and "ROOF" in reply.text, page
    assert requests.get(f"{daemon.url}/events/{event['id']}.png", timeout=60).content.startswith(b"\x89PNG")
