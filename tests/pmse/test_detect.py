import io
from datetime import UTC, datetime

import h5py
import numpy as np
import pytest
from PIL import Image
from scipy.io import netcdf_file

from echowatch.simulate.eiscat.files import guisdap_files, level3_file, madrigal_file
from echowatch.simulate.eiscat.mesosphere import Layer
from echowatch.training.pmse import scores
from echowatch.training.pmse.labelled import read_split
from tests.pmse.runs import part_of, run_of, sky, tar_gz
from tests.support.daemon import detect
from tests.support.files import write

TWO_LAYERS = sky([Layer(10, 70, 87), Layer(20, 60, 82.5)])


def minutes(report, edge):
    return [
        (datetime.fromisoformat(found[edge]).timestamp() - run_of(TWO_LAYERS).start) / 60
        for found in report["detections"]
    ]


def test_one_event_across_midnight_with_its_measures_and_files(tmp_path):
    run = run_of(TWO_LAYERS)
    (report,) = detect("pmse", write(tmp_path / "in", {"run.hdf5": madrigal_file(run)}), "--out", tmp_path)
    (found,), truth = report["detections"], TWO_LAYERS.pmse
    assert (minutes(report, "start"), minutes(report, "end")) == (
        [pytest.approx(10, abs=1)],
        [pytest.approx(70, abs=1)],
    )
    heights_m = 1000 * run.altitude_km[np.nonzero(truth)[0]]
    measured = [found[name] for name in ("bottom_m", "mean_altitude_m", "top_m")]
    assert measured == pytest.approx([heights_m.min(), heights_m.mean(), heights_m.max()], abs=700)
    assert (found["layers"], found["thickness_m"]) == (2, pytest.approx(2000, abs=700))
    assert found["peak_density_m3"] == pytest.approx(10 ** run.log_density[truth].max(), rel=0.01)
    assert found["mean_density_m3"] == pytest.approx(np.mean(10 ** run.log_density[truth]), rel=0.3)
    with netcdf_file(tmp_path / "run.nc", mmap=False) as file:
        mask = file.variables["mask"][:].T == 1
        assert file.variables["mask"].dimensions == ("time", "altitude")
        np.testing.assert_allclose(file.variables["altitude"][:], 1000 * run.altitude_km, atol=0.1)
        np.testing.assert_array_equal(file.variables["time_bounds"][:, 0], run.edges[:-1])
    assert (mask & truth).sum() / (mask | truth).sum() > 0.75
    assert Image.open(tmp_path / "run.quicklook.png").width > 1000


def test_every_format_gives_the_same_event(tmp_path):
    run = run_of(TWO_LAYERS)
    results = write(tmp_path / "results", guisdap_files(run) | {"plot.png": b"", "gfd_setup.m": b"", "notes.txt": b""})
    others = write(
        tmp_path / "others",
        {"a.hdf5": madrigal_file(run), "b.hdf5": level3_file(run), "c.tar.gz": tar_gz(guisdap_files(run))},
    )
    reports = detect("pmse", results, others)
    assert len(reports) == 4 and reports[0]["detections"]
    assert all(report["detections"] == reports[0]["detections"] for report in reports)


def test_integrations_from_seconds_to_minutes_and_other_gates(tmp_path):
    forms = [(4.8, 56), (24, 46), (48, 60), (59, 22), (120, 56), (300, 56), (60, 34), (60, 130)]
    files = {
        f"{index}.hdf5": madrigal_file(run_of(sky([Layer(30, 90)], round(7200 / record_s), gates, record_s), record_s))
        for index, (record_s, gates) in enumerate(forms)
    }
    for (record_s, _), report in zip(forms, detect("pmse", write(tmp_path, files)), strict=True):
        slack = max(2, record_s / 60)
        assert minutes(report, "start") + minutes(report, "end") == pytest.approx([30, 90], abs=slack), report
        assert report["observed_s"] == pytest.approx(7200, abs=record_s)


