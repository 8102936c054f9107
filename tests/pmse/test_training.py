import json

import numpy as np
import torch
from PIL import Image
from scipy.io import savemat

from echowatch.detectors.pmse.scene import network_input
from echowatch.engines.bundle import load_bundle
from echowatch.engines.cpu import load_cpu_engine
from echowatch.simulate.eiscat.mesosphere import Layer
from echowatch.training.export import predict
from echowatch.training.loop import Schedule, fit
from echowatch.training.pmse.network import PmseNet, SmallUNet
from echowatch.training.pmse.recipe import loss, make_batch
from tests.pmse.runs import sky
from tests.support.daemon import echowatch

PICTURE = sky([Layer(10, 50)], records=64)


def test_the_network_learns(tmp_path):
    torch.manual_seed(0)
    member = SmallUNet()
    fit(member, lambda rng: make_batch(rng, [PICTURE], [PICTURE]), loss, Schedule(60, 1e-2), tmp_path / "checkpoint")
    planes = network_input(PICTURE.log_density, PICTURE.altitude_km)[None]
    mask = predict(PmseNet([member]), planes)["pmse"][0, 0, :56] > 0.5
    assert (mask & PICTURE.pmse).sum() / (mask | PICTURE.pmse).sum() > 0.7


def test_the_train_command_reads_the_authors_layout_and_makes_a_bundle(tmp_path):
    (tmp_path / "Complete/data").mkdir(parents=True)
    for split, first, last in (("Train", 0, 40), ("Validation", 40, 64)):
        (tmp_path / split / "label").mkdir(parents=True)
        for name in ("MAD6400_2010-07-07_manda_60", "MAD6400_2011-07-07_manda_60"):
            savemat(tmp_path / f"Complete/data/{name}.mat", {"AN_modified": PICTURE.log_density[::-1]})
            label = Image.fromarray(PICTURE.pmse[::-1, first:last].astype(np.uint8))
            label.save(tmp_path / f"{split}/label/{name}_{first}_{last}.png")
    printed = echowatch("train", "pmse", "--data", tmp_path, "--out", tmp_path / "bundle", "--effort", 0.001).stdout
    assert len(json.loads(printed)["real_days_held_out"]["iou_by_fold"]) == 2
    assert load_cpu_engine(load_bundle(tmp_path / "bundle")).bundle.card["scores"] == json.loads(printed)
