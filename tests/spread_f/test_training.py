import json

import numpy as np
import pytest
import torch

from echowatch.engines.bundle import load_bundle
from echowatch.engines.cpu import load_cpu_engine
from echowatch.simulate.ionograms.ionosphere import Ionosphere
from echowatch.simulate.ionograms.sweep import Conditions, simulate_sweep
from echowatch.training.loop import Schedule, fit
from echowatch.training.spread_f.examples import make_batch
from echowatch.training.spread_f.network import SpreadFNet
from echowatch.training.spread_f.recipe import loss
from echowatch.training.spread_f.sao_traces import read_traces
from echowatch.training.spread_f.scores import simulated_scores
from echowatch.training.spread_f.simulated import simulated_example
from tests.spread_f import files
from tests.support.daemon import echowatch


def test_virtual_heights_match_the_closed_form_for_a_parabolic_layer():
    layer = Ionosphere(8, 350, 100, fo_e=0, fo_f1=0, gyrofrequency=1, ripple=0, ripple_phase=0)
    x = np.array([0.2, 0.5, 0.834, 0.95])
    assert layer.virtual_height(8 * x) == pytest.approx(250 + 50 * x * np.log((1 + x) / (1 - x)), abs=1.5)
    assert np.isinf(layer.virtual_height(np.array([8.3]))) and np.isfinite(layer.virtual_height(np.array([8.3]), True))


def test_real_trace_shapes_come_from_the_sao_files(ionograms):
    assert len(read_traces(ionograms.glob("sao/*/*"))) > 200
    ((frequencies, heights),) = read_traces(ionograms.glob("digisonde_raw/*.SAO"))
    assert (frequencies[0], heights[0]) == (4.5, 260)
    conditions = Conditions(measured_trace=(frequencies, heights))
    layer = simulate_sweep(np.random.default_rng(0), files.SOUNDER, None, conditions=conditions).ionosphere
    simulated = layer.virtual_height(0.99999 * layer.fo_f2 * frequencies / frequencies[-1])
    assert simulated / simulated[0] == pytest.approx(heights / heights[0], rel=0.01)


def test_the_network_learns(tmp_path):
    examples = [simulated_example((9, index)) for index in range(12)]
    torch.manual_seed(0)
    network = SpreadFNet()
    fit(network, lambda rng: make_batch(rng, examples), loss, Schedule(120, 8e-3), tmp_path / "checkpoint")
    right = simulated_scores(network, examples)["verdict_right"]
    assert right["count"] >= right["of"] - 2 >= 8


def test_the_train_command_makes_a_bundle_that_serves(tmp_path):
    soundings = files.night("SNSNSN", cadence=24 * 60)
    for name, content in soundings.items():
        (tmp_path / name).write_bytes(content)
    rows = (
        f"{name},{'spread-f' if content == files.picture('S') else 'normal'}\n" for name, content in soundings.items()
    )
    (tmp_path / "labels.csv").write_text("path,label\n" + "".join(rows))
    printed = echowatch("train", "spread-f", "--data", tmp_path, "--out", tmp_path / "bundle", "--effort", 0.001).stdout
    assert json.loads(printed)["real_nights_held_out"]["listed_labels_right"]["of"] == 6
    bundle = load_cpu_engine(load_bundle(tmp_path / "bundle")).bundle
    assert b"site-packages" not in bundle.onnx
