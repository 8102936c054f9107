"""Write a dataset of simulated nights from the insect paper's radar, with the sizes of the paper's two splits.

python -m benchmarks.insect_nights OUT [--nights 215] [--test-nights 117]
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from echowatch.detectors.insects.heatmap import COLUMN_S, COLUMNS
from echowatch.simulate.insects.radar import HPAR, HPAR_SCAN_S, record
from echowatch.training.datasets.store import TEST, TRAIN, Sample, write_dataset
from echowatch.training.insects.recipe import random_plan
from tests.papers.examples import night_sample

SEEDS = {TRAIN: 215, TEST: 117}
ABOUT = {"what": "Simulated nights of an insect radar", "labels": "exact", "licence": "made by this project"}


def simulated_night(split: str, index: int) -> Sample:
    """Simulate nights until one has events and no rain, since the paper kept only such nights."""
    rng = np.random.default_rng((SEEDS[split], index))
    while True:
        plan = random_plan(rng, COLUMNS * COLUMN_S / 3600)
        radar = replace(HPAR, latitude=plan.instrument.latitude, longitude=plan.instrument.longitude)
        night = record(rng, plan._replace(instrument=radar, scan_s=HPAR_SCAN_S))
        if night.truths and not night.rain.any():
            name = f"simulated {split} {index}"
            return replace(night_sample(night, night.start[0]), name=name, group=name, split=split)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--nights", type=int, default=215)
    parser.add_argument("--test-nights", type=int, default=117)
    arguments = parser.parse_args()
    counts = {TRAIN: arguments.nights, TEST: arguments.test_nights}
    samples = (simulated_night(split, index) for split, count in counts.items() for index in range(count))
    write_dataset(arguments.out, "insects", samples, ABOUT)


if __name__ == "__main__":
    main()
