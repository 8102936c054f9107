import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import t

from echowatch.engines.bundle import CARD, write_bundle
from echowatch.errors import ConfigError
from echowatch.streams.registry import STREAMS
from echowatch.training.datasets.store import TEST, TRAIN, write_dataset
from echowatch.training.evaluation.comparison import Run, compare_runs
from echowatch.training.evaluation.report import NothingHeldOut
from echowatch.training.evaluation.scorer import scorer_for
from tests.papers.examples import pmse_piece, pmse_samples
from tests.training.support import run


@pytest.fixture
def data(tmp_path):
    (sample,) = pmse_samples(pmse_piece())
    samples = [replace(sample, group=f"day {day}", split=TEST if day else TRAIN) for day in range(4)]
    return write_dataset(tmp_path / "data", "pmse", samples, {"labels": "simulated"}).folder


def compare(data, *arguments, status=0):
    return run("compare", *arguments, "--data", data, "--work", data.with_name("work"), status=status)


def shipped_with(folder, **card):
    bundle = STREAMS["pmse"].bundle()
    return write_bundle(folder, bundle.onnx, bundle.card | card, bundle.probe_input, bundle.probe_outputs).folder


def test_rows_are_trained_once_for_each_seed_and_score_as_they_do_alone(data, tmp_path, monkeypatch):
    row, diverging = "pmse-unet steps=2", "pmse-unet learning_rate=1e30"
    rows = ("shipped", row, "--set", "width=1", "--set", "steps=3", "--seeds")
    assert diverging not in compare(data, diverging, *rows, 1, status=1)
    (card,) = tmp_path.glob(f"work/*/seed-0/{CARD}")
    written = card.stat().st_mtime_ns
    shipped, trained = json.loads(compare(data, *rows, 2, "--format", "json"))
    assert card.stat().st_mtime_ns == written and not list(card.parents[1].glob("*.work"))
    alone = [json.loads(run("evaluate", each, "--data", data, "--json")) for each in card.parents[1].iterdir()]
    assert len({report["models"][0]["sha256"] for report in alone}) == 2
    assert trained["iou"] == pytest.approx(
        np.mean([r["models"][0]["metrics"]["iou"]["value"] for r in alone]), abs=1e-4
    )
    assert trained["difference"] == pytest.approx(trained["iou"] - shipped["iou"], abs=2e-4)
    assert (shipped["seeds"], trained["seeds"], trained["steps"], trained["samples"]) == (1, 2, 2, 3)

    monkeypatch.setattr("echowatch.training.comparison.load_cpu_engine", None)  # no model is run again
    compare(data, *rows, 2, "--out", tmp_path / "table.csv")
    with (tmp_path / "table.csv").open() as file:
        assert [(each["model"], float(each["iou"])) for each in csv.DictReader(file)][1] == (row, trained["iou"])


def test_what_one_model_learned_from_is_left_out_of_every_row(data, tmp_path):
    model = shipped_with(tmp_path / "my model", learned_from=["day 1"])
    assert [row["samples"] for row in json.loads(compare(data, "shipped", model, "--format", "json"))] == [2, 2]
    assert "left out of every row: 1 samples" in compare(data, "shipped", model)


def test_only_a_metric_that_a_copied_model_cannot_affect_is_scored_on_its_data(data, tmp_path):
    part = {"metrics": ["iou_at_half"], "learned_from": ["day 1"]}
    model = shipped_with(tmp_path / "model", learned_from=["day 1", "day 2", "day 3"], independent=part)
    (row,) = json.loads(compare(data, model, "--metric", "iou_at_half", "--format", "json"))
    assert row["samples"] == 2 and "iou_at_half" in row and "iou" not in row
    with pytest.raises(NothingHeldOut, match=r"with the row .*model'"):
        compare(data, "pmse-unet", model)
    assert not list(tmp_path.glob("work/pmse-unet*"))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("tuned", "'tuned' is neither a model's folder nor a usable recipe"),
        ("pmse-unet objective=iou", "objective takes bce"),
        ("pmse-unet 'width", "quotation mark"),
        ("pmse-unet width=8 pretrained=yes", "width of 32 or 64"),
    ],
)
def test_a_wrong_row_is_named_before_anything_is_trained(data, row, message):
    with pytest.raises(ConfigError, match=message):
        compare(data, "pmse-unet", row)
    assert not data.with_name("work").exists()


def test_a_wrong_metric_stops_the_comparison_at_its_first_model(data):
    with pytest.raises(ConfigError, match="no metric called 'auc': choose from iou, dice"):
        compare(data, "shipped", "pmse-unet", "--metric", "auc")


def test_a_generator_is_no_row(data, monkeypatch):
    recipes = STREAMS["pmse"].training.recipes
    monkeypatch.setitem(recipes, "pmse-unet", recipes["pmse-unet"]._replace(detects=False))
    with pytest.raises(ConfigError, match="detects nothing"):
        compare(data, "pmse-unet")


def table(**rows):
    """Each row has, for each seed and day, the IoU in per cent."""

    def scored(days):
        stats = [np.array([[hits, 0, 100 - hits]] * 2) for hits in days]
        return Run(Path(), {}, [f"day {day}" for day in range(len(days))], stats, 1.0)

    return compare_runs({name: list(map(scored, seeds)) for name, seeds in rows.items()}, scorer_for("pmse"), "iou")


def test_when_only_the_seeds_differ_the_interval_is_students():
    (row,) = table(only=[[hits] * 6 for hits in (58, 60, 62)]).records
    assert (row["iou_low"], row["iou_high"]) == pytest.approx(t.interval(0.95, 2, 0.6, 0.02 / 3**0.5), abs=1e-3)
    assert row["iou_sd"] == 0.02


def test_a_gain_on_every_day_is_certain_although_the_days_differ():
    days = np.array([20, 40, 50, 60, 70, 90])
    first, better, mixed = table(first=[days], better=[days + 3] * 2, mixed=[days[::-1] + 3]).records
    assert first["iou_high"] - first["iou_low"] > 0.3 and "difference" not in first
    assert better["difference_low"] == better["difference_high"] == mixed["difference"] == 0.03
    assert mixed["difference_low"] < 0
