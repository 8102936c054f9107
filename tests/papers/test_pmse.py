from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import timm
import torch
from scipy.ndimage import binary_dilation
from torch import nn
from torchvision.ops import sigmoid_focal_loss

from echowatch.errors import ConfigError
from echowatch.training.datasets.store import VALIDATION, Dataset
from echowatch.training.papers import pmse_encoders, pmse_patches
from echowatch.training.papers.pmse import Objective, PmseBest, PmseUNet, increase, losses, rebalance, signed_distances
from echowatch.training.papers.pmse_patches import cut, with_objects_moved
from echowatch.training.run import TrainingPlan, train_network
from tests.papers.examples import pmse_piece, pmse_samples

PIECE = pmse_piece()
PATCH = cut([PIECE.picture])[0]
TRUTH = torch.tensor(PATCH.pmse, dtype=torch.float32)
DISTANCES = torch.tensor(signed_distances(PATCH.pmse))


@pytest.mark.parametrize(("recipe", "millions"), [(PmseUNet(), 7.8), (PmseBest(), 36.6)])
def test_the_networks_have_their_published_sizes(recipe, millions):
    with torch.device("meta"):
        assert round(sum(each.numel() for each in recipe.network().parameters()) / 1e6, 1) == millions


def test_width_32_starts_from_the_brain_unets_file_in_pytorchs_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    layers, stored, inputs = [], {}, 3
    for level, block in enumerate(
        ["encoder1.enc1", "encoder2.enc2", "encoder3.enc3", "encoder4.enc4", "bottleneck.bottleneck"]
    ):
        layers += [nn.MaxPool2d(2)] * (level > 0)
        for number in (1, 2):
            convolution, norm = (
                nn.Conv2d(inputs, inputs := 32 * 2**level, 3, padding=1, bias=False),
                nn.BatchNorm2d(inputs),
            )
            nn.init.uniform_(norm.running_var, 0.1, 0.3)
            stored |= convolution.state_dict(prefix=f"{block}conv{number}.") | norm.state_dict(
                prefix=f"{block}norm{number}."
            )
            layers += [convolution, norm, nn.ReLU()]
    (file := tmp_path / "hub/checkpoints/unet-e012d006.pt").parent.mkdir(parents=True)
    torch.save(stored, file)
    encoder, picture = PmseUNet(pretrained=True).network().unet.encoder.eval(), torch.randn(1, 1, 16, 16)
    torch.testing.assert_close(encoder(picture)[-1], nn.Sequential(*layers).eval()(picture.expand(-1, 3, -1, -1)))
    file.write_text("<html>")
    with pytest.raises(ConfigError, match=r"put https://.* in .*checkpoints"):
        PmseUNet(pretrained=True).network()


@pytest.mark.parametrize("architecture", ["unet", "unet++"])
def test_width_64_keeps_every_convolution_of_vgg16(architecture, monkeypatch):
    recipe = PmseUNet(architecture, 64, pretrained=True)
    with torch.device("meta"):
        vgg = timm.create_model("vgg16", in_chans=1, features_only=True)
        monkeypatch.setattr(pmse_encoders, "backbone", lambda *_, **__: vgg)
        network = recipe.network()
        assert network.unet(torch.zeros(1, 1, 64, 64)).shape == (1, 1, 64, 64)
    assert list(map(id, network.unet.encoder.parameters())) == list(map(id, vgg.parameters()))
    assert "ImageNet" in recipe.card(network)["training_data"][0]["what"]


def test_the_learning_rate_halves_as_the_authors_does_or_as_often_as_asked():
    recipes = PmseUNet(), PmseUNet(object_aug=True), PmseUNet(halvings=5)
    assert [recipe.schedule(1, False).rate_at(320) / 0.008 for recipe in recipes] == [1 / 64, 1 / 4, 1 / 2]


@pytest.mark.parametrize("objective", get_args(Objective))
def test_each_loss_leads_to_the_mask_and_ignores_what_was_not_measured(objective):
    logits, measured = torch.zeros_like(TRUTH, requires_grad=True), torch.ones_like(TRUTH)
    measured[:, :10] = 0
    optimiser = torch.optim.Adam([logits], 0.3)
    for _ in range(20):
        optimiser.zero_grad()
        losses(logits, TRUTH, measured, DISTANCES, 0.5)[objective].backward()
        optimiser.step()
    assert torch.equal(logits.sign(), (2 * TRUTH - 1) * measured)


