import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as run_lengths
from scipy.io import savemat

from echowatch.catalog.reviews import writing
from echowatch.catalog.reviews.records import Part, ReviewVerdict
from echowatch.detectors.insects.heatmap import ROW_EDGES_M
from echowatch.errors import BadInput
from echowatch.simulate.eiscat.files import madrigal_file
from echowatch.simulate.eiscat.mesosphere import Layer
from echowatch.simulate.insects.files import netcdf_file
from echowatch.training.datasets.pmse import pictures
from echowatch.training.datasets.store import UNLABELLED, load_dataset, split_groups, write_dataset
from tests.insects import nights
from tests.pmse.runs import run_of, sky
from tests.spread_f import files
from tests.training.support import run, soundings


def made(folder, stream, *arguments, status=0):
    run("dataset", stream, *arguments, "--out", folder / "set", status=status)
    return load_dataset(folder / "set").samples


@given(st.integers(3, 60), st.integers(0, 99))
def test_no_split_is_empty_and_a_group_stays_in_its_split_as_a_dataset_grows(count, seed):
    groups = [f"night {index}" for index in range(400)]
    few, more, most = (split_groups(dict.fromkeys(groups[:size], ()), seed) for size in (count, 200, 400))
    assert set(few.values()) == {"train", "validation", "test"} and more.items() <= most.items()
    rare = [group for group in groups if most[group] == "train"][:2]
    splits = split_groups({group: {"normal", *["spread-f"] * (group in rare)} for group in groups}, seed)
    assert sorted(splits[group] for group in rare) == ["test", "train"]


def test_datasets_merge_and_a_damaged_one_is_named(tmp_path):
    for name, samples in (("a", soundings()[:8]), ("b", soundings()[6:12])):
        write_dataset(tmp_path / name, "spread-f", samples, {"what": name, "labels": "exact", "licence": "none"})
    assert len(made(tmp_path, "spread-f", tmp_path / "a", tmp_path / "b")) == 12
    with pytest.raises(BadInput, match="for spread-f, not for pmse"):
        made(tmp_path, "pmse", tmp_path / "a")
    write_dataset(tmp_path / "c", "spread-f", soundings()[:1], {})
    next((tmp_path / "c/samples").iterdir()).write_bytes(b"PK\x03\x04")
    with pytest.raises(BadInput, match="not a readable sample"):
        _ = load_dataset(tmp_path / "c").samples[0].input


def test_reviews_label_soundings_and_the_later_one_holds(bench):
    bench.feed(files.night("SUSNSSNU"))
    with pytest.raises(BadInput, match="no reviews"):
        made(bench.folder, "spread-f", "--home", bench.folder)
    first, second = (event["id"] for event in bench.events())
    with bench.catalog.transaction() as db:
        writing.review_event(db, first, ReviewVerdict.REJECTED)
        writing.review_event(db, second, ReviewVerdict.CONFIRMED)
        for minutes, present in ((75, False), (90, True), (45, True)):
            last = writing.review_sounding(
                db, "spread-f", "JI91J", files.MIDNIGHT.timestamp() + 60 * minutes, "spread-f", present
            )
        writing.undo_review(db, last)
    labels = {sample.name[-9:-4]: sample.label for sample in made(bench.folder, "spread-f", "--home", bench.folder)}
    assert labels == {"00:00": "normal", "00:30": "normal", "01:00": "spread-f", "01:15": "normal", "01:30": "spread-f"}


def test_reviews_label_only_their_own_columns_of_pmse(new_bench, pmse_engine):
    bench, picture = new_bench(pmse_engine), sky([Layer(10, 50), Layer(80, 110), Layer(140, 170)], records=240)
    bench.feed({"run.hdf5": madrigal_file(a_run := run_of(picture))})
    confirmed, rejected, _ = bench.events()
    with bench.catalog.transaction() as db:
        writing.review_event(db, confirmed["id"], ReviewVerdict.CONFIRMED)
        writing.review_event(db, rejected["id"], ReviewVerdict.REJECTED)
        writing.add_missed_event(db, "pmse", "TRO-VHF", "pmse", [Part(*a_run.edges[[200, 210]], 82_000, 84_000)])
    samples = made(bench.folder, "pmse", "--home", bench.folder)
    true, false, missed = pictures(samples)
    first = np.abs(picture.log_density - true.log_density[:, :1]).sum(axis=0).argmin()
    exact = picture.pmse[:, first : first + true.pmse.shape[1]]
    assert (true.pmse & exact).sum() / (true.pmse | exact).sum() > 0.6
    assert 20 < false.pmse.shape[1] < 40 and not false.pmse.any()
    assert np.array_equal(missed.pmse, np.tile(np.abs(missed.altitude_km[:, None] - 83) <= 1, 10))
    assert all((sample.arrays["mask"][:, :16] == UNLABELLED).all() for sample in samples)


