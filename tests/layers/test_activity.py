from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from echowatch.simulate.insects.radar import Recording
from tests.insects import nights
from tests.layers.skies import CLOUD_RADAR, cloud_radar_night

QUANTILES = ("q10_m", "q25_m", "q50_m", "q75_m", "q90_m")
MEASURES = ("count", "density_km2", "occupancy", *QUANTILES)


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


def test_saturated_scans_are_marked_and_their_heights_do_not_count_as_observed(observe_insects):
    presence = (np.random.default_rng(0).random((480, 90)) < 0.1).astype(np.float32)
    presence[240:, CLOUD_RADAR.heights < 1300] = 1
    presence[:240, CLOUD_RADAR.heights < 200] = 1
    api = observe_insects(cloud_radar_night(presence)).api
    rows = list(api.activity())
    assert {row["status"] for row in rows[:200]} == {"ok"}
    assert {(row["status"], 700 <= row["q50_m"] < 950) for row in rows[270:]} == {("saturated", True)}
    assert min(row["occupancy"] for row in rows[270:]) > 0.4
    observed_h = {row["height_m"]: row["observed_h"] for row in api.occurrence(kind="insect-layer")}
    assert observed_h[2000] == api.rates("total")[0].observed_h < 3 and not observed_h.get(150)


def test_a_layer_over_a_saturated_column_is_listed_with_its_heights_and_adds_to_no_rate(observe_insects):
    presence = (np.random.default_rng(0).random((480, 90)) < 0.05).astype(np.float32)
    presence[240:, CLOUD_RADAR.heights < 1000] = 1
    presence[300:450, np.abs(CLOUD_RADAR.heights - 1600) < 60] = 1
    api = observe_insects(cloud_radar_night(presence)).api
    (event,) = api.events(kind="insect-layer")
    heights = [row["mean_height_m"] for row in api.layers(kind="insect-layer")]
    assert len(heights) > 130 and np.allclose(heights, 1600, atol=45)
    assert sum(part.mask.any(axis=1).sum() for part in api.masks(event.id)) == len(heights)
    (total,) = api.rates("total", kind="insect-layer")
    assert total.rate == 0 and total.observed_h < 2.2
    assert not any(row["rate"] for row in api.occurrence(kind="insect-layer"))


def test_two_kinds_of_measurement_in_one_window_come_in_order(observe_insects):
    presence = cloud_radar_night((np.random.default_rng(0).random((120, 90)) < 0.1).astype(np.float32))
    radar = replace(CLOUD_RADAR, presence=False, reflectivity=True)
    middle = Recording(radar, presence.start[40:80], 30.0, 1e-3 * presence.values[40:80], presence.rain[40:80], [])
    rows = list(observe_insects(presence, middle).api.activity())
    assert [row["reflectivity_mm6_m2"] is not None for row in rows] == [40 <= scan < 80 for scan in range(120)]


def test_a_real_day_has_a_row_for_every_scan(observe, insect_engine, insects):
    name = "20190725_bucharest_classification.nc"
    api = observe(insect_engine, {name: (insects / "cloudnet" / name).read_bytes()}).api
    rows = list(api.activity())
    assert sum((row["end"] - row["start"]).total_seconds() for row in rows) == pytest.approx(86_400, abs=60)
    assert "saturated" in {row["status"] for row in rows}
    assert not any(row["occupancy"] == 0 for row in rows if row["status"] not in ("ok", "partial"))
