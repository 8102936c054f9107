"""The loop from review to a better model, on Chillan's ionograms, through the commands and a running daemon.

The reviews are model-labelled: they are taken from the project's own list of Chillan labels, and no person made them.
The nights of even dates are reviewed, and those of odd dates are scored. The starting model has seen only simulation.
It takes some minutes to make, and is kept in the user's cache; BASE_EFFORT=1 makes it at the shipped model's size.
With CONTROL=1, it is also tuned without the reviews, to tell their effect from that of more training.
"""

import json
import os
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.harness import CORES, SAMPLES, daemon, report, time_backlog
from benchmarks.workloads import write
from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.reviews.writing import review_sounding
from echowatch.engines.bundle import load_bundle
from echowatch.ingest.ionograms.names import stamp_from_name
from echowatch.settings.home import user_cache
from echowatch.training.datasets.store import Sample, load_dataset, write_dataset
from echowatch.training.export import export_bundle
from echowatch.training.loop import fit
from echowatch.training.recipe import simulate_many
from echowatch.training.run import scaled
from echowatch.training.spread_f import remake
from echowatch.training.spread_f.real import OWN_LABELS
from echowatch.training.spread_f.remake import TEST_SEED
from echowatch.training.spread_f.simulated import simulated_example
from echowatch.training.weights import recipe_of, restored_network
from tests.support.daemon import COMMAND

IONOGRAMS = SAMPLES / "ionograms"
REVIEWS, SIMULATED = 100, 1000
BASE_EFFORT = float(os.environ.get("BASE_EFFORT", 0.1))
SEED = int(os.environ.get("SEED", 0))


def echowatch(*arguments: object) -> str:
    return subprocess.run([*COMMAND, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


def base_model() -> Path:
    folder = user_cache() / "benchmarks" / f"spread-f-labelling-{BASE_EFFORT:g}"
    if not (folder / "card.json").exists():
        recipe = remake.ShippedSpreadF(scaled(remake.SIMULATED, BASE_EFFORT))
        network = remake.pretrain(recipe, folder.with_name("checkpoints"), BASE_EFFORT)
        probes = remake.probes_of(simulate_many(simulated_example, 2, TEST_SEED))
        card = {"stream": "spread-f", "name": "simulated", "recipe": "spread-f-compact", "max_batch": 64}
        export_bundle(network, probes, card, folder)
    return folder


def labelled_samples(work: Path) -> list[Sample]:
    echowatch("dataset", "spread-f", IONOGRAMS, "--out", work / "listed")
    echowatch("dataset", "spread-f", IONOGRAMS, "--labels", OWN_LABELS, "--out", work / "own")
    return [sample for name in ("listed", "own") for sample in load_dataset(work / name).samples]


def review(catalog_path: Path, labels: dict[float, str]) -> None:
    """Chosen by the model's verdicts alone: its unsure, its spread-F and its normal soundings in turn, at random."""
    rng = np.random.default_rng(SEED)
    with closing(CatalogWriter(catalog_path)) as catalog, catalog.transaction() as db:
        queues: dict[str, list[float]] = {}
        for start, outcome in db.execute("SELECT start, outcome FROM coverage ORDER BY start").fetchall():
            if start in labels:
                queues.setdefault(outcome, []).append(start)
        turns = sorted(pair for queue in queues.values() for pair in enumerate(rng.permutation(queue).tolist()))
        for _, start in turns[:REVIEWS]:
            review_sounding(db, "spread-f", "J3P", start, "spread-f", labels[start] == "spread-f", "model-labelled")


def run_loop(base: Path, offered: list[Sample], work: Path) -> Path:
    with daemon() as running:
        home, tuned = ("--home", running.home.root), work / "tuned"
        echowatch("models", "use", "spread-f", base, "--force", *home)
        write(staged := work / "staged", ((Path(s.name).name, (IONOGRAMS / s.name).read_bytes()) for s in offered))
        time_backlog(running, "spread-f", staged)
        review(running.home.catalog, {stamp_from_name(Path(s.name).name).time: s.label for s in offered})
        started = time.perf_counter()
        print(echowatch("dataset", "spread-f", *home, "--labelled-by", "model-labelled", "--out", work / "reviews"))
        echowatch("train", "spread-f", "--data", work / "reviews", "--out", tuned, "--seed", SEED, *home)
        report(f"dataset and train, on {CORES} cores", f"{time.perf_counter() - started:.0f} s")
        subprocess.run([*COMMAND, "models", "use", "spread-f", str(tuned), *map(str, home)])
    return tuned


def control_model(base: Path, work: Path) -> Path:
    bundle = load_bundle(base)
    network = restored_network(recipe := recipe_of(bundle), bundle)
    # With the simulator's own labels, since its own answers would teach it nothing.
    fit(network, recipe.batches(network, [], work), recipe.loss, recipe.schedule(REVIEWS, True), work / "control.pt")
    card = {name: value for name, value in bundle.card.items() if name != "sha256"}
    return export_bundle(network, bundle.probe_input, card, work / "control").folder


def compare(name: str, folder: Path, base: Path, tuned: Path) -> None:
    result = json.loads(echowatch("evaluate", base, tuned, "--data", folder, "--split", "all", "--json"))
    for metric, what in (("accuracy", "clear"), ("unsure_called_unsure", "unsure")):
        before, after = (model["metrics"][metric] for model in result["models"])
        if of := before.get("of"):
            report(f"{name}: errors on {of} {what} soundings", f"{of - before['count']} -> {of - after['count']}")
    report(f"{name}: McNemar's p, exact and by night", "{p_exact}, {p_by_group}".format(**result["mcnemar"]))


def main(work: Path) -> None:
    base, samples = base_model(), labelled_samples(work)
    chillan = [sample for sample in samples if sample.group.startswith("J3P")]
    simulated = enumerate(simulate_many(simulated_example, SIMULATED, TEST_SEED))
    scored = {
        "Chillan, other nights": [sample for sample in chillan if int(sample.group[-2:]) % 2],
        "Sao Luis and Austin": [sample for sample in samples if not sample.group.startswith("J3P")],
        "simulated": [Sample(str(i), str(i), {"input": e.arrays()[0]}, e.label) for i, e in simulated if e.label],
    }
    tuned = run_loop(base, [s for s in chillan if int(s.group[-2:]) % 2 == 0 and s.label != "unsure"], work)
    for name, own in scored.items():
        compare(name, write_dataset(work / name, "spread-f", own, {}).folder, base, tuned)
    if os.environ.get("CONTROL"):
        compare("the same, with no reviews", work / "Chillan, other nights", base, control_model(base, work))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
