"""The shipped starter model, and its scores."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import torch

from echowatch.detectors.land_cover.levels import TILE, Levels
from echowatch.engines.bundle import Bundle
from echowatch.engines.cpu import load_cpu_engine
from echowatch.training.datasets.sample import Sample
from echowatch.training.export import export_bundle, with_scores
from echowatch.training.land_cover import real, scores
from echowatch.training.land_cover.batches import loss, make_batch, simulated_samples
from echowatch.training.land_cover.network import LandCoverNet
from echowatch.training.loop import Schedule, fit

CARD_TEXT = Path(__file__).with_name("card_text.json")
STEPS, SIMULATED = 4000, 1500
TRAINING_SEED, TEST_SEED = 1, 2
HELD_OUT_FOLD = 0
# Of each batch: Zeebrugge, BigEarthNet's mixed patches, the other patches, and simulated landscapes.
SHARES = (0.4, 0.12, 0.1, 0.38)
PROBE_SIDE = 72


def train(data: Path, out: Path, work: Path, effort: float = 1.0) -> Bundle:
    """The model that is shipped is the one that is scored: it never sees a third of Zeebrugge."""
    zeebrugge = real.belgian_crop(data, real.ZEEBRUGGE)
    labels, held_out = real.corine_labels(data, zeebrugge), zeebrugge.folds() == HELD_OUT_FOLD
    seen = Sample("Zeebrugge", "Zeebrugge", {"input": zeebrugge.levels * ~held_out, "labels": labels * ~held_out})
    steps, count = (max(round(number * effort), 2) for number in (STEPS, SIMULATED))
    simulated = simulated_samples(count, TRAINING_SEED, speckle_filter=True)
    draw = partial(
        make_batch, pools=[[seen], real.mixed_patches(data), real.other_patches(data), simulated], shares=SHARES
    )
    torch.manual_seed(TRAINING_SEED)
    network = LandCoverNet()
    fit(network, draw, loss, Schedule(steps, 4e-3, 0.05, TRAINING_SEED), work / f"starter-{steps}.pt")
    probes = np.stack([_probe(sample.input) for sample in simulated[:2]])
    engine = load_cpu_engine(export_bundle(network, probes, json.loads(CARD_TEXT.read_bytes()), work / "starter"))
    measured = {
        "real_zeebrugge_blocks_held_out": scores.held_out_blocks(engine, zeebrugge.levels, labels, held_out),
        "real_la_roche_unlabelled_shares": scores.class_shares(engine, real.belgian_crop(data, real.LA_ROCHE).levels),
        "real_bigearthnet_single_class": scores.single_class_patches(engine, data),
        "simulated": scores.simulated(engine, max(count // 10, 2), TEST_SEED),
    }
    return with_scores(engine.bundle, measured, out)


def _probe(levels: Levels) -> Levels:
    """Mostly no data, which keeps the file small."""
    return np.pad(levels[:, :PROBE_SIDE, :PROBE_SIDE], ((0, 0), (0, TILE - PROBE_SIDE), (0, TILE - PROBE_SIDE)))
