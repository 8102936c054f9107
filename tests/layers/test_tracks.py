import csv
import io
from dataclasses import replace

import numpy as np
import pytest

from echowatch.catalog.queries.selection import SelectionError
from echowatch.simulate.eiscat import files as eiscat_files
from echowatch.simulate.eiscat.files import madrigal_file
from echowatch.simulate.eiscat.mesosphere import Layer
from echowatch.simulate.insects.files import netcdf_file
from echowatch.streams.insects import INSECTS
from tests.insects import nights
from tests.layers.skies import CLOUD_RADAR, GATE_M, cloud_radar_night, layer, run_with
from tests.pmse.runs import LATE_EVENING, run_of, sky
from tests.support.daemon import echowatch
from tests.support.files import write

MINUTES = np.arange(150)
LOWER_KM, UPPER_KM = 84 - MINUTES / 100 + 0.5 * np.sin(MINUTES / 4), 88 + 0.3 * np.sin(MINUTES / 9)


def column(rows, name):
    return np.array([row[name] for row in rows], float)


def record_of(rows, first=LATE_EVENING, record_s=60):
    return np.array([round((row["start"].timestamp() - first) / record_s) for row in rows])


def gate_of(height_m):
    return np.rint((height_m - 75_000) / GATE_M)


def two_layers():
    return run_with(layer(LOWER_KM) + layer(UPPER_KM, 12.2) * (MINUTES >= 20))


def test_each_pmse_layer_is_followed_across_windows_within_one_gate(observe_pmse):
    observed = observe_pmse(two_layers())
    (event,) = observed.api.events()
    rows = list(observed.api.layers(event.id))
    assert {row["layer"] for row in rows} == {1, 2}
    for number, truth_km, records in ((1, LOWER_KM, 150), (2, UPPER_KM, 130)):
        own = [row for row in rows if row["layer"] == number]
        truth_m = 1000 * truth_km[record_of(own)]
        assert len(own) >= records - 2
        assert np.abs(gate_of(column(own, "peak_height_m")) - gate_of(truth_m)).max() <= 1
        assert np.abs(column(own, "mean_height_m") - truth_m).max() <= GATE_M
    assert column(rows, "peak_density_m3").max() == event.details["peak_density_m3"]
    assert (column(rows, "bottom_m").min(), column(rows, "top_m").max()) == (event.bottom_m, event.top_m)


@pytest.mark.parametrize("seed", [1, 2, 3, 4])
def test_base_and_top_are_within_one_gate_of_the_simulators_labels(observe_pmse, seed):
    """Seed 4 has a failed fit in one cell of ten."""
    truth = sky([Layer(10, 110, 84, 1.5, 11.8)], seed=seed)
    rows = [row for row in observe_pmse(run_of(truth)).api.layers() if row["layer"] == 1]
    labels = truth.pmse[:, record_of(rows)]
    heights_m = np.where(labels, 1000 * truth.altitude_km[:, None], np.nan)
    assert len(rows) >= 98
    for name, edge_m in (
        ("bottom_m", np.fmin.reduce(heights_m) - GATE_M / 2),
        ("top_m", np.fmax.reduce(heights_m) + GATE_M / 2),
    ):
        assert (np.abs(column(rows, name) - edge_m) <= GATE_M + 1).mean() >= 0.95


def test_a_layer_keeps_its_number_through_a_pause_but_not_at_another_height(observe_pmse):
    minutes = MINUTES[:90]
    low = (minutes < 25) | ((minutes >= 30) & (minutes < 55))
    rows = list(observe_pmse(run_with(layer(83) * low + layer(88) * (minutes >= 60))).api.layers())
    assert {(row["event"], row["layer"], round(row["mean_height_m"], -3)) for row in rows} == {
        (1, 1, 83_000),
        (1, 2, 88_000),
    }


def test_a_gate_without_data_does_not_divide_a_layer(observe_pmse):
    run = run_with(layer(np.full(60, 85), width_km=1.6))
    run.log_density[28, 10:50:4] = np.nan
    rows = list(observe_pmse(run).api.layers())
    assert record_of(rows).tolist() == list(range(60))


def test_power_gives_a_peak_in_decibels_and_no_density(observe, pmse_engine):
    echo = layer(np.full(90, 85), log_peak=3) * (abs(np.arange(90) - 45) < 25)
    power = echo + np.random.default_rng(0).gamma(30, 1 / 30, echo.shape)
    run = replace(run_with(echo), log_density=np.log10(power))
    content = eiscat_files.netcdf_file(run, "power", "dB", title="ESRAD", latitude=67.9, longitude=21.1)
    api = observe(pmse_engine, {"esrad.nc": content}).api
    rows, (event,) = list(api.layers()), api.events()
    assert {(row["peak_height_m"] in (84_818, 85_182), row["peak_density_m3"]) for row in rows[2:-2]} == {(True, None)}
    assert column(rows, "peak_snr_db").max() == event.details["peak_snr_db"] == pytest.approx(29.6, abs=0.5)


