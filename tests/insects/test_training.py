import json

import numpy as np
import pytest
import torch

from echowatch.detectors.insects.instances import LAYER, MAPS, find_instances
from echowatch.engines.bundle import load_bundle
from echowatch.simulate.insects.files import netcdf_file
from echowatch.training.export import predict
from echowatch.training.insects import recipe, remake, scores
from echowatch.training.insects.network import InsectNet
from echowatch.training.insects.recipe import loss, make_batch, simulated_example
from echowatch.training.loop import Schedule, fit
from tests.support.daemon import echowatch
from tests.support.files import write

EXAMPLE = next(
    e for e in (simulated_example((3, i)) for i in range(99)) if e.maps[0].mean() > 8 and not e.planes[1, 150].any()
)


def test_perfect_maps_give_back_their_instances():
    maps = np.zeros((len(MAPS), 192, 112), np.float32)
    maps[0, 20:32, 10:90] = maps[1, 6:50, 2:9] = maps[3, (22, 29), 10:90] = 1
    maps[:, :, 40:44] = 0
    found = [(each.kind, each.steps[0], each.steps[-1], round(each.bottoms_m[0])) for each in find_instances(maps)]
    assert [each[:3] for each in found] == [(LAYER, 10, 89), (LAYER, 10, 89), ("insect-take-off", 2, 8)]
    assert (found[0][3], found[2][3]) == (4 + 16 * 20, 4 + 16 * 6) and 4 + 16 * 24 < found[1][3] < 4 + 16 * 28


def test_the_truth_scores_perfectly_and_a_shifted_copy_does_not():
    nights = [scores.wide_recording((5, index)) for index in range(6)]

    def shifted(night):
        return (each._replace(mask=np.roll(each.mask, 40, axis=1)) for each in scores.truths(night))

    assert scores.average_precision(nights, scores.truths)["ap50"] == 100
    assert scores.average_precision(nights, shifted)["ap50"] < 40


def test_the_network_learns(tmp_path):
    torch.manual_seed(0)
    network = InsectNet()
    fit(
        network,
        lambda rng: make_batch(rng, [EXAMPLE]),
        loss,
        Schedule(60, 2e-2, optimiser="muon"),
        tmp_path / "checkpoint",
    )
    marked, wanted = (
        predict(network, EXAMPLE.planes[None].astype(np.float32))["maps"][0, 0] > 0.5,
        EXAMPLE.maps[0] > 127,
    )
    assert (marked & wanted).sum() / (marked | wanted).sum() > 0.6


def test_the_train_command_makes_a_bundle_with_its_scores(tmp_path, monkeypatch):
    data = write(tmp_path / "data", {"day.nc": netcdf_file(scores.wide_recording((5, 0)))})
    printed = json.loads(
        echowatch("train", "insects", "--data", data, "--out", tmp_path / "bundle", "--effort", 0.001).stdout
    )
    assert load_bundle(tmp_path / "bundle").card["scores"] == printed
    assert printed["real_cloudnet_development"]["day.nc"]["usable_hours"] > 5

    def stop(*_):
        raise InterruptedError

    monkeypatch.setattr(recipe, "simulate_many", lambda *_: pytest.fail("a finished run simulated again"))
    monkeypatch.setattr(remake, "export_bundle", stop)
    with pytest.raises(InterruptedError):
        remake.train(data, tmp_path / "bundle", tmp_path / "bundle.work", 0.001)
