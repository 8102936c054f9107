"""A model that sees pictures, from a user's files to the catalogue. The SVM stands for them all."""

import io
import json
import logging
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from echowatch.catalog.inputs import outdated
from echowatch.detectors.spread_f.pictures import PICTURE, picture_in, with_picture
from echowatch.detectors.spread_f.verdict import NO_PICTURE
from echowatch.detectors.windows import cut_windows, detect_observations
from echowatch.engines.cpu import load_cpu_engine
from echowatch.engines.plans import build_plan, model_for_gpu
from echowatch.errors import BadInput, ConfigError
from echowatch.ingest.ionograms.pictures.picture import MAX_KEPT_BYTES, decode_picture, read_and_keep_picture
from echowatch.ingest.ionograms.reader import read_ionogram
from echowatch.ingest.ionograms.sounding import decode
from echowatch.simulate.ionograms.pictures import draw_ips42
from echowatch.simulate.ionograms.sounder import random_ips42
from echowatch.simulate.ionograms.sweep import simulate_sweep
from echowatch.streams.spread_f import SPREAD_F
from echowatch.training.datasets.store import load_dataset, write_dataset
from echowatch.training.papers.spread_f.svm import SvmNet
from echowatch.training.run import plan_for, train_bundle
from tests.spread_f import files
from tests.support.bench import Bench, SameProcess
from tests.support.files import write
from tests.training.support import run, soundings

NO_PLANES = np.zeros((4, 160, 160), np.uint8)


@pytest.fixture(scope="module")
def svm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("svm")
    for label, minutes in (("spread-f", 0), ("normal", 15)):
        write(folder / "in" / label, {files.name_at(minutes): files.picture(label[0].upper())})
    run("dataset", "spread-f", folder / "in", "--out", folder / "set")
    dataset = load_dataset(folder / "set")
    plan = plan_for("spread-f-svm", dataset, None, ["framing=cropped", "vectors=3", "penalty=10", "steps=100"], 0, 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logging.getLogger("torch.__trace"), "handlers", [])
        return load_cpu_engine(train_bundle(plan, dataset, folder / "model", folder))


def read(folder, contents, keeps_picture=True):
    write(folder, contents)
    return [each for name in contents for each in read_ionogram(folder / name, keeps_picture=keeps_picture)]


def test_it_builds_as_an_engine(svm):
    assert build_plan(pytest.importorskip("tensorrt_rtx"), svm.bundle, model_for_gpu(svm.bundle), 2, for_this_gpu=False)


@pytest.mark.parametrize("kernel", ["linear", "cubic", "gaussian"])
def test_the_svms_features_have_its_kernel_as_their_products(kernel):
    pictures, network = torch.rand(5, 3, 60, 60, generator=torch.Generator().manual_seed(0)), SvmNet("whole", kernel, 5)
    network.span(pictures)
    x = (pictures - pictures.mean(dim=0)).flatten(1)
    x /= torch.pdist(x).median() if kernel == "gaussian" else torch.pdist(x).square().mean().sqrt()
    wanted = {"linear": 1 + x @ x.T, "cubic": (1 + x @ x.T) ** 3, "gaussian": (-(torch.cdist(x, x) ** 2)).exp()}[kernel]
    features = network.features(torch.nn.functional.interpolate(pictures, scale_factor=5))
    assert torch.allclose(features @ features.T, wanted, atol=0.01)


def test_the_network_sees_the_picture_itself_or_else_a_drawing():
    network, page = SvmNet("whole", "linear", 2), Image.open(io.BytesIO(files.picture("S"))).convert("RGB")
    planes = with_picture(NO_PLANES, read_and_keep_picture(files.picture("S"))[1], "whole")
    seen, drawn = network.pictures(torch.tensor(np.stack([planes, with_picture(NO_PLANES, None, "whole")])))
    assert np.array_equal((255 * seen).round().permute(1, 2, 0), picture_in(planes))
    assert np.abs(picture_in(planes) - np.array(page.resize((300, 300), Image.BOX), float)).mean() < 3
    assert drawn.mean() > 0.95


@pytest.mark.parametrize("form", ["PNG", "BMP"])
@pytest.mark.parametrize("is_frame", [False, True])
def test_cropping_gives_the_same_plot_whatever_is_around_it(form, is_frame):
    rng, page = np.random.default_rng(0), decode_picture(files.picture("S"))
    page = np.atleast_3d(draw_ips42(rng, simulate_sweep(rng, random_ips42(rng), "strong"))) if is_frame else page
    padded = np.pad(page, ((40, 90), (120, 10), (0, 0)), constant_values=255)
    kept = [read_and_keep_picture(files.saved(Image.fromarray(each.squeeze()), form))[1] for each in (page, padded)]
    edges = [np.multiply(own.plot, each.shape[1::-1] * 2) for own, each in zip(kept, (page, padded), strict=True)]
    assert edges[1] - (120, 40, 120, 40) == pytest.approx(edges[0], abs=1.01)
    assert all(len(each.content) < MAX_KEPT_BYTES for each in kept)
    whole, cropped = (
        np.abs(np.subtract(*(picture_in(with_picture(NO_PLANES, each, framing)) for each in kept), dtype=float)).mean()
        for framing in ("whole", "cropped")
    )
    assert cropped < whole / 3