def test_insect_layers_are_within_one_row(observe_insects):
    t = nights.hours(6)
    observed = observe_insects(
        nights.night(nights.layer(t, 1, 5, 500, drift=40) + nights.layer(t, 2, 5, 1100, peak=12))
    )
    events = list(observed.api.events(kind="insect-layer"))
    assert len(events) == 2
    for event, (height_m, drift) in zip(events, ((460, 40), (1100, 0)), strict=True):
        rows = list(observed.api.layers(event.id))
        centre_m = height_m + drift * t[record_of(rows, nights.EVENING, 66), 0]
        assert {row["layer"] for row in rows} == {1} and len(rows) > 150
        assert np.quantile(np.abs(column(rows, "mean_height_m") - centre_m), 0.9) <= 8
        for name, half_m in (("bottom_m", -40), ("top_m", 40)):
            assert np.median(np.abs(column(rows, name) - centre_m - half_m)) <= 8
        assert column(rows, "peak_count").max() == event.details["peak_count"]
        assert column(rows, "peak_density_km3").max() == event.details["peak_density_km3"]


def test_a_cloud_radars_layer_has_its_reflectivity_and_weather(observe_insects):
    hours = np.arange(480)[:, None] / 120
    shape = np.exp2(-(((CLOUD_RADAR.heights - 1015) / 60) ** 2)) * (abs(hours - 2) < 1.5)
    reflectivity = 1e-3 * np.random.default_rng(0).poisson(0.1 + 10 * shape).astype(np.float32)
    radar = replace(CLOUD_RADAR, presence=False, reflectivity=True)
    api = observe_insects(replace(cloud_radar_night(reflectivity), instrument=radar)).api
    rows = list(api.layers(kind="insect-layer"))[20:-20]
    assert len(rows) > 250 and np.abs(column(rows, "mean_height_m") - 1015).max() <= 30
    peaks = reflectivity[record_of(rows, nights.EVENING, 30)].max(axis=1)
    assert column(rows, "peak_dbz") == pytest.approx(10 * np.log10(peaks), abs=0.11)
    for name, value in (("temperature_c", 13.4), ("wind_speed_m_s", 5.1), ("wind_from_deg", 233)):
        assert column(rows, name) == pytest.approx(value, rel=0.04)
    totals = column(list(api.activity()), "reflectivity_mm6_m2")
    assert totals == pytest.approx(30 * reflectivity.sum(axis=1), rel=0.02)


def test_tracks_follow_reviews(observe_pmse):
    observed = observe_pmse(run_of(sky([Layer(10, 40)], records=90)))
    observed.command("review reject 1")
    assert list(observed.api.layers()) == [] and list(observed.api.layers(review="rejected"))
    span = "--start 2021-07-02T00:30Z --end 2021-07-02T00:40Z --bottom 86km --top 88km"
    observed.command(f"review missed --stream pmse --site TRO-VHF {span}")
    rows = list(observed.api.layers())
    assert record_of(rows).tolist() == list(range(60, 70))
    assert np.allclose([[row["bottom_m"], row["top_m"]] for row in rows], [86_000, 88_000], atol=GATE_M / 2 + 1)


def test_a_stream_without_layers_is_refused(observe_pmse):
    api = observe_pmse(run_of(sky(records=10))).api
    with pytest.raises(SelectionError, match="spread-f has no layers to measure"):
        api.layers(stream="spread-f")
    with pytest.raises(SelectionError, match="either by their ids or by filters"):
        api.layers(1, site="TRO-VHF")


def test_detect_writes_the_catalogues_tracks(observe_pmse, tmp_path):
    write(tmp_path / "data", {"run.hdf5": madrigal_file(two_layers())})
    echowatch("detect", "pmse", tmp_path / "data", "--out", tmp_path / "out", "--backend", "cpu")
    listed = observe_pmse(two_layers()).command("layers --stream pmse --format csv")
    assert (tmp_path / "out/run.layers.csv").read_text() == listed and listed.count("\n") > 250


def test_detect_writes_insect_tables_that_are_not_inputs(observe_insects, tmp_path):
    night = nights.night(nights.layer(nights.hours(4), 1, 3, 600))
    night = replace(night, values=np.where(np.arange(len(night.values))[:, None] == 5, np.nan, night.values))
    write(tmp_path / "data", {"night.nc": netcdf_file(night)})
    echowatch("detect", "insects", tmp_path / "data", "--out", tmp_path / "out", "--backend", "cpu")
    observed = observe_insects(night)
    assert (tmp_path / "out/night.layers.csv").read_text() == observed.command("layers --stream insects --format csv")
    assert (text := (tmp_path / "out/night.activity.csv").read_text()) == observed.command("activity --format csv")
    assert [row["count"] for row in csv.DictReader(io.StringIO(text)) if row["status"] == "missing"] == [""]
    assert not any(map(INSECTS.wants, (tmp_path / "out").glob("*.csv")))


@pytest.mark.parametrize(("suffix", "signature"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")])
def test_the_tracks_are_drawn(observe_pmse, tmp_path, suffix, signature):
    printed = observe_pmse(run_of(sky([Layer(5, 25)], records=30))).command("layers --plot", tmp_path / f"a.{suffix}")
    assert (tmp_path / f"a.{suffix}").read_bytes().startswith(signature)
    assert "peak_density_m3" in printed and "peak_count" not in printed
