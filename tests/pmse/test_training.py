import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import savemat

from echowatch.detectors.pmse.scene import network_input
from echowatch.engines.bundle import load_bundle
from echowatch.engines.cpu import load_cpu_engine
from echowatch.simulate.eiscat.mesosphere import Layer
from echowatch.training.datasets.store import Sample
from echowatch.training.export import predict
from echowatch.training.loop import Schedule, fit
from echowatch.training.pmse import distilling
from echowatch.training.pmse.network import PmseNet, SmallUNet
from echowatch.training.pmse.recipe import loss, make_batch
from echowatch.training.run import TrainingPlan, train_on_samples
from echowatch.training.weights import recipe_of, restored_network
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


def test_the_pupil_learns_its_teachers_answers_rather_than_the_labels(tmp_path, pmse_engine, monkeypatch):
    monkeypatch.setattr(distilling, "ANSWERED_BATCHES", 8)
    teacher = restored_network(recipe_of(pmse_engine.bundle), pmse_engine.bundle)
    recipe = distilling.DistilledPmse(4, members=1, quick=True, teacher=teacher)
    unlabelled = Sample("a", "a", PICTURE._replace(pmse=PICTURE.pmse & False)._asdict())
    pupil = train_on_samples(TrainingPlan("pupil", recipe, changes={"steps": 120}), [unlabelled], tmp_path)
    planes = network_input(PICTURE.log_density, PICTURE.altitude_km)[None]
    taught, learned = (predict(network, planes)["pmse"][0, 0, :56] > 0.4 for network in (teacher, pupil))
    assert (taught & learned).sum() / (taught | learned).sum() > 0.7


@pytest.mark.parametrize("card", [{}, {"recipe": "pmse-compact", "options": {"simulated": 1000, "members": 3}}])
def test_the_card_of_an_earlier_model_still_gives_its_three_networks(pmse_engine, card):
    earlier = replace(pmse_engine.bundle, card={"name": "pmse-compact"} | card)
    assert [type(member) for member in recipe_of(earlier).network_of(earlier).members] == [SmallUNet] * 3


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
