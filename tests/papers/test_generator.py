"""The generator of insect samples: its training, its checks, and keeping what it makes out of the test split."""

import json
import logging
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from onnx import TensorProto, helper, numpy_helper
from scipy.linalg import sqrtm

from echowatch.detectors.insects.heatmap import COLUMNS, ROWS
from echowatch.engines.bundle import SHIPPED, load_bundle, write_bundle
from echowatch.engines.cpu import load_cpu_engine
from echowatch.errors import BadInput, ConfigError
from echowatch.streams.registry import find_stream
from echowatch.training.datasets.store import INDEX, TEST, TRAIN, VALIDATION, Sample, load_dataset, write_dataset
from echowatch.training.evaluation.report import ALL, evaluate
from echowatch.training.papers.insects.ada import MAX_PROBABILITY, Ada
from echowatch.training.papers.insects.gan_recipe import StyleGanRecipe
from echowatch.training.papers.insects.pictures import PictureFormat
from echowatch.training.papers.insects.quality import frechet_distance
from echowatch.training.papers.insects.recipe import MaskRcnnRecipe
from tests.training.support import run

FORMAT, PARENTS = PictureFormat(4, 96), 12
ABOUT = {"what": "nights", "labels": "exact", "licence": "none"}
TINY = {"shrink": 4, "width": 2, "max_width": 4, "batch": 2}


def night(index, split=TRAIN):
    """A take-off and a layer, above a background of its own density."""
    rng, masks = np.random.default_rng(index), np.zeros((2, ROWS, COLUMNS), bool)
    row, first, last = rng.integers(12, 80), rng.integers(40, 100), rng.integers(150, 220)
    masks[0, row : row + 8, first:last] = masks[1, 6 : rng.integers(40, 90), 12:32] = True
    planes = np.zeros((5, ROWS, COLUMNS), np.float32)
    planes[1, 6:94, : COLUMNS - index % 3 * 2] = 1
    planes[0] = rng.poisson(4 * rng.uniform(0.5, 2) * (1 + 8 * masks.any(axis=0))) / 4 * planes[1]
    arrays = {"input": planes, "masks": masks, "kinds": np.arange(2), "labelled": np.ones(COLUMNS, bool)}
    return Sample(f"night {index}", f"night {index}", arrays, split=split)


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    samples = [night(index, TRAIN if index < PARENTS else TEST) for index in range(PARENTS + 6)]
    return write_dataset(tmp_path_factory.mktemp("nights"), "insects", samples, ABOUT)


def pictures_of(indices):
    return np.stack([FORMAT.picture(night(index)) for index in indices])


