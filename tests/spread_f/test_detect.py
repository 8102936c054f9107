import csv

import numpy as np
import pytest
from PIL import Image

from echowatch.detectors.spread_f.scaling import VALUES
from tests.spread_f import files
from tests.spread_f.files import picture
from tests.support.daemon import detect, echowatch
from tests.support.files import write
from tests.support.poison import poisoned


def test_one_line_per_input_in_order(tmp_path):
    write(tmp_path, files.night("SNU") | {"zz.png": b"", "JI91J_2022001000000_EDP.PNG": files.picture("N")})
    spread, normal, unsure, empty = detect("spread-f", tmp_path, status=1)
    assert [r["verdict"] for r in (spread, normal, unsure)] == ["spread-f", "normal", "unsure"]
    (found,) = spread["detections"]
    assert (found["kind"], found["start"], found["end"]) == ("spread-f", "2022-01-01T00:00:00Z", "2022-01-01T00:15:00Z")
    assert found["score"] > 0.9 > 0.1 > normal["score"] and found["spread_type"] in ("strong", "range")
    assert found["spread_type_basis"] == "measured widths"
    assert "too few echoes" in unsure["reason"] and not unsure["detections"]
    assert (empty["status"], empty["reason"], empty["detections"]) == ("rejected", "the file is empty", [])


def test_a_normal_sounding_is_scaled_and_one_without_axes_is_not(tmp_path):
    bare = files.saved(Image.fromarray(~files.sweep().lit[::-1]).resize((500, 500)))
    scaled, unscaled = detect("spread-f", write(tmp_path, {"a.RSF": files.digisonde(files.sweep()), "b.png": bare}))
    assert scaled["foF2_mhz"] == pytest.approx(files.sweep().ionosphere.fo_f2, abs=0.1)
    assert scaled["scaled_from"]["foF2_mhz"] == "echoes" and "labels" not in scaled
    assert unscaled["verdict"] == "normal" and [unscaled[name] for name in VALUES] == [None] * 6


def test_reported_heights_are_those_of_the_spread(tmp_path):
    sweep = files.sweep("range")
    (report,) = detect("spread-f", write(tmp_path, {"JI91J.RSF": files.digisonde(sweep)}))
    truth_km = np.quantile(sweep.sounder.heights[np.nonzero(sweep.f_echoes)[0]], (0.02, 0.98))
    assert report["detections"][0]["bottom_m"] / 1000 == pytest.approx(truth_km[0], abs=20)
    assert report["detections"][0]["top_m"] / 1000 == pytest.approx(truth_km[1], abs=80)


@pytest.mark.parametrize(
    "name", ["image/JI91J_2022001000000.SAO", "scaled/JI91J_2022001000000.SAO", "image/JI91J_2022001.sao"]
)
def test_scaled_values_beside_a_sounding_are_attached(tmp_path, name):
    write(tmp_path, {f"image/{files.name_at(0)}": files.picture("S"), name: files.sao()})
    sounding, scaled = detect("spread-f", tmp_path / "image" / files.name_at(0), tmp_path / name)
    assert (sounding["foF2_mhz"], sounding["detections"][0]["hF_km"]) == (7.25, 262.5)
    assert (sounding["scaled_from"]["hF_km"], sounding["scaled_from"]["range_spread_km"]) == ("sao", "echoes")
    assert (scaled["status"], scaled["reason"]) == ("unusable", "it holds scaled values but no echoes")


def test_an_undated_picture_is_classified_without_a_made_up_time(tmp_path):
    (report,) = detect("spread-f", write(tmp_path, {"ionogram.png": files.picture("S")}))
    assert (report["verdict"], report["time"], report["detections"][0]["start"]) == ("spread-f", None, None)


def test_quicklooks_overwrite_neither_inputs_nor_each_other(tmp_path):
    write(tmp_path, {"a.png": files.picture("S"), "a.RSF": files.digisonde(files.sweep())})
    for _ in range(2):
        assert len(detect("spread-f", tmp_path, "--out", tmp_path)) == 2
    assert (tmp_path / "a.png").read_bytes() == files.picture("S")
    assert [Image.open(path).width > 640 for path in tmp_path.glob("*.quicklook.png")] == [True, True]


def test_heavy_noise_is_unsure(tmp_path):
    page = np.array(Image.open(write(tmp_path, {"a.png": files.picture("N")}) / "a.png"))
    page[52:519, 162:639][np.random.default_rng(0).random((467, 477)) < 0.4] = (255, 0, 49)
    Image.fromarray(page).save(tmp_path / "a.png")
    (report,) = detect("spread-f", tmp_path)
    assert report["verdict"] == "unsure" and "noise" in report["reason"]


def test_plain_output_keeps_a_name_as_text(tmp_path):
    output = echowatch("detect", "spread-f", write(tmp_path, {"\x1b[2J.png": files.picture("S")})).stdout
    assert "\x1b" not in output and "\\x1b[2J.png: spread-f" in output


def test_the_shipped_model_has_not_regressed_on_pictures_it_trained_on(ionograms):
    with (ionograms / "labels.csv").open() as file:
        labels = {str(ionograms / row["path"]): row["label"] for row in csv.DictReader(file)}
    assert {report["path"]: report["verdict"] for report in detect("spread-f", *labels)} == labels


def test_a_noisy_real_sounding_is_not_called_spread(ionograms):
    (report,) = detect("spread-f", *ionograms.glob("digisonde_raw/*.RSF"))
    assert report["verdict"] in ("normal", "unsure")


def test_instruments_that_the_model_never_saw(ionograms):
    quiet = detect(
        "spread-f", ionograms / "grahamstown_dps4d_txt", ionograms / "jicamarca_vipir", *ionograms.glob("shig*/201806*")
    )
    assert [report["verdict"] for report in quiet] == ["normal"] * 7
    assert detect("spread-f", ionograms / "shigaraki_txt/201808032200_ionogram.txt")[0]["verdict"] == "spread-f"


def test_a_file_that_crashes_or_hangs_its_reader_is_rejected_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", poisoned(tmp_path))
    paths = [tmp_path / f"{name}.png" for name in ("a", "b_segfault", "c", "d_hang", "e")]
    for path in paths:
        path.write_bytes(picture("N"))
    reports = detect("spread-f", *paths, "--hang-seconds", 3, status=1)
    assert [each["reason"] for each in reports] == [None, "its reader died", None, "its reader hung for 3 s", None]
