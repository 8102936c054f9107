"""`echowatch evaluate`."""

import json
import logging
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from echowatch.cli.console import print_table, printable, start_logging
from echowatch.cli.options import HomeOption, JsonOption
from echowatch.cli.training_support import MODEL_HELP, bundle_named, needing_extras
from echowatch.engines.choice import Backend
from echowatch.errors import ConfigError
from echowatch.settings.home import Home


class Split(StrEnum):
    """The values of `--split`."""

    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"
    ALL = "all"


SplitOption = Annotated[Split, typer.Option(help="Which of the dataset's samples to score on.")]
IncludeSeenOption = Annotated[
    bool, typer.Option("--include-seen", help="Score even on nights, days or areas that a model learned from.")
]


def evaluate(
    data: Annotated[Path, typer.Option(metavar="DIR", help="The dataset to score on.")],
    models: Annotated[list[str] | None, typer.Argument(metavar="[MODEL [MODEL]]", help=MODEL_HELP)] = None,
    split: SplitOption = Split.TEST,
    include_seen: IncludeSeenOption = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Draw the worst cases in this folder.")] = None,
    worst: Annotated[int, typer.Option(metavar="N", min=0, help="How many cases to draw for each model.")] = 12,
    backend: Annotated[Backend, typer.Option(help="The back end that runs the models.")] = Backend.CPU,
    as_json: JsonOption = False,
    home_folder: HomeOption = Path(),
) -> None:
    """Score a model on a dataset, with confidence intervals. Two models are compared by McNemar's test."""
    from echowatch.engines.backends import Backends
    from echowatch.streams.registry import find_stream
    from echowatch.training.datasets.store import load_dataset
    from echowatch.training.evaluation import report

    start_logging(logging.WARNING)
    if len(models := models or ["current"]) > 2:
        raise ConfigError("give one model to score, or two to compare")
    dataset, home = load_dataset(data), Home(home_folder)
    bundles = [bundle_named(name, find_stream(dataset.stream), home) for name in models]
    with Backends(backend, home.engine_cache) as backends, needing_extras():
        evaluation = report.evaluate([backends.load(bundle) for bundle in bundles], dataset, split, include_seen)
        drawn = [str(path) for path in evaluation.write_worst(out, worst)] if out else []
    if as_json:
        print(json.dumps(evaluation.report | {"worst_cases": drawn}, indent=2))
        return
    print_report(evaluation.report)
    if out:
        print(printable(f"worst cases drawn in {out}: {len(drawn)}"))


def print_report(report: dict[str, Any]) -> None:
    """Print an evaluation's report as a table with notes."""
    print(f"{report['split']} split: {report['samples']} samples from {report['groups']} nights, days or areas")
    print(printable(f"labels: {report['dataset'].get('labels', 'not stated')}"))
    if count := report.get("learned_from_and_left_out"):
        print(f"left out: {count} samples from nights, days or areas that a model learned from")
    if count := report.get("learned_from_and_scored"):
        print(f"NOT HELD OUT: {count} samples are from nights, days or areas that a model learned from")
    if report["resampled"] != "groups":
        print(
            "there are few nights, days or areas, so the intervals treat the samples as independent and are too narrow"
        )
    models = report["models"]
    rows = ((name, *(_in_words(model["metrics"][name]) for model in models)) for name in models[0]["metrics"])
    print_table(("metric (95% interval)", *(printable(f"{m['name']} {m['sha256'][:12]}") for m in models)), rows)
    if test := report.get("mcnemar"):
        print(f"{report['headline']}, second minus first: {_in_words(report['second_less_first'])}")
        print(
            f"McNemar: {test['only_first_right']} {test['unit']} right only in the first, "
            f"{test['only_second_right']} only in the second; p = {test['p_exact']:g}, "
            f"or {test['p_by_group']:g} by night, day or area"
        )


def _in_words(estimate: dict[str, Any]) -> str:
    if estimate["value"] is None:
        return "-"
    interval = " ({:.3f} to {:.3f})".format(*estimate["interval_95"]) if estimate["interval_95"] else ""
    counts = f" {estimate['count']}/{estimate['of']}" if "of" in estimate else ""
    return f"{estimate['value']:.3f}{interval}{counts}"
