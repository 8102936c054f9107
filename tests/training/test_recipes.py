import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from echowatch.engines.bundle import load_bundle
from echowatch.errors import BadInput, ConfigError
from echowatch.simulate.eiscat.mesosphere import Layer
from echowatch.streams.registry import STREAMS
from echowatch.training.datasets.pmse import piece_samples
from echowatch.training.datasets.store import Dataset, Sample, write_dataset
from echowatch.training.evaluation.scorer import Focus, scorer_for
from echowatch.training.export import predict
from echowatch.training.insects.recipe import simulated_example
from echowatch.training.layers import UpPath, conv_layer
from echowatch.training.lookup import recipe_streams
from echowatch.training.pmse.labelled import LabelledPiece
from echowatch.training.relevance import relevance
from echowatch.training.run import plan_for, train_network
from echowatch.training.weights import recipe_of, restored_network
from tests.pmse.runs import sky
from tests.spread_f import files
from tests.support.files import write
from tests.training.support import run, soundings


@pytest.mark.parametrize("stream", STREAMS)
def test_a_shipped_network_comes_back_from_its_onnx_file(stream):
    bundle = STREAMS[stream].bundle()
    network = restored_network(recipe_of(bundle), bundle)
    for name, output in predict(network, bundle.probe_input).items():
        assert output == pytest.approx(bundle.probe_outputs[name], abs=1e-4)
    spoilt = replace(bundle, probe_outputs={name: 1 - array for name, array in bundle.probe_outputs.items()})
    with pytest.raises(ConfigError, match="do not give its outputs"):
        restored_network(recipe_of(bundle), spoilt)


def quiet_pmse():
    """A layer that this observatory's reviewers reject."""
    picture = sky([Layer(10, 50)], records=64)
    return next(piece_samples(LabelledPiece(files.MIDNIGHT, 0, picture._replace(pmse=picture.pmse & False)), "train"))


def quiet_insects():
    planes = next(e for i in range(99) if (e := simulated_example((3, i))).maps[0].mean() > 8).planes
    arrays = {"masks": np.zeros((0, 192, 224), bool), "kinds": np.zeros(0, int), "labelled": np.arange(224) > 31}
    return Sample("night", "night", arrays | {"input": planes.astype(np.float32)}, split="train")


@pytest.mark.parametrize(("stream", "make"), [("pmse", quiet_pmse), ("insects", quiet_insects)])
def test_fine_tuning_unlearns_what_reviewers_reject(tmp_path, stream, make):
    sample, base = make(), STREAMS[stream].bundle()
    dataset = Dataset(tmp_path, stream, {}, [sample], "")
    plan = plan_for(stream, dataset, base, ["steps=8", "simulated=2", "learning-rate=2e-3"], 0, 1)

    def error(network):
        outputs = {name: rows[0] for name, rows in predict(network, sample.input[None]).items()}
        return scorer_for(stream).score(sample, outputs).error

    assert error(train_network(plan, dataset, tmp_path)[0]) < error(restored_network(plan.recipe, base)) / 2


def test_in_fine_tuning_simulated_soundings_hold_the_model_to_its_own_answers(tmp_path, spread_f_engine):
    recipe = replace(recipe_of(spread_f_engine.bundle), simulated=4)
    network, flipped = restored_network(recipe, spread_f_engine.bundle), replace(soundings()[0], label="unsure")
    planes, targets, _, is_real = recipe.tuning_batches(network, [flipped], tmp_path)(np.random.default_rng(0))
    assert is_real.any() and not targets[is_real, 1].any()
    assert targets[~is_real, 1:2] == pytest.approx(spread_f_engine.run(planes[~is_real])["has_trace"], abs=1e-4)


