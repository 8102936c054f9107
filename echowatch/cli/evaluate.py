"""`echowatch evaluate`."""

import json
import logging
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from echowatch.cli.console import print_table, printable, start_logging
from echowatch.cli.options import PANEL, HomeOption, JsonOption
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
LegendOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|LIST",
        help="The raster's codes: corine, worldcover, classes, water, or a list such as 1=water,2=forest.",
        rich_help_panel=PANEL,
    ),
]


def evaluate(
    models: Annotated[list[str] | None, typer.Argument(metavar="[MODEL [MODEL]]", help=MODEL_HELP)] = None,
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="The dataset to score on.")] = None,
    map_path: Annotated[
        Path | None,
        typer.Option("--map", metavar="FILE", exists=True, help="A finished map to score.", rich_help_panel=PANEL),
    ] = None,
    reference: Annotated[
        Path | None,
        typer.Option(metavar="FILE", exists=True, help="The raster of true classes.", rich_help_panel=PANEL),
    ] = None,
    legend: LegendOption = None,
    split: SplitOption = Split.TEST,
    include_seen: IncludeSeenOption = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Draw the worst cases in this folder.")] = None,
    worst: Annotated[int, typer.Option(metavar="N", min=0, help="How many cases to draw for each model.")] = 12,
    backend: Annotated[Backend, typer.Option(help="The back end that runs the models.")] = Backend.CPU,
    as_json: JsonOption = False,
    home_folder: HomeOption = Path(),
) -> None:
    """Score a model on a dataset, or a map against a reference. Two models are compared by McNemar's test."""
    if map_path and reference and not (data or models or out):
        _evaluate_map(map_path, reference, legend, as_json)
        return
    if not data or map_path or reference or legend:
        raise ConfigError("evaluate takes either --data, with any models, or else --map and --reference")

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


def _evaluate_map(map_path: Path, reference: Path, legend: str | None, as_json: bool) -> None:
    with needing_extras():
        from echowatch.training.evaluation.map_accuracy import evaluate_map

    report = evaluate_map(map_path, reference, legend)
    if as_json:
        print(json.dumps(report, indent=2))
        return
    print(printable(f"{report['compared_pixels']:,} pixels compared, by the legend {report['legend']}"))
    print(f"pixel accuracy {_in_words(report['pixel_accuracy'])}, mean IoU {_in_words(report['mean_iou'])}\n")
    matrix = report["confusion"]
    rows = ((name, *row) for name, row in zip(matrix["reference"], matrix["pixels"], strict=True))
    print_table(("reference \\ map", *matrix["map"]), rows)
    print()
    shares = ("users_accuracy", "producers_accuracy", "iou")
    print_table(
        ("class", "mapped ha", "estimated ha", "user's accuracy", "producer's accuracy", "IoU"),
        (
            (name, f"{own['mapped_hectares']:.0f}", _in_words(own["hectares"], 0), *(_in_words(own[s]) for s in shares))
            for name, own in report["classes"].items()
        ),
    )
    if report["pixel_accuracy"]["interval_95"]:
        print(f"\nthe 95% intervals come from resampling {report['blocks']} blocks of {report['block_m']} m")
    else:
        print(f"\nthere are no intervals, because the labels lie in too few blocks of {report['block_m']} m")
    if count := report["labelled_but_unseen_pixels"]:
        print(f"left out: {count:,} labelled pixels that the radar did not see")
    if hectares := report["unchecked_hectares"]:
        print(f"not checked: {hectares:,.1f} ha in classes of the map that no label falls in")


def _in_words(estimate: dict[str, Any], digits: int = 3) -> str:
    if estimate["value"] is None:
        return "-"
    ends = estimate["interval_95"]
    interval = f" ({ends[0]:.{digits}f} to {ends[1]:.{digits}f})" if ends else ""
    counts = f" {estimate['count']}/{estimate['of']}" if "of" in estimate else ""
    return f"{estimate['value']:.{digits}f}{interval}{counts}"