def test_an_unreviewed_insect_layer_is_never_taught_as_absent(new_bench, insect_engine):
    bench, t = new_bench(insect_engine), nights.hours(6)
    bench.feed({"night.nc": netcdf_file(nights.night(nights.layer(t, 1, 5, 500) + nights.layer(t, 3, 5.5, 1100)))})
    lower, _ = bench.events()
    with bench.catalog.transaction() as db:
        writing.review_event(db, lower["id"], ReviewVerdict.CONFIRMED)
    samples = made(bench.folder, "insects", "--home", bench.folder)
    assert sum(sample.arrays["labelled"].sum() for sample in samples) * 132 / 3600 == pytest.approx(2, abs=0.3)
    for sample in samples:
        (mask,) = sample.arrays["masks"]
        assert ROW_EDGES_M[np.nonzero(mask)[0]].mean() == pytest.approx(500, abs=25)


def test_the_pmse_authors_layout_comes_back_as_it_was(tmp_path):
    picture = sky([Layer(30, 200)], records=230, gates=46)
    for day in range(1, 5):
        name = f"MAD6400_2010-07-0{day}_manda_60"
        for part in ("Complete/data", "Complete/label", "Train/label", "Test/label"):
            (tmp_path / part).mkdir(parents=True, exist_ok=True)
        savemat(tmp_path / f"Complete/data/{name}.mat", {"AN_modified": picture.log_density[::-1]})
        marks = picture.pmse[::-1].astype(np.uint8)
        Image.fromarray(3 - 2 * marks).save(tmp_path / f"Complete/label/{name}.png")
        Image.fromarray(marks[:, :30]).save(tmp_path / f"Test/label/{name}_0_30.png")
        Image.fromarray(marks[:, 30:]).save(tmp_path / f"Train/label/{name}_30_230.png")
    by_day = made(tmp_path, "pmse", tmp_path)
    assert len({(sample.group, sample.split) for sample in by_day}) == len(pictures(by_day)) == 4
    assert all(np.allclose(*pair) for pair in zip(pictures(by_day)[0], picture, strict=True))
    training = [sample for sample in made(tmp_path, "pmse", tmp_path, "--published-split") if sample.split == "train"]
    assert [np.array_equal(each.pmse, picture.pmse[:, 30:]) for each in pictures(training)] == [True] * 4


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
def test_coco_annotations_of_counts_and_of_pictures_agree(tmp_path, caplog):
    night = nights.night(nights.layer(nights.hours(6), 1, 5, 500))
    grey = night.values.T[::-1].astype(np.uint8)
    (tmp_path / "counts.nc").write_bytes(netcdf_file(night))
    Image.fromarray(grey).save(tmp_path / "grey.png")
    colour = cv2.applyColorMap(grey * np.uint8(5), cv2.COLORMAP_JET)
    cv2.imwrite(str(tmp_path / "colour.png"), np.where(grey[..., None], colour, 255))
    height, width = grey.shape
    polygon = [[55, 120, 273, 120, 273, 130, 55, 130]]
    (encoded,) = run_lengths.frPyObjects(polygon, height, width)
    shapes = (polygon, encoded | {"counts": encoded["counts"].decode()}, polygon, polygon)
    names = ("counts.png", "grey.png", "colour.png", "absent.png")
    coco = {
        "images": [{"id": i, "file_name": name, "height": height, "width": width} for i, name in enumerate(names)],
        "annotations": [{"id": i, "image_id": i, "category_id": 7, "segmentation": s} for i, s in enumerate(shapes)],
        "categories": [{"id": 7, "name": "Insect Layer"}],
    }
    (tmp_path / "all.json").write_text(json.dumps(coco))
    plain = made(tmp_path, "insects", tmp_path / "all.json", status=1)
    assert "absent.png" in caplog.text and "--peak-count" in caplog.text
    scaled = made(tmp_path, "insects", tmp_path / "all.json", "--peak-count", 51, status=1)
    for name, samples in (("counts", plain), ("grey", plain), ("colour", scaled)):
        own = [sample for sample in samples if sample.name.startswith(name)]
        inside = np.concatenate([s.input[0][mask] for s in own for mask in s.arrays["masks"]])
        assert len({sample.group for sample in own}) == 1
        assert inside.size == pytest.approx(109 * 5, rel=0.03) and inside.mean() == pytest.approx(6.7, abs=0.3)
