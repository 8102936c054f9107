"""Making the shipped insect model again. It learns from simulation alone, since no labelled heatmaps are public."""

import json
from pathlib import Path

import numpy as np

from echowatch.engines.bundle import Bundle
from echowatch.engines.cpu import load_cpu_engine
from echowatch.training.export import export_bundle, with_scores
from echowatch.training.insects.cloudnet_scores import cloudnet_scores
from echowatch.training.insects.recipe import InsectCompact, simulated_example
from echowatch.training.insects.scores import reflectivity_scores, simulated_scores
from echowatch.training.run import TrainingPlan, scaled, train_on_samples

CARD_TEXT = Path(__file__).with_name("card_text.json")
SIMULATED, TEST_NIGHTS, PROBES = 7000, 200, 2
TRAINING_SEED, TEST_SEED, REFLECTIVITY_SEED, BATCH_SEED = 1, 1000, 2000, 0


class ShippedInsects(InsectCompact):
    """The compact recipe with the simulated examples of the shipped model."""

    simulation_seed = TRAINING_SEED


def train(data: Path, out: Path, work: Path, effort: float = 1.0) -> Bundle:
    """Train and score the model, and write its bundle. The Cloudnet files in `data` are used only for scoring."""
    recipe = ShippedInsects(scaled(SIMULATED, effort))
    plan = TrainingPlan("simulation", recipe, TRAINING_SEED, effort, {"seed": BATCH_SEED})
    network = train_on_samples(plan, [], work)
    probes = np.stack([simulated_example((TRAINING_SEED, index)).planes for index in range(PROBES)]).astype(np.float32)
    engine = load_cpu_engine(export_bundle(network, probes, json.loads(CARD_TEXT.read_bytes()), work / "unscored"))
    scores = {
        "real_cloudnet_development": cloudnet_scores(engine, data),
        "simulated": simulated_scores(engine, scaled(TEST_NIGHTS, effort, 2), TEST_SEED),
        "simulated_reflectivity": reflectivity_scores(engine, scaled(TEST_NIGHTS // 2, effort, 2), REFLECTIVITY_SEED),
    }
    return with_scores(engine.bundle, scores, out)
