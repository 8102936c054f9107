"""The shipped insect model. It learns from simulation alone, since no real heatmap with labels is public."""

import json
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

from echowatch.engines.bundle import Bundle
from echowatch.engines.cpu import load_cpu_engine
from echowatch.training.export import export_bundle, with_scores
from echowatch.training.insects.cloudnet_scores import cloudnet_scores
from echowatch.training.insects.recipe import InsectNet, loss, make_batch, simulated_example
from echowatch.training.insects.scores import simulated_scores
from echowatch.training.loop import Schedule, fit
from echowatch.training.recipe import simulate_many

CARD_TEXT = Path(__file__).with_name("card_text.json")
EXAMPLES, STEPS, TEST_NIGHTS, PROBES = 7000, 15_000, 200, 2
TRAINING_SEED, TEST_SEED = 1, 1000


def train(data: Path, out: Path, work: Path, effort: float = 1.0) -> Bundle:
    """`data` is a folder of Cloudnet classification files, which are scored on and never trained on."""
    # Made when first drawn from, which a run that resumes after its last step never does.
    examples = cache(partial(simulate_many, simulated_example, max(round(EXAMPLES * effort), 1), TRAINING_SEED))
    torch.manual_seed(TRAINING_SEED)
    network, schedule = InsectNet(), Schedule(max(round(STEPS * effort), 1), 5e-3)
    fit(network, lambda rng: make_batch(rng, examples()), loss, schedule, work / f"simulation-{schedule.steps}.pt")
    probes = np.stack([simulated_example((TRAINING_SEED, index)).planes for index in range(PROBES)]).astype(np.float32)
    engine = load_cpu_engine(export_bundle(network, probes, json.loads(CARD_TEXT.read_bytes()), work / "unscored"))
    scores = {
        "real_cloudnet_development": cloudnet_scores(engine, data),
        "simulated": simulated_scores(engine, max(round(TEST_NIGHTS * effort), 2), TEST_SEED),
    }
    return with_scores(engine.bundle, scores, out)