def test_train_fine_tunes_scores_and_resumes(tmp_path, spread_f_engine, caplog):
    about = {"what": "ours", "labels": "exact", "licence": "none"}
    dataset = write_dataset(tmp_path / "set", "spread-f", soundings(), about)
    settings = ("--set", "steps=4", "--set", "simulated=4", "--set", "check_every=2")
    assert "McNemar" in run("train", "spread-f", "--data", dataset.folder, "--out", tmp_path / "new", *settings)
    base, tuned = spread_f_engine.bundle, load_bundle(tmp_path / "new")
    assert tuned.card["fine_tuned_from"] == base.sha256 != tuned.sha256
    assert tuned.card["training_data"][:-2] == base.card["training_data"] and "ours" in json.dumps(tuned.card)
    assert {s.group for s in dataset.samples} - set(tuned.card["learned_from"]) == {
        s.group for s in dataset.split("test")
    }
    assert tuned.card["scores"]["test_split"]["samples"] == len(dataset.split("test"))
    again, _ = train_network(plan_for("spread-f", dataset, base, settings[1::2], 0, 1), dataset, tmp_path / "new.work")
    assert "from step 4" in caplog.text
    for network in (again, restored_network(recipe_of(tuned), tuned)):
        assert predict(network, tuned.probe_input)["echo_maps"] == pytest.approx(
            tuned.probe_outputs["echo_maps"], abs=1e-5
        )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("spread-f", "--set", "width=3"), "no option width, only simulated"),
        (("spread-f", "--set", "steps=many"), "steps takes a whole number"),
        (("spread-f", "--set", "steps"), "OPTION=VALUE"),
        (("pmse",), "for spread-f, not for pmse"),
        (("pmse-compact", "--from", "shipped"), "made by the recipe spread-f-compact"),
        (("resnet",), "no recipe called"),
    ],
)
def test_train_names_what_is_wrong(tmp_path, arguments, cause):
    write_dataset(tmp_path, "spread-f", soundings()[:2], {})
    with pytest.raises((ConfigError, BadInput), match=cause):
        run("train", *arguments, "--data", tmp_path, "--out", tmp_path / "new")


def test_the_list_names_every_recipe_and_its_options():
    assert {line.split()[0] for line in run("train", "--list").splitlines()[1:]} == set(recipe_streams())
    assert all("learning_rate" in run("train", name, "--list") for name in recipe_streams())


@pytest.mark.parametrize(
    "command",
    [
        "train spread-f --list",
        "train spread-f --data {set} --out {out}",
        "train spread-f --data {raw} --out {out}",
        "dataset spread-f {raw} --out {out}",
        "evaluate shipped --data {set}",
        "explain spread-f {set} --out {out}",
    ],
)
def test_a_stream_without_training_is_refused(tmp_path, monkeypatch, command):
    folders = {"set": tmp_path / "set", "raw": tmp_path, "out": tmp_path / "out"}
    write_dataset(folders["set"], "spread-f", soundings()[:2], {})
    monkeypatch.setitem(STREAMS, "spread-f", replace(STREAMS["spread-f"], training=None))
    with pytest.raises(ConfigError, match="spread-f does not support training"):
        run(*(word.format(**folders) for word in command.split()))
    assert "spread-f" not in run("train", "--list")


class Unbiased(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fine, self.coarse, self.up = conv_layer(2, 4), conv_layer(4, 8, 2), UpPath((4, 8))
        self.head = torch.nn.Conv2d(4, 1, 1, bias=False)
        torch.nn.init.zeros_(self.up.narrow[0].bias)

    def forward(self, x):
        fine = self.fine(torch.nn.functional.interpolate(x.flip(2), scale_factor=2.0))
        return {"mask": torch.sigmoid(self.head(self.up(self.coarse(fine), [fine])))}


def test_relevance_is_conserved_across_a_skip_and_goes_back_through_a_flip_and_a_stretch():
    torch.manual_seed(0)
    network, planes = Unbiased(), np.random.default_rng(0).normal(size=(2, 32, 32)).astype(np.float32)
    cells = np.zeros((1, 64, 64), bool)
    cells[0, 4:8, 4:8] = True
    shares = relevance(network, planes, Focus("mask", cells, ""))
    probability = predict(network, planes[None])["mask"][0][cells]
    assert shares.sum() == pytest.approx(np.log(probability / (1 - probability)).sum(), rel=1e-3)
    assert shares[26:, :6].any() and not shares[:25].any() and not shares[:, 7:].any()


def test_relevance_stays_finite_past_a_fixed_filter_and_the_root_of_a_zero_score():
    class Equalising(Unbiased):
        def forward(self, x):
            x = torch.nn.functional.conv2d(x / x.amax(), torch.ones(2, 2, 3, 3), padding=1)
            return {"mask": (super().forward(x)["mask"] * (torch.arange(16) < 8)).sqrt()}

    planes = np.random.default_rng(0).random((2, 8, 8), np.float32)
    shares = relevance(Equalising(), planes, Focus("mask", np.ones((1, 16, 16), bool), ""))
    assert np.isfinite(shares).all() and shares.any()


def test_explain_draws_each_readable_file(tmp_path):
    write(tmp_path / "in", {"spread.png": files.picture("S"), "broken.png": b"no picture"})
    (path,) = run("explain", "spread-f", tmp_path / "in", "--out", tmp_path / "out", status=1).split()
    red, _, blue = np.asarray(Image.open(path).convert("RGB"), int)[:, 742:1222].transpose(
        2, 0, 1
    )  # the right-hand axes
    assert (red > blue + 50).sum() > 2 * (blue > red + 50).sum() > 0
