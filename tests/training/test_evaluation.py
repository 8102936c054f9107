import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as run_lengths
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.stats import binomtest, mannwhitneyu

from echowatch.detectors.insects.heatmap import COLUMNS, ROWS
from echowatch.detectors.insects.instances import KINDS
from echowatch.detectors.spread_f.verdict import verdict_from
from echowatch.engines.bundle import write_bundle
from echowatch.training.datasets.store import Sample, write_dataset
from echowatch.training.evaluation.insects import InstanceMask, match, mean_precisions
from echowatch.training.evaluation.pictures import write_sheet
from echowatch.training.evaluation.report import NothingHeldOut, estimate, mcnemar
from echowatch.training.evaluation.scorer import Proportion, scorer_for
from echowatch.training.insects.recipe import target_maps
from tests.training.support import run, soundings


def test_average_precision_is_cocos():
    rng = np.random.default_rng(0)

    def blob(row, column, kind):
        mask = np.zeros((40, 60), bool)
        mask[row : row + 12, column : column + 20] = rng.random((12, 20)) < 0.95
        return InstanceMask(KINDS[kind], mask, rng.random())

    places = [rng.integers((3, 3, 0), (24, 36, 2), (count, 3)) for count in rng.integers(0, 5, 12)]
    truths = [[blob(*place) for place in picture] for picture in places]
    found = [[blob(*p + rng.integers((-3, -3, 0), (4, 4, 1))) for p in (*picture[1:], (9, 9, 0))] for picture in places]
    stats = np.concatenate([match(*pair) for pair in zip(truths, found, strict=True)])
    for by, way in (("mask", "segm"), ("box", "bbox")):
        reference = COCOeval(as_coco(truths), as_coco(found), way)
        for stage in (reference.evaluate, reference.accumulate, reference.summarize):
            stage()
        assert 0.05 < reference.stats[0] < 0.9 and mean_precisions(stats, by) == pytest.approx(reference.stats[:2])


def as_coco(pictures):
    coco, annotations = COCO(), []
    for image, (kind, mask, score) in ((i, each) for i, picture in enumerate(pictures) for each in picture):
        shape = run_lengths.encode(np.asfortranarray(mask, np.uint8))
        ids = {"id": len(annotations) + 1, "image_id": image, "category_id": KINDS.index(kind), "iscrowd": 0}
        annotations.append(ids | {"segmentation": shape, "bbox": run_lengths.toBbox(shape), "area": 1, "score": score})
    images = [{"id": index, "height": 40, "width": 60} for index in range(len(pictures))]
    coco.dataset = {"images": images, "categories": [{"id": i} for i in range(3)], "annotations": annotations}
    coco.createIndex()
    return coco


def test_the_spread_f_papers_own_counts_give_its_scores():
    rows = np.repeat([(1, 1), (0, 0), (0, 1), (1, 0)], (1170, 649, 59, 172), axis=0)
    scores = (rows[:, 1] + np.random.default_rng(0).random(len(rows))).round(1)
    metrics = scorer_for("spread-f").metrics(np.column_stack([rows, scores]))
    assert [round(float(metrics[name]), 2) for name in ("accuracy", "precision", "recall")] == [0.89, 0.95, 0.87]
    assert metrics["auc"] == pytest.approx(
        mannwhitneyu(scores[rows[:, 0] == 1], scores[rows[:, 0] == 0])[0] / 1342 / 708
    )


def test_a_perfect_proportion_has_an_interval_and_one_night_is_not_significant():
    wilson = binomtest(20, 20).proportion_ci(method="wilson")
    assert estimate(Proportion(20, 20), np.ones(9))["interval_95"] == pytest.approx(wilson, abs=1e-4)
    one_night, many = mcnemar(np.array([[2, 14, 50]])), mcnemar(np.array([[1, 0, 3]] * 2 + [[0, 1, 3]] * 14))
    assert one_night["p_exact"] == many["p_exact"] == pytest.approx(binomtest(2, 16).pvalue, rel=0.01)
    assert one_night["p_by_group"] > 0.3 and many["p_by_group"] == pytest.approx(0.0027, abs=1e-4)
    assert mcnemar(np.array([[0, 0, 5]]))["p_exact"] == 1


def test_an_insect_samples_own_targets_score_perfectly(tmp_path):
    masks = np.zeros((2, ROWS, COLUMNS), bool)
    masks[0, 40:48, 60:150] = masks[1, 6:50, 40:56] = True
    arrays = {"input": np.ones((5, ROWS, COLUMNS), np.float32), "masks": masks, "kinds": np.arange(2)}
    sample, scorer = Sample("night", "night", arrays | {"labelled": np.arange(COLUMNS) < 192}), scorer_for("insects")
    outputs = {"maps": target_maps(sample)}
    assert scorer.metrics(scorer.score(sample, outputs).stats)["mask_map"] == 1
    outputs["maps"][1] = 0
    assert scorer.score(sample, outputs).right.tolist() == [True, False]
    sheets = [
        write_sheet(tmp_path, "a", "", [replace(each, caption="")]).read_bytes()
        for each in scorer.panels(sample, outputs)
    ]
    assert len(set(sheets)) == 2


def test_evaluate_counts_mistakes_draws_them_and_leaves_out_what_was_learned(tmp_path, spread_f_engine):
    def is_clear_and_right(sample):
        outputs = {name: rows[0] for name, rows in spread_f_engine.run(sample.input[None]).items()}
        return verdict_from(sample.input, outputs).name == sample.label != "unsure"

    clear = list(filter(is_clear_and_right, soundings()))
    mislabelled = replace(clear[-1], name="../odd one", label={"normal": "spread-f"}.get(clear[-1].label, "normal"))
    write_dataset(tmp_path / "set", "spread-f", [*clear[:-1], mislabelled], {})
    command = ("evaluate", "--data", tmp_path / "set", "--split", "all", "--json")
    report = json.loads(run(*command, "--out", tmp_path / "worst"))
    accuracy = report["models"][0]["metrics"]["accuracy"]
    assert (accuracy["count"], accuracy["of"], report["resampled"]) == (len(clear) - 1, len(clear), "groups")
    assert accuracy["interval_95"][0] < accuracy["value"] < accuracy["interval_95"][1]
    (picture,) = (tmp_path / "worst").iterdir()
    assert "odd-one" in picture.name and Image.open(picture).width > 900

    def having_learned(groups):
        b = spread_f_engine.bundle
        write_bundle(tmp_path / "model", b.onnx, b.card | {"learned_from": groups}, b.probe_input, b.probe_outputs)
        return (*command, "shipped", tmp_path / "model")

    pair = json.loads(run(*having_learned([mislabelled.group])))
    assert [model["metrics"]["accuracy"]["value"] for model in pair["models"]] == [1, 1]
    assert pair["learned_from_and_left_out"] == len(clear) - pair["samples"] > 0 and pair["mcnemar"]["p_exact"] == 1
    with pytest.raises(NothingHeldOut, match="--include-seen"):
        run(*having_learned([sample.group for sample in clear]))
    assert "NOT HELD OUT" in run(*command[:-1], tmp_path / "model", "--include-seen")
