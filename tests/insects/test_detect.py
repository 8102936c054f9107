import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.io import netcdf_file as classic_netcdf

from echowatch.core.sun import minutes_from
from echowatch.simulate.insects.files import TARGET_HEADER, netcdf_file, target_rows
from echowatch.simulate.insects.radar import HPAR
from tests.insects.nights import EVENING, Z, hours, hours_of, landing, layer, night, take_off
from tests.support.daemon import detect
from tests.support.files import write

T = hours()
BUSY = night(take_off(T, 0.8) + layer(T, 2, 11, 1100, drift=20) + layer(T, 3, 8, 950, 70) + landing(T, 9))


def kinds(report):
    return [found["kind"].removeprefix("insect-") for found in report["detections"]]


def test_a_busy_night_gives_each_event_once_with_its_measures_and_files(tmp_path):
    (report,) = detect("insects", write(tmp_path / "in", {"night.nc": netcdf_file(BUSY)}), "--out", tmp_path)
    assert kinds(report) == ["take-off", "layer", "layer", "landing"]
    lift, upper, lower, land = report["detections"]
    assert hours_of(lift) + hours_of(upper) + hours_of(lower) + hours_of(land) == pytest.approx(
        [0.85, 1.6, 2, 11, 3, 8, 9, 9.8], abs=0.25
    )
    assert (lift["minutes_from_sunset"], land["minutes_from_sunrise"]) == pytest.approx((22, -111), abs=15)
    assert [upper[name] for name in ("mean_height_m", "depth_m", "drift_m_h")] == pytest.approx(
        [1190, 80, 20], rel=0.25, abs=0
    )
    assert (lower["mean_height_m"], lower["drift_m_h"]) == pytest.approx((950, 0), abs=8)
    assert lower["peak_density_km3"] == pytest.approx(55 * lower["peak_count"], rel=0.01)
    with classic_netcdf(tmp_path / "night.nc", mmap=False) as file:
        inside = file.variables["instance"][:] == 3
        assert set(np.unique(file.variables["mask"][:])) == {0, 1, 2, 3}
        np.testing.assert_array_equal(file.variables["count"][:], BUSY.values)
    assert lower["peak_count"] == BUSY.values[inside].max()
    assert lower["share_of_column"] == pytest.approx(
        BUSY.values[inside].sum() / BUSY.values[inside.any(axis=1)].sum(), abs=0.002
    )
    assert Image.open(tmp_path / "night.quicklook.png").width > 1000


def test_touching_layers_stay_apart_and_one_ends_where_two_merge(tmp_path):
    touching = night(layer(T, 1, 11, 600, 100) + layer(T, 1, 11, 740, 100))
    merging = night(layer(T, 1, 11, 600, 80) + layer(T, 1, 7.5, 1000, 80, drift=-60))
    side_by_side, merged = detect(
        "insects", write(tmp_path, {"a.nc": netcdf_file(touching), "b.nc": netcdf_file(merging)})
    )
    assert sorted(found["mean_height_m"] for found in side_by_side["detections"]) == pytest.approx([600, 740], abs=20)
    assert sorted(hours_of(found)[1] for found in merged["detections"]) == pytest.approx([6.4, 11], abs=1)


def test_rain_clutter_and_gaps_are_not_events_and_rain_is_not_observed_time(tmp_path):
    rainy = night(12 * ((T > 3) & (T < 5)) + 20 * (Z == 504))
    rainy.values[500:530] = np.nan
    empty, wet = detect("insects", write(tmp_path, {"a.nc": netcdf_file(night(0 * T * Z)), "b.nc": netcdf_file(rainy)}))
    assert (empty["detections"], wet["detections"], empty["observed_s"]) == ([], [], 66 * len(T))
    assert (wet["rain_s"], wet["observed_s"]) == pytest.approx((7200, 66 * (len(T) - 30) - 7200), abs=600)


def test_presence_gives_no_density_and_no_position_gives_no_sun(tmp_path):
    instrument = replace(HPAR, heights_m=HPAR.heights_m[::4], presence=True)
    thin = night(layer(T, 2, 9, 1100, 120, peak=2))
    cloudnet = replace(thin, instrument=instrument, values=(thin.values[:, ::4] > 0).astype(float))
    listed = TARGET_HEADER + target_rows(np.random.default_rng(0), thin)
    present, counted = (
        r["detections"][0] for r in detect("insects", write(tmp_path, {"a.nc": netcdf_file(cloudnet), "b.csv": listed}))
    )
    optional = {"occupancy", "minutes_from_sunset", "peak_count", "peak_density_km3", "share_of_column"}
    assert present.keys() & optional == {"occupancy", "minutes_from_sunset"}
    assert counted.keys() & optional == {"peak_count", "peak_density_km3", "share_of_column"}


@pytest.fixture
def exported(tmp_path):
    settings = "[streams.insects.sites.DY]\nlatitude = 37.3\nlongitude = 118.65\n"
    settings += "input = { columns = { z = 'hoehe' }, altitude_m = 6, wavelength_cm = 1.8 }"
    listed = b"time,x,y,hoehe\n" + target_rows(np.random.default_rng(0), BUSY, slice(0, 20))
    write(tmp_path, {"echowatch.toml": settings, "list.csv": listed})
    (report,) = detect("insects", tmp_path / "list.csv", "--site", "DY", "--home", tmp_path, "--out", tmp_path)
    assert report["site"] == "DY"
    with (tmp_path / "list.vpts.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_counts_export_as_vpts(exported):
    assert [float(row["dens"]) for row in exported] == pytest.approx(54.93 * BUSY.values[:20].ravel(), rel=1e-3)
    assert [exported[1][name] for name in ("radar", "height", "radar_height", "eta")] == ["DY", "114", "6", ""]


def test_the_export_has_the_columns_of_the_published_schema(exported, insects):
    fields = json.loads((insects / "vpts/vpts-csv-table-schema.json").read_text())["fields"]
    assert list(exported[0]) == [field["name"] for field in fields]
    assert all(row[f["name"]] for f in fields if f.get("constraints", {}).get("required") for row in exported)


def test_coarse_bins_are_unusable(tmp_path):
    rows = (f"bewid,2023-05-03T18:{minute:02}:00Z,{height},1.5" for minute in (0, 5) for height in range(0, 5000, 200))
    (report,) = detect(
        "insects",
        write(tmp_path / "in", {"a.csv": "\n".join(["radar,datetime,height,dens", *rows])}),
        "--out",
        tmp_path,
    )
    assert (report["status"], report["observed_s"]) == ("unusable", 0) and "200 m" in report["reason"]


def test_sunrise_and_sunset_match_published_times():
    assert minutes_from("sunset", EVENING, 37.3, 118.65) == pytest.approx(-28.5, abs=2)
    assert np.isinf(minutes_from("sunrise", 1_624_233_600, 78.9, 11.9)).all()


def test_real_samples_that_are_not_insect_heatmaps(insects):
    reports = detect(
        "insects", *insects.glob("vpts/bewid*"), *insects.glob("arm_kazr/*"), *insects.glob("vpts/*.h5"), status=1
    )
    assert [report["status"] for report in reports] == ["unusable", "unusable", "rejected", "rejected"]
    assert "200 m" in reports[0]["reason"] and "neither a Cloudnet" in reports[2]["reason"]
