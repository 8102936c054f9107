"""Cloudnet's files, made up here so that each shows one thing: saturation, cloud, rain, reflectivity or weather."""

from dataclasses import replace
from itertools import permutations

import netCDF4
import numpy as np
import pytest

from echowatch.core.sun import minutes_from
from echowatch.detectors.insects.detector import InsectDetector
from echowatch.detectors.insects.heatmap import Heatmap, network_input
from echowatch.detectors.insects.instances import LAYER, STEP_S, Instance
from echowatch.detectors.insects.quicklook import draw_heatmap
from echowatch.detectors.insects.screening import screened
from echowatch.detectors.insects.tracker import InstanceTracker
from echowatch.detectors.windows import all_findings, detect_observations
from echowatch.errors import BadInput
from echowatch.ingest.insects.reader import read_matrix
from echowatch.ingest.insects.scans import Instrument, decibels, decode
from echowatch.simulate.insects.files import netcdf_file
from echowatch.simulate.insects.radar import Recording
from echowatch.training.insects.scores import as_presence, detect_file
from tests.insects.nights import EVENING
from tests.support.daemon import detect

Z = np.arange(120.0, 3000, 30)
RADAR = Instrument(tuple(Z), latitude=37.3, longitude=118.65, reflectivity=True)
# Eight hours from 22:30 at the site, across the end of a window.
START = EVENING // 30 * 30 + 4 * 3600 + 30 * np.arange(960.0)
T = ((START - START[0]) / 3600)[:, None]
SPARSE, DENSE = 0.3 * np.exp(-Z / 900) + 0 * T, 8 / (1 + np.exp((Z - 1200) / 60)) + 0 * T


def layer(height, peak, first=1.0, last=5.0):
    return peak * np.exp2(-(((Z - height) / 60) ** 2)) * ((first <= T) & (last > T))


def sky(expected, seed=0):
    """Each insect has an echo of about -30 dBZ."""
    rng = np.random.default_rng(seed)
    values = rng.poisson(expected) * 1e-3 * rng.lognormal(0, 0.5, expected.shape)
    return Recording(RADAR, START, 30.0, values, np.zeros(len(START), bool), [])


def part(recording, scans):
    return replace(recording, start=recording.start[scans], values=recording.values[scans], rain=recording.rain[scans])


@pytest.fixture
def saved(tmp_path):
    def saved(recording, change=lambda file: None):
        (path := tmp_path / "day.nc").write_bytes(netcdf_file(recording))
        with netCDF4.Dataset(path, "a") as file:
            change(file)
        return path

    return saved


@pytest.fixture
def judge(insect_engine):
    def judge(path):
        coverage, parts = all_findings(detect_observations(InsectDetector(), insect_engine, read_matrix(path)))
        return coverage, [event.summary for event in InstanceTracker().join(parts, [], np.inf)]

    return judge


def hours_by_outcome(coverage):
    outcomes = {each.outcome for each in coverage}
    return {name: sum(each.end - each.start for each in coverage if each.outcome == name) / 3600 for name in outcomes}


def test_a_saturated_column_is_not_a_quiet_sky(saved, judge):
    coverage, _ = judge(saved(as_presence(sky(np.where(T < 3, DENSE, SPARSE)))))
    assert hours_by_outcome(coverage).get("saturated") == pytest.approx(3, abs=0.2)
    first, last = coverage[0], coverage[-1]
    assert not first.usable and "saturated" in first.reason and first.details["saturated_share"] > 0.95
    assert last.usable and last.details["saturated_share"] == 0 and 0 < last.details["mean_occupancy"] < 0.1


def test_a_layer_above_a_saturated_column_is_found_but_makes_no_time_usable(saved, judge):
    coverage, (event,) = judge(saved(as_presence(sky(DENSE + layer(1700, 3)))))
    assert event.details["mean_height_m"] == pytest.approx(1700, abs=30)
    assert hours_by_outcome(coverage) == {"saturated": 8}


def test_reflectivity_shows_a_layer_that_presence_hides_with_its_weather(saved, judge, tmp_path):
    recording = sky(DENSE + layer(600, 40))
    coverage, events = judge(saved(as_presence(recording)))
    assert not events and hours_by_outcome(coverage) == {"saturated": 8}
    assert InsectDetector().describe(coverage)["status"] == "unusable"
    (report,) = detect("insects", saved(recording), "--out", tmp_path / "out")
    (found,) = report["detections"]
    assert (report["observed_s"], report["saturated_s"]) == (8 * 3600, 0)
    assert found["mean_height_m"] == pytest.approx(600, abs=30) and found["mean_dbz"] == pytest.approx(-13.5, abs=1)
    weather = [found[name] for name in ("temperature_c", "wind_speed_m_s", "wind_from_deg")]
    assert weather == pytest.approx([20 - 6.5 * 0.6, 5 * 0.6, 233], abs=0.25, rel=0.005)
    with netCDF4.Dataset(tmp_path / "out/day.nc") as file:
        np.testing.assert_allclose(file["reflectivity"][:].filled(np.nan), decibels(recording.values), atol=0.051)


@pytest.mark.parametrize("product", ["classification", "categorize"])
@pytest.mark.parametrize(("height", "code", "bits"), [(600, 1, 1), (960, 4, 6)], ids=["in liquid cloud", "under ice"])
def test_insects_among_cloud_are_no_layer(saved, judge, product, height, code, bits):
    def add_cloud(file):
        name, value = ("category_bits", bits) if product == "categorize" else ("target_classification", code)
        file[name][::3, np.searchsorted(Z, height)] = value

    recording = sky(SPARSE + layer(600, 5))
    recording = recording if product == "categorize" else as_presence(recording)
    assert len(judge(saved(recording))[1]) == 1
    coverage, events = judge(saved(recording, add_cloud))
    assert not events
    assert all("cloud" in (each.reason or "") for each in coverage) == (height == 960)