def test_the_focal_loss_is_torchvisions():
    logits = torch.linspace(-4, 4, TRUTH.numel()).reshape(TRUTH.shape)
    expected = sigmoid_focal_loss(logits, TRUTH, 0.8, 2, "mean")
    torch.testing.assert_close(losses(logits, TRUTH, torch.ones_like(TRUTH), DISTANCES, 0)["focal"], expected)


def test_the_boundary_term_counts_distance_and_its_weight_follows_the_papers_schedules():
    assert signed_distances(np.array([[0, 0, 1, 1, 1, 0]], bool)).tolist() == [[2, 1, 0, -1, 0, 1]]
    assert [increase(step) for step in (0, 4, 5, 250, 9000)] == pytest.approx([0.01, 0.01, 0.02, 0.51, 1])
    assert [rebalance(step) for step in (0, 95, 100, 300, 9000)] == pytest.approx([0.005, 0.1, 0.11, 0.52, 0.99])


def test_objects_move_a_little_with_their_labels():
    background, near = np.full(PATCH.pmse.shape, 5, np.float32), binary_dilation(PATCH.pmse, np.ones((11, 11)))
    moved = [with_objects_moved(np.random.default_rng(seed), PATCH, background) for seed in range(20)]
    for _, density, mask in moved:
        assert np.array_equal(density != 5, mask) and mask.any() and not mask[~near].any()
        assert np.isin(density[mask], PATCH.log_density[PATCH.pmse]).all()
    assert len({each.pmse.tobytes() for each in moved}) > 10


def test_inpainting_gives_each_echo_a_background_as_speckled_as_that_around_it(tmp_path, monkeypatch):
    monkeypatch.setattr(pmse_patches, "BATCH", 1)
    torch.manual_seed(0)
    is_low = (PATCH.altitude_km < 85)[:, None]
    speckle = np.where(is_low, np.random.default_rng(0).choice([6.0, 9.0], PATCH.pmse.shape), 10)
    patch = PATCH._replace(log_density=np.where(PATCH.pmse, 12, speckle))
    (drawings,) = pmse_patches.inpainted([patch], 4, 80, tmp_path)
    far = ~binary_dilation(patch.pmse, np.ones((3, 3)))
    assert (drawings[:, far] == speckle[far]).all() and np.mean(drawings[:, patch.pmse & ~is_low] == 10) > 0.7
    assert [np.mean(drawings[:, patch.pmse & is_low] == level) for level in (6, 9)] == pytest.approx([0.5] * 2, abs=0.2)


@pytest.mark.parametrize("option", ["horizontal_flip", "vertical_flip", "contrast"])
def test_an_augmentation_changes_about_half_of_the_patches_and_keeps_labels_on_echoes(option, tmp_path):
    samples, rng = pmse_samples(PIECE), np.random.default_rng(0)
    plain, changed = (PmseUNet(**{option: on}).batches(None, samples, tmp_path) for on in (False, True))
    known = {planes.tobytes() for _ in range(5) for planes in plain(rng)[0]}
    planes, masks, _ = map(np.concatenate, zip(*(changed(rng) for _ in range(10)), strict=True))
    assert 0.3 < np.mean([each.tobytes() in known for each in planes]) < 0.7
    assert planes[:, :1][masks > 0].mean() == pytest.approx(
        PIECE.picture.log_density[PIECE.picture.pmse].mean(), abs=0.2
    )


@pytest.mark.parametrize("objective", ["dice", "dice+boundary-rebalance"])
def test_training_stops_early_once_validation_gets_no_better(objective, tmp_path):
    opposite = replace(PIECE, picture=PIECE.picture._replace(pmse=~PIECE.picture.pmse))
    dataset = Dataset(Path(), "pmse", {}, pmse_samples(PIECE) + pmse_samples(opposite, VALIDATION), "")
    plan = TrainingPlan("pmse-unet", PmseUNet(width=1, objective=objective), changes={"check_every": 2, "patience": 3})
    outcome = train_network(plan, dataset, tmp_path)[1]
    assert outcome.steps < 100 and outcome.checks_without_gain == 3