def test_a_raw_sounding_is_drawn_unless_its_minute_has_a_picture(svm, tmp_path):
    raw, picture = read(tmp_path, {"JI91J_2022001000000.RSF": files.digisonde(files.sweep()), **files.night("N")})
    detector = SPREAD_F.for_model(svm.bundle).detector
    alone, with_one, turned, own = (
        detector.prepare(*cut_windows(detector, each))[1][0]
        for each in ([raw], [raw, picture], [picture, raw], [picture])
    )
    assert picture_in(alone) is None and np.array_equal(with_one, turned)
    assert np.array_equal(with_one, np.concatenate([alone[:4], own[4:]]))
    assert detect_observations(detector, svm, [raw])[0][1].coverage[0].score is not None


def test_a_sounding_whose_picture_was_not_kept_is_unsure_and_gives_way_to_its_copy(svm, tmp_path):
    (lost,), (kept,) = (read(tmp_path, files.night("S"), keeps) for keeps in (False, True))
    assert kept.payload.startswith(lost.payload) and decode(lost.payload).picture is None
    found = [
        detect_observations(SPREAD_F.for_model(svm.bundle).detector, svm, each)[0][1].coverage[0]
        for each in ([lost], [lost, kept], [kept, lost])
    ]
    assert [(each.outcome, each.reason) for each in found] == [("unsure", NO_PICTURE), *[("spread-f", None)] * 2]


def test_switching_models_marks_what_lacks_its_picture_and_reading_again_mends_it(svm, tmp_path):
    def causes(engine):
        with switched.catalog.read() as db:
            wanted = SameProcess(SPREAD_F, engine, {"": switched._site}).context.wanted()
            readers = outdated.outdated_readers(db, "spread-f", wanted)
            return [cause for id_, cause in readers.items() if outdated.count_inputs(db, id_)[0]]

    night, shipped = files.night("SSNN"), load_cpu_engine(SPREAD_F.bundle())
    fresh, switched = Bench(tmp_path / "a", SPREAD_F, svm), Bench(tmp_path / "b", SPREAD_F, shipped)
    fresh.feed(dict(reversed(night.items())))
    switched.feed(night)
    assert all(decode(payload).picture is None for (payload,) in switched.rows("SELECT payload FROM observations"))
    assert causes(svm) == [outdated.MODEL]
    switched.use(svm)
    switched.feed(night)
    assert switched.contents() == fresh.contents() and len(fresh.events()) == 1
    assert causes(svm) == causes(shipped) == []
    fresh.close()
    switched.close()


def test_it_can_be_chosen_scored_and_explained(svm, tmp_path):
    model, data = svm.bundle.folder, svm.bundle.folder.with_name("set")
    home = write(tmp_path / "home", {"echowatch.toml": b'backend = "cpu"'})
    run("models", "use", "spread-f", model, "--force", "--home", home)
    scoring = ("evaluate", "shipped", model, "--split", "all", "--include-seen", "--json", "--data")
    assert [each["metrics"]["accuracy_at_half"]["count"] for each in json.loads(run(*scoring, data))["models"]] == [
        2,
        2,
    ]
    with pytest.raises(BadInput, match="the dataset lacks some"):
        run(*scoring, write_dataset(tmp_path / "earlier", "spread-f", soundings(2), {}).folder)
    paths = (data.with_name("in") / "normal", data)
    drawn = run("explain", "spread-f", *paths, "--match", files.name_at(15), "--home", home, "--out", tmp_path / "out")
    assert drawn.count(".relevance.png") == 2


def test_a_card_that_asks_for_pictures_must_fit_its_network():
    shipped = SPREAD_F.bundle()
    with pytest.raises(ConfigError, match="does not take whole or cropped pictures"):
        SPREAD_F.for_model(replace(shipped, card=shipped.card | {"framing": "whole"}))


def test_reviews_give_their_pictures_though_the_shipped_model_stored_none(tmp_path):
    bench = Bench(home := tmp_path / "home", SPREAD_F, load_cpu_engine(SPREAD_F.bundle()))
    bench.feed(night := files.night("S"))
    bench.close()
    run("review", "confirm", 1, "--home", home)
    (home / files.name_at(0)).unlink()
    run("dataset", "spread-f", "--home", home, "--out", tmp_path / "set")
    assert [each.arrays[PICTURE].tobytes() for each in load_dataset(tmp_path / "set").samples] == list(night.values())