@pytest.mark.parametrize(
    ("expected", "hours", "rain_hours", "is_kept"),
    [
        (SPARSE + layer(1100, 3), (2, 2.8), [], True),
        (SPARSE + layer(1100, 3), (2, 2.7), [1.8, 2.8], False),
        (SPARSE + layer(1100, 3), (2, 4), [1.8, 4.1], True),
        (SPARSE + layer(1100, 0.35), (2, 2.8), [], False),
        (SPARSE + layer(1100, 0.35), (1, 5), [], True),
        (DENSE, (2, 4), [], False),
    ],
    ids=["brief", "between showers", "long, between showers", "a wisp", "faint but long", "the top of the column"],
)
def test_which_of_the_networks_layers_are_believed(expected, hours, rain_hours, is_kept):
    recording, rain = as_presence(sky(expected)), (np.abs(T - rain_hours) < 0.15).any(axis=1)
    heatmap = Heatmap(recording.instrument, START, START + 30, rain, recording.values)
    steps = np.arange(*(round(hour * 3600 / STEP_S) for hour in hours))
    proposed = Instance(LAYER, steps, *(np.full(len(steps), value) for value in (1040.0, 1160.0, 0.95)))
    assert len(screened([proposed], network_input(heatmap, START[0]), heatmap, START[0])) == is_kept


def test_categorize_wins_in_any_order_and_as_it_grows(new_bench, insect_engine):
    recording = sky(DENSE + layer(600, 40))
    files = {"categorize.nc": netcdf_file(recording), "classification.nc": netcdf_file(as_presence(recording))}
    (alone := new_bench(insect_engine)).feed({"categorize.nc": files["categorize.nc"]})
    assert len(alone.events()) == 1
    for order in permutations(files):
        bench = new_bench(insect_engine)
        bench.feed({"categorize.nc": netcdf_file(part(recording, slice(333)))})
        for name in order:
            bench.feed({name: files[name]})
        assert bench.contents() == alone.contents()


def test_a_classification_serves_for_the_times_that_categorize_lacks(new_bench, insect_engine):
    recording, bench = sky(SPARSE + layer(900, 4)), new_bench(insect_engine)
    bench.feed({"a.nc": netcdf_file(as_presence(recording)), "b.nc": netcdf_file(part(recording, slice(360, None)))})
    (event,) = bench.events()
    assert event["temperature_c"] == pytest.approx(20 - 6.5 * 0.9, abs=0.2) and "occupancy" not in event
    assert bench.rows("SELECT sum(end - start) FROM coverage WHERE usable") == [(8 * 3600,)]


def test_an_unchanged_hour_of_a_grown_file_is_stored_alike(saved):
    early, whole = (read_matrix(saved(part(sky(SPARSE), slice(scans)))) for scans in (500, None))
    assert len(early) > 3 and early[:-1] == whole[: len(early) - 1]


def test_clutter_and_insects_without_reflectivity_are_missing(saved):
    def change(file):
        file.createVariable("quality_bits", "i1", ("time", "height"))[:] = 4 * (Z == 300) + 0 * T
        file["Z"][:, 2] = np.ma.masked

    (scans,) = decode(read_matrix(saved(sky(DENSE + 30), change)))
    assert Z[np.isnan(scans.values).any(axis=0)].tolist() == [180, 300]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda file: file["temperature"].setncattr("units", "degF"), "degF"),
        (lambda file: file["temperature"].setncattr("units", "degC"), "no possible value"),
        (lambda file: file.renameVariable("temperature", "other"), "no 'temperature'"),
    ],
)
def test_bad_weather_is_left_out_with_a_note(saved, change, cause):
    observations = read_matrix(saved(part(sky(SPARSE), slice(50)), change))
    assert cause in observations[0].note
    assert np.isfinite(decode(observations)[0].weather).all(axis=(0, 2)).tolist() == [False, True, True]


def test_insects_whose_reflectivity_is_impossible_give_presence_with_a_note(saved):
    observations = read_matrix(saved(sky(SPARSE), lambda file: file["Z"].setncattr("scale_factor", 100)))
    assert decode(observations)[0].instrument.presence and "only their presence" in observations[0].note


def test_echoes_without_a_category_and_unknown_classes_are_refused(saved):
    with pytest.raises(BadInput, match="no category"):
        read_matrix(saved(sky(SPARSE), lambda file: file["category_bits"].setncattr("scale_factor", 0)))
    with pytest.raises(BadInput, match="not Cloudnet's classes"):
        read_matrix(
            saved(as_presence(sky(SPARSE)), lambda f: f["target_classification"].setncattr("scale_factor", 0.1))
        )


def test_reflectivity_in_another_unit_is_refused(saved):
    with pytest.raises(BadInput, match="not in dBZ"):
        read_matrix(saved(sky(SPARSE), lambda file: file["Z"].setncattr("units", "mm6 m-3")))


def test_the_quicklook_marks_sunrise_where_the_position_is_known(saved, insect_engine):
    heatmap, _, coverage = detect_file(insect_engine, saved(sky(SPARSE)))
    axes = draw_heatmap(heatmap, [], "site", coverage).axes[0]
    (line,), (label,) = axes.lines, axes.texts
    assert label.get_text() == "sunrise"
    assert minutes_from("sunrise", line.get_xdata()[0] * 86_400, 37.3, 118.65) == pytest.approx(0, abs=0.1)
    nowhere = replace(heatmap, instrument=replace(RADAR, latitude=None))
    assert not draw_heatmap(nowhere, [], "site", coverage).axes[0].lines
