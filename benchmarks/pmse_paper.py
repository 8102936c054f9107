"""The PMSE paper's tables, trained on its `Train` split and scored on `Validation`, beside the shipped model.

python -m benchmarks.pmse_paper DATASET RESULTS.jsonl [--rows unet32 best] [--seeds 5] [--jobs 1] [--costs]

Runs that RESULTS already holds are not repeated. `--rows` with no name only prints the table.
"""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

from benchmarks.torch_engine import torch_engine
from echowatch.engines.bundle import SHIPPED, Bundle, load_bundle
from echowatch.engines.cpu import load_cpu_engine
from echowatch.training.datasets.pmse import author_samples
from echowatch.training.datasets.store import TRAIN, UNLABELLED, VALIDATION, Dataset, Sample
from echowatch.training.export import export_bundle
from echowatch.training.papers.pmse import PmseBest, PmseUNet
from echowatch.training.pmse.labelled import read_split
from echowatch.training.pmse.scores import iou, overlap
from echowatch.training.run import TrainingPlan, train_network

PLAIN = PmseBest(horizontal_flip=False, contrast=False, object_aug=False)
# Each with the paper's validation IoU.
ROWS = {
    "unet32": (PmseUNet(), 0.710),
    "best": (PmseBest(), 0.730),
    "unet32-blind": (PmseUNet(), 0.710),
    "best-blind": (PmseBest(), 0.730),
    "flip+contrast": (PmseBest(object_aug=False), 0.735),
    "dice+bce": (PLAIN, 0.731),
    "objectaug": (replace(PLAIN, object_aug=True), 0.719),
    "unet64": (PmseUNet(width=64), 0.713),
    "unet++32": (PmseUNet(architecture="unet++"), 0.713),
    "dice": (replace(PLAIN, objective="dice"), 0.727),
    "bce": (replace(PLAIN, objective="bce"), 0.714),
    "focal": (replace(PLAIN, objective="focal"), 0.695),
    "increase": (replace(PLAIN, objective="dice+boundary-increase"), 0.722),
    "rebalance": (replace(PLAIN, objective="dice+boundary-rebalance"), 0.703),
}


def blind(samples: list[Sample]) -> list[Sample]:
    """The paper stops early on the split that it reports. This stops on every fifth day of `Train` instead."""
    days = sorted({sample.group for sample in samples})[2::5]
    return [replace(each, split=VALIDATION if each.group in days else TRAIN) for each in samples if each.split == TRAIN]


def run(job: tuple[Path, str, int, float]) -> dict:
    data, row, seed, effort = job
    samples, started = list(author_samples(data, published_split=True)), time.perf_counter()
    dataset = Dataset(data, "pmse", {}, blind(samples) if row.endswith("-blind") else samples, "")
    recipe = ROWS[row][0]
    recipe = replace(recipe, inpainting_steps=max(round(recipe.inpainting_steps * effort), 1))
    with tempfile.TemporaryDirectory() as work:
        network, outcome = train_network(TrainingPlan(row, recipe, seed, effort), dataset, Path(work))
    seconds, scored = time.perf_counter() - started, [sample for sample in samples if sample.split == VALIDATION]
    engine, masks = torch_engine(network, samples[0].input), np.stack([sample.arrays["mask"] for sample in scored])
    found = (engine.run(np.stack([sample.input for sample in scored]))["pmse"][:, 0] > 0.5) & (masks != UNLABELLED)
    result = {
        "iou": iou(np.array([np.sum(found & (masks == 1)), np.sum(found | (masks == 1))])),
        "whole_path": iou(overlap(engine, read_split(data, "Validation"))),
    }
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    return {"row": row, "seed": seed, **result, "steps": outcome.steps, "seconds": round(seconds), "device": device}


def print_scores(results: list[dict]) -> None:
    print(f"{'':<15}{'seeds':<7}{'paper':<7}{'IoU':<17}{'through the detector':<22}steps")
    for row, (_, published) in ROWS.items():
        if runs := [result for result in results if result["row"] == row]:
            bare, whole, steps = ([each[key] for each in runs] for key in ("iou", "whole_path", "steps"))
            bare, whole = (f"{np.mean(values):.3f} +- {np.std(values):.3f}" for values in (bare, whole))
            print(f"{row:<15}{len(runs):<7}{published:<7.3f}{bare:<17}{whole:<22}{np.mean(steps):.0f}")
    shipped = load_bundle(SHIPPED / "pmse").card["scores"]["real_validation_trained_on_train"]["iou"]
    print(f"{'the shipped recipe, from its card':<46}{shipped:.3f}")


def print_cost(name: str, bundle: Bundle) -> None:
    engine, times = load_cpu_engine(bundle), []
    for _ in range(7):
        started = time.thread_time()
        engine.run(bundle.probe_input[:1])
        times.append(time.thread_time() - started)
    print(f"{name:<15}{len(bundle.onnx) / 1e6:.1f} MB, {1000 * np.median(times):.1f} ms a window on one core")


def print_costs() -> None:
    print_cost("shipped", shipped := load_bundle(SHIPPED / "pmse"))
    for row in ("unet32", "best"):
        with tempfile.TemporaryDirectory() as folder:
            print_cost(
                row,
                export_bundle(
                    ROWS[row][0].network(),
                    shipped.probe_input,
                    {"stream": "pmse", "name": row, "max_batch": 1},
                    Path(folder),
                ),
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--rows", nargs="*", choices=ROWS, default=["unet32", "best"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--costs", action="store_true", help="also print each model's size and speed")
    options = parser.parse_args()
    options.results.touch()
    results = [json.loads(line) for line in options.results.read_text().splitlines()]
    done = {(result["row"], result["seed"]) for result in results}
    wanted = [(row, seed) for row in options.rows for seed in range(options.seeds) if (row, seed) not in done]
    with get_context("spawn").Pool(options.jobs) as pool, options.results.open("a") as file:
        for result in pool.imap_unordered(run, [(options.data, *each, options.effort) for each in wanted]):
            print(json.dumps(result), file=file, flush=True)
            results.append(result)
    print_scores(results)
    if options.costs:
        print_costs()


if __name__ == "__main__":
    main()