def test_moving_gates_gaps_and_missing_values(tmp_path):
    with h5py.File(buffer := io.BytesIO(madrigal_file(run_of(TWO_LAYERS))), "r+") as file:
        table, rng = file["Data/Table Layout"][()], np.random.default_rng(0)
        table["gdalt"] += rng.uniform(-0.4, 0.4, 120).repeat(56)
        table["ne"][(rng.random(len(table)) < 0.02) | (table["recno"] == 100)] = np.nan
        del file["Data/Table Layout"]
        file["Data/Table Layout"] = table[(table["recno"] < 40) | (table["recno"] > 44)]
    (report,) = detect("pmse", write(tmp_path, {"a.hdf5": buffer.getvalue()}))
    assert minutes(report, "start") + minutes(report, "end") == pytest.approx([10, 70], abs=2)
    assert report["observed_s"] == (120 - 5 - 1) * 60


def test_flicker_does_not_split_and_specks_and_winter_layers_are_not_events(tmp_path):
    heated, specks = sky([Layer(10, 100, heated=True)]), sky()
    heated.log_density[:, 10:100:4] = specks.log_density[:, 10:100:4]
    specks.log_density[28, 20:23] = specks.log_density[20:30, 60] = specks.log_density[30:32, 90:92] = 12.5
    january = run_of(TWO_LAYERS, start=datetime(2021, 1, 10, tzinfo=UTC).timestamp())
    files = {f"{i}.hdf5": madrigal_file(run) for i, run in enumerate((run_of(heated), run_of(specks), january))}
    reports = detect("pmse", write(tmp_path, files))
    assert [len(report["detections"]) for report in reports] == [1, 0, 0]
    assert "season" in reports[2]["reason"]


def test_coarse_gates_are_unusable_but_still_drawn(tmp_path):
    coarse = madrigal_file(run_of(sky([Layer(10, 70, thickness_km=4)], gates=15)))
    (report,) = detect("pmse", write(tmp_path / "in", {"a.hdf5": coarse}), "--out", tmp_path)
    assert (report["status"], report["detections"], report["observed_s"]) == ("unusable", [], 0)
    assert "coarser than 1.2 km" in report["reason"] and (tmp_path / "a.quicklook.png").exists()


def test_few_false_events_on_simulated_days(pmse_engine):
    assert sum(scores.false_events(pmse_engine, days=4, seed=3)["false_events"].values()) < 4


def test_every_real_sample_is_too_coarse_or_named_for_what_it_is(eiscat, tmp_path):
    reports = detect("pmse", eiscat / "geospacelab", eiscat / "sartipzadeh", "--out", tmp_path, status=1)
    (rejected,) = (report for report in reports if report["status"] != "unusable")
    assert "V216" in rejected["path"] and "velocity" in rejected["reason"]
    assert len(reports) == 31 and not any(report["detections"] for report in reports)
    assert all("coarser" in report["reason"] for report in reports if report is not rejected)


@pytest.fixture(scope="module")
def pieces(eiscat):
    return read_split(eiscat / "domben2023", "Train") + read_split(eiscat / "domben2023", "Validation")


def test_the_shipped_model_has_not_regressed_on_pictures_it_trained_on(pmse_engine, pieces):
    assert scores.iou(scores.overlap(pmse_engine, pieces)) > 0.75


def test_real_echoes_in_january_and_real_stretches_without_echoes_give_no_event(pieces, tmp_path):
    runs = []
    for piece in pieces:
        runs.append(run_of(piece.picture, start=piece.day.replace(month=1).timestamp()))
        edges = np.flatnonzero(np.diff(piece.picture.pmse.any(axis=0), prepend=True, append=True)).reshape(-1, 2)
        # The 2015 days are those with precipitation.
        runs += [part_of(piece.as_run(), a, b) for a, b in edges if piece.day.year == 2015 and b - a >= 10]
    reports = detect("pmse", write(tmp_path, {f"{i}.hdf5": madrigal_file(run) for i, run in enumerate(runs)}))
    assert len(runs) >= len(pieces) + 4
    assert [report["detections"] for report in reports if report["detections"]] == []
