import json

import numpy as np
import pytest

from echowatch.errors import BadInput
from echowatch.simulate.sar.feed import BOX
from echowatch.simulate.sar.product import tiff
from echowatch.training.datasets.store import load_dataset
from tests.land_cover import scenes
from tests.training.support import run


def test_scenes_become_tiles_that_can_be_scored_and_explained(tmp_path, caplog):
    terrain = scenes.terrain(tmp_path)
    scenes.write(tmp_path / "in", scenes.zipped() | dict.fromkeys(scenes.zipped(1), b"cut short"))
    forest = scenes.write(tmp_path, {"corine.tif": tiff(np.full((9, 9), 311, np.uint16), (15, 58, 16, 59))})
    make = (
        "dataset",
        "land-cover",
        tmp_path / "in",
        "--labels",
        forest,
        "--dem",
        terrain.dem,
        "--geoid",
        terrain.geoid,
    )
    run(*make, "--bbox", ",".join(map(str, BOX)), "--out", tmp_path / "set", status=1)
    samples = load_dataset(tmp_path / "set").samples
    assert "left out" in caplog.text and {3} <= set(np.unique([s.arrays["labels"] for s in samples])) <= {0, 3}

    score = ("evaluate", "--split", "all", "--data", tmp_path / "set")
    report = json.loads(run(*score, "--json", "--out", tmp_path / "worst", "--worst", 1))
    metrics = report["models"][0]["metrics"]
    assert metrics["iou_forest"]["value"] == pytest.approx(
        np.mean(scenes.landscape(False, False).classes == 3), abs=0.15
    )
    assert metrics["iou_water"]["value"] is None and len(report["worst_cases"]) == 1
    assert run("explain", "land-cover", tmp_path / "set", "--limit", 1, "--out", tmp_path).count(".relevance.png") == 1

    run(*make, "--no-speckle-filter", "--out", tmp_path / "set", status=1)
    with pytest.raises(BadInput, match="needs speckle_filter True"):
        run(*score)
