from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from echowatch.simulate.insects.radar import HPAR, Recording
from tests.insects import nights

QUANTILES = ("q10_m", "q25_m", "q50_m", "q75_m", "q90_m")
MEASURES = ("count", "density_km2", "occupancy", *QUANTILES)
CLOUD_RADAR = replace(HPAR, heights_m=tuple(115.0 + 30 * row for row in range(90)), presence=True, area_km2=None)


def cloud_radar_night(presence, rain=None):
    start = nights.EVENING + 30.0 * np.arange(len(presence))
    return Recording(CLOUD_RADAR, start, 30.0, presence, np.zeros(len(start), bool) if rain is None else rain, [])


def test_counts_and_quantiles_are_those_of_the_scan(observe_insects):
    night = nights.night(np.zeros((60, 1)))
    night.values[10], night.values[11] = 2 * (abs(nights.Z - 700) < 200), 0
    rows = list(observe_insects(night).api.activity())
    assert [row["count"] for row in rows] == night.values.sum(axis=1).tolist()
    assert [rows[10][name] for name in QUANTILES] == [540, 600, 700, 800, 860]
    assert rows[10]["density_km2"] == pytest.approx(100 / 2.276, rel=0.002)
    assert (rows[11]["status"], rows[11]["count"], rows[11]["q50_m"]) == ("ok", 0, None)


def test_missing_scans_and_gaps_are_marked_and_never_zero(observe_insects):
    night = nights.night(np.zeros((700, 1)))
    night.values[5], night.values[6, 100:] = np.nan, np.nan
    kept = np.r_[0:20, 30:50, 680:700]
    observed = observe_insects(
        replace(night, start=night.start[kept], values=night.values[kept], rain=night.rain[kept])
    )
    rows = list(observed.api.activity())
    missing = [row for row in rows if row["status"] == "missing"]
    scans = [[round((row[edge].timestamp() - nights.EVENING) / 66) for edge in ("start", "end")] for row in missing]
    assert scans == [[5, 6], [20, 30], [50, 680]]
    assert {row[name] for row in missing for name in MEASURES} == {None}
    assert (rows[6]["status"], rows[6]["measured_m"]) == ("partial", 800)
    since, until = (datetime.fromtimestamp(nights.EVENING + 66 * scan, UTC) for scan in (18, 32))
    assert list(observed.api.activity(since=since, until=until)) == rows[18:23]


def test_rain_is_marked_and_never_zero(observe_insects, tmp_path):
    presence = (np.random.default_rng(0).random((240, 90)) < 0.1).astype(np.float32)
    observed = observe_insects(cloud_radar_night(presence, rain=abs(np.arange(240) - 100) < 20))
    rows = list(observed.api.activity())
    assert {row["status"] for row in rows[81:120]} == {"rain"}
    assert {row[name] for row in rows[81:120] for name in MEASURES} == {None}
    assert [row["occupancy"] for row in rows[:50]] == pytest.approx(presence[:50].mean(axis=1), rel=0.005)
    observed.command("activity --plot", tmp_path / "activity.svg")
    assert "<!-- rain -->" in (tmp_path / "activity.svg").read_text()
