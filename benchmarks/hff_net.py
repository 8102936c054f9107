"""HFF-Net trained on simulated nights, and scored on others beside the shipped model.

python -m benchmarks.hff_net [--nights 645] [--test-nights 200] [--effort 1] [OPTION=VALUE ...]
"""

import argparse
import logging
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.torch_engine import torch_engine
from echowatch.detectors.insects.heatmap import COLUMN_S, COLUMNS
from echowatch.engines.bundle import SHIPPED, load_bundle
from echowatch.engines.cpu import load_cpu_engine
from echowatch.simulate.insects.radar import record
from echowatch.training.datasets.store import Dataset, Sample
from echowatch.training.insects.recipe import random_plan
from echowatch.training.insects.scores import average_precision, by_network, wide_recording
from echowatch.training.papers.insects.recipe import HffNetRecipe
from echowatch.training.recipe import simulate_many
from echowatch.training.run import TrainingPlan, train_network
from tests.papers.examples import night_sample

TRAINING_SEED, TEST_SEED = 1, 1000


def simulated_sample(seed: tuple[int, int]) -> Sample:
    rng = np.random.default_rng(seed)
    recording = record(rng, random_plan(rng, COLUMNS * COLUMN_S / 3600))
    return night_sample(recording, recording.start[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("options", nargs="*")
    parser.add_argument("--nights", type=int, default=645)
    parser.add_argument("--test-nights", type=int, default=200)
    parser.add_argument("--effort", type=float, default=1.0)
    arguments = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("echowatch").setLevel(logging.INFO)
    recipe = HffNetRecipe.configured(dict(option.split("=", 1) for option in arguments.options))
    samples, started = simulate_many(simulated_sample, arguments.nights, TRAINING_SEED), time.perf_counter()
    with tempfile.TemporaryDirectory() as work:
        plan = TrainingPlan("hff-net", recipe, effort=arguments.effort)
        network, outcome = train_network(plan, Dataset(Path(), "insects", {}, samples, ""), Path(work))
    print(f"{outcome.steps} steps in {time.perf_counter() - started:.0f} s", flush=True)
    nights = [wide_recording((TEST_SEED, index)) for index in range(arguments.test_nights)]
    engines = {
        "HFF-Net": torch_engine(network, samples[0].input),
        "shipped": load_cpu_engine(load_bundle(SHIPPED / "insects")),
    }
    for name, engine in engines.items():
        print(name, average_precision(nights, partial(by_network, engine)), flush=True)


if __name__ == "__main__":
    main()