def generator_of(pictures, folder):
    """Write a generator that gives one of these pictures at random, with its largest input as the index."""
    nodes = [
        helper.make_node("ArgMax", ["input"], ["index"], axis=1, keepdims=0),
        helper.make_node("Gather", ["bank", "index"], ["pictures"]),
    ]
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in ("input", "pictures"))
    graph = helper.make_graph(nodes, "bank", *ends, [numpy_helper.from_array(pictures, "bank")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    card = {"stream": "generating samples", "name": "insects-stylegan2", "max_batch": 1, "options": {"shrink": 4}}
    card["learned_from"] = [f"night {index}" for index in range(PARENTS)]
    probes = np.eye(2, len(pictures), dtype=np.float32)
    return write_bundle(folder, model.SerializeToString(), card, probes, {"pictures": pictures[:2]}).folder


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return generator_of(pictures_of(range(100, 160)), tmp_path_factory.mktemp("sound"))


@pytest.fixture(scope="module")
def expanded(nights, sound, tmp_path_factory):
    run("dataset", "insects", nights.folder, "--generator", sound, "--out", out := tmp_path_factory.mktemp("expanded"))
    return load_dataset(out)


def test_drawing_adds_two_labelled_samples_for_each_parent_and_keeps_the_splits(nights, expanded):
    made = [sample for sample in expanded.samples if sample.parents]
    assert len(made) == 2 * PARENTS and {sample.split for sample in made} == {TRAIN}
    assert [s.name for s in expanded.split(TEST)] == [s.name for s in nights.split(TEST)]
    for sample in made:
        value, masks = sample.input[0], sample.arrays["masks"]
        assert sample.arrays["kinds"].tolist() == [0, 1]
        assert min(value[mask].mean() for mask in masks) > 4 * value[6:94][~masks.any(axis=0)[6:94]].mean()


def test_drawing_again_replaces_the_same_samples_and_another_seed_adds_more(expanded, sound, tmp_path):
    for seed, count in ((0, 3), (1, 2 * PARENTS + 3)):
        run(
            "dataset", "insects", expanded.folder, "--generator", sound, "--count", 3, "--seed", seed, "--out", tmp_path
        )
        assert sum(bool(sample.parents) for sample in load_dataset(tmp_path).samples) == count


def test_a_picture_gives_back_its_labels_and_its_speckle():
    real = night(0)
    made = FORMAT.arrays(FORMAT.picture(real), real, FORMAT.grain(real), np.random.default_rng(0))
    both, either = (way(made["masks"], real.arrays["masks"]).sum(axis=(1, 2)) for way in (np.minimum, np.maximum))
    assert (both / either > 0.75).all()
    quiet, own = made["input"][0, 6:94, 2:8], real.input[0, 6:94, 2:8]
    assert (quiet.mean(), quiet.std()) == pytest.approx((own.mean(), own.std()), rel=0.5)


def speckled(pictures):
    return pictures + np.random.default_rng(0).normal(0, 0.1, pictures.shape).astype(np.float32)


@pytest.mark.parametrize(
    ("pictures", "message"),
    [
        (lambda: speckled(pictures_of([100, 101, 102]).repeat(20, axis=0)), "it has collapsed"),
        (lambda: speckled(pictures_of(range(PARENTS))), "only copies its data"),
        (lambda: pictures_of(range(100, 160)) * np.float32([1, 0, 0, 0, 0])[:, None, None], "draws no events"),
    ],
)
def test_a_useless_generator_is_refused(nights, tmp_path, pictures, message):
    generator = generator_of(pictures(), tmp_path / "generator")
    with pytest.raises(BadInput, match=message):
        run("dataset", "insects", nights.folder, "--generator", generator, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_no_new_split_holds_out_a_generated_sample_or_a_parent(nights, expanded, tmp_path, seed):
    # The parents come last from the dataset that knows nothing of the generator.
    run("dataset", "insects", expanded.folder, nights.folder, "--seed", seed, "--out", tmp_path)
    held_out = {sample.group for sample in load_dataset(tmp_path).samples if sample.split != TRAIN}
    assert held_out <= {sample.group for sample in nights.split(TEST)}


def test_a_split_that_already_holds_out_a_parent_is_refused(nights, expanded, sound, tmp_path):
    moved = [replace(nights.samples[0], split=VALIDATION), *nights.samples[1:]]
    other = write_dataset(tmp_path / "other", "insects", moved, ABOUT).folder
    with pytest.raises(BadInput, match="learned from night 0, which is not in the training split"):
        run("dataset", "insects", other, "--generator", sound, "--out", tmp_path / "out")
    with pytest.raises(BadInput, match="night 0 cannot be in the validation split"):
        run("dataset", "insects", expanded.folder, other, "--published-split", "--out", tmp_path / "out")


@pytest.mark.parametrize(("row", "message"), [(0, "generator learned from it"), (-1, "it was generated")])
def test_an_index_that_was_edited_to_hold_one_out_does_not_open(expanded, tmp_path, row, message):
    index = json.loads((expanded.folder / INDEX).read_text())
    index["samples"][row]["split"] = TEST
    (tmp_path / INDEX).write_text(json.dumps(index))
    with pytest.raises(BadInput, match=message):
        load_dataset(tmp_path)


def test_generated_samples_can_be_left_out_of_training_and_never_teach_a_generator(expanded, tmp_path):
    def seen(generated):
        draw = MaskRcnnRecipe(batch=16, generated=generated).batches(None, expanded.split(TRAIN), tmp_path)
        return bool(draw(np.random.default_rng(0))[0][:, 3].any())  # only these have the sun's planes

    assert seen(True) and not seen(False)
    with pytest.raises(BadInput, match="none that was generated"):
        StyleGanRecipe(**TINY).batches(None, expanded.split(TRAIN), tmp_path)


def test_generated_samples_are_not_scored_even_when_all_splits_are(expanded):
    few = replace(expanded, samples=[expanded.samples[0], *expanded.samples[-3:]])
    scored = evaluate([load_cpu_engine(load_bundle(SHIPPED / "insects"))], few, ALL).samples
    assert [sample.name for sample in scored] == ["night 0"]


def test_a_detector_is_no_generator(nights, tmp_path):
    with pytest.raises(ConfigError, match="not a generator of insects"):
        run("dataset", "insects", nights.folder, "--generator", SHIPPED / "insects", "--out", tmp_path)
    with pytest.raises(ConfigError, match="--count does not apply"):
        run("dataset", "insects", nights.folder, "--count", 5, "--out", tmp_path)


def test_train_exports_a_generator_with_its_scores_and_says_that_it_is_too_young(nights, tmp_path, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **options: create(name, **options))
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])
    settings = [f"--set={name}={value}" for name, value in (TINY | {"steps": 3, "fid_network": "test_resnet"}).items()]
    with pytest.raises(BadInput, match="collapsed"):
        run("train", "insects-stylegan2", "--data", nights.folder, "--out", tmp_path / "generator", *settings)
    bundle = load_bundle(tmp_path / "generator")
    scores = bundle.card["scores"]["train_split"]
    assert scores["fid"] > 0 and (scores["fid_network"], scores["fid_samples"]) == ("test_resnet", PARENTS)
    assert bundle.probe_outputs["pictures"].shape[1:] == FORMAT.picture(night(0)).shape
    with pytest.raises(ConfigError, match="generating samples, not for insects"):
        find_stream("insects").bundle(bundle.folder)


@pytest.mark.parametrize("shrink", [1, 2])
def test_larger_generators_fit_a_tall_radar_that_records_presence(shrink, tmp_path):
    recipe, sample = StyleGanRecipe(**TINY | {"shrink": shrink}), night(0)
    sample.input[0], sample.input[1:3] = sample.input[0] / sample.input[0].max(), 1
    gan = recipe.network()
    real, frames, presence = map(torch.tensor, recipe.batches(gan, [sample] * 8, tmp_path)(np.random.default_rng(0)))
    assert recipe.loss(gan, real, frames, presence, ramp=1).isfinite() and presence.all()
    picture = gan.average(gan.random_inputs(presence))["pictures"][0].numpy()
    form = PictureFormat.of_shape(*picture.shape[1:])
    planes = form.arrays(picture, sample, form.grain(sample), np.random.default_rng(0))["input"]
    assert form == PictureFormat(shrink, ROWS) and planes[2].all() and 0 < planes[0].max() <= 1


def test_one_loss_moves_each_network_its_own_way():
    torch.manual_seed(0)
    gan, real = StyleGanRecipe(**TINY).network(), torch.ones(4, 5, 96, 56)

    def loss():
        torch.manual_seed(1)
        return gan.loss(real, real[:, :1], torch.zeros(4), 1, 0)

    loss().backward()
    torch.manual_seed(1)
    fakes = []
    hook = gan.discriminator.register_forward_hook(lambda _, inputs, logits: fakes.append(inputs[0]))
    loss()
    hook.remove()
    on_fake, on_real = gan.discriminator(fakes[0]), gan.discriminator(fakes[1])
    softplus = torch.nn.functional.softplus
    own = {gan.generator: softplus(-on_fake), gan.discriminator: softplus(on_fake) + softplus(-on_real)}
    for network, wanted in own.items():
        weights = list(network.parameters())
        torch.testing.assert_close(
            [w.grad for w in weights], list(torch.autograd.grad(wanted.mean(), weights, retain_graph=True))
        )


def test_ada_follows_the_discriminators_confidence_and_moves_labels_with_the_heatmap():
    torch.manual_seed(0)
    ada, pictures = Ada(10), torch.tensor(pictures_of(range(8)))[:, [1, 1]]
    torch.testing.assert_close(ada(pictures), pictures, atol=1e-4, rtol=0)
    for _ in range(20):
        ada.adapt(torch.ones(8))
    changed = ada(pictures)
    assert ada.probability == pytest.approx(MAX_PROBABILITY) and (changed - pictures)[:, 1].abs().max() > 0.9
    assert all(np.corrcoef(each.flatten(1))[0, 1] > 0.999 for each in changed)
    ada.adapt(torch.tensor([1.0, -1]))
    assert ada.probability == pytest.approx(MAX_PROBABILITY - 0.1)


def test_the_frechet_distance_is_the_textbook_formula():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(50, 4)), rng.normal(1, 2, (70, 4)) @ rng.normal(size=(4, 4))
    first, second = np.cov(a.T), np.cov(b.T)
    expected = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(first + second - 2 * sqrtm(first @ second).real)
    assert frechet_distance(a, b) == pytest.approx(expected) and frechet_distance(a, a) == pytest.approx(0, abs=1e-9)
