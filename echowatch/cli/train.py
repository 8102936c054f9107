"""`echowatch train`."""

import json
import logging
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from echowatch.cli.console import print_table, printable, start_logging
from echowatch.cli.evaluate import print_report
from echowatch.cli.options import HomeOption
from echowatch.cli.training_support import MODEL_HELP, bundle_named, needing_extras
from echowatch.errors import ConfigError
from echowatch.settings.home import Home

if TYPE_CHECKING:
    from echowatch.engines.bundle import Bundle
    from echowatch.training.datasets.store import Dataset


def train(
    name: Annotated[
        str | None, typer.Argument(metavar="STREAM|RECIPE", help="A stream to fine-tune, or a recipe to train.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", exists=True, file_okay=False, help="The dataset to train on.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write the model. Checkpoints are kept in DIR.work.")
    ] = None,
    base_name: Annotated[
        str | None, typer.Option("--from", metavar="MODEL", help=f"The model to fine-tune. {MODEL_HELP}")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="OPTION=VALUE", help="Set an option of the recipe. --list shows them."),
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32, help="The random seed for the initial weights and the batches.")
    ] = 0,
    effort: Annotated[float, typer.Option(min=0.001, help="Multiply the number of training steps by this.")] = 1.0,
    listing: Annotated[bool, typer.Option("--list", help="List the recipes, or one recipe's options.")] = False,
    home_folder: HomeOption = Path(),
) -> None:
    """Fine-tune a stream's model on a dataset, or train a recipe from scratch. A stopped run resumes."""
    from echowatch.training.datasets.store import is_dataset, load_dataset

    start_logging(logging.INFO)
    with needing_extras():
        if listing:
            _list(name)
        elif not (name and data and out):
            raise ConfigError("train needs a stream or a recipe, --data and --out; use --list to see the recipes")
        elif _is_stream(name) and not (is_dataset(data) or base_name or settings or seed):
            _remake(name, data, out, effort)
        else:
            from echowatch.training.generators import score_generator
            from echowatch.training.lookup import training_of
            from echowatch.training.run import plan_for, train_bundle

            dataset = load_dataset(data)
            base = _base(base_name or ("current" if _is_stream(name) else None), dataset, Home(home_folder), out)
            plan = plan_for(name, dataset, base, settings or [], seed, effort)
            bundle = train_bundle(plan, dataset, out, _work(out))
            if training_of(dataset.stream).recipes[plan.name].detects:
                _score(bundle, base, dataset)
            else:
                print(printable(score_generator(bundle, dataset)))
                print(printable(f"the generator is in {out}; draw from it with `echowatch dataset --generator`"))


def _work(out: Path) -> Path:
    return out.resolve().with_name(f"{out.resolve().name}.work")


def _is_stream(name: str) -> bool:
    from echowatch.streams.registry import STREAMS

    return name in STREAMS


def _list(name: str | None) -> None:
    from echowatch.training.lookup import find_recipe, recipe_streams, training_of

    if name and not _is_stream(name):
        print_table(("option", "default", "takes"), find_recipe(name)[1].options())
    else:
        streams = [name] if name else sorted(set(recipe_streams().values()))
        rows = [(key, stream, spec.summary) for stream in streams for key, spec in training_of(stream).recipes.items()]
        print_table(("recipe", "stream", "network"), rows)


def _remake(stream: str, data: Path, out: Path, effort: float) -> None:
    """Make the shipped model again from its original files, and print its scores."""
    from echowatch.training.lookup import training_of

    remake = pkgutil.resolve_name(training_of(stream).remake)
    logging.getLogger(__name__).info("%s is not a dataset, so the shipped model is made again from it", data)
    bundle = remake(data, out, _work(out), effort)
    print(json.dumps(bundle.card["scores"], indent=2))


def _base(name: str | None, dataset: "Dataset", home: Home, out: Path) -> "Bundle | None":
    from echowatch.streams.registry import find_stream
    from echowatch.training.lookup import training_of

    training_of(dataset.stream)  # raises if the stream cannot be trained
    base = bundle_named(name, find_stream(dataset.stream), home) if name else None
    if base and base.folder.resolve() == out.resolve():
        raise ConfigError(f"--out would overwrite {out}, the model that is being fine-tuned: give another folder")
    return base


def _score(bundle: "Bundle", base: "Bundle | None", dataset: "Dataset") -> None:
    """Score a new model on the test split beside its base, and save the scores in its card."""
    from echowatch.engines.cpu import load_cpu_engine
    from echowatch.training.datasets.store import TEST
    from echowatch.training.evaluation.report import NothingHeldOut, card_scores, evaluate
    from echowatch.training.export import with_scores

    engines = [load_cpu_engine(each) for each in (base, bundle) if each]
    try:
        report = evaluate(engines, dataset, TEST).report
    except NothingHeldOut as error:
        print(printable(f"the model was not scored: {error}"))
    else:
        with_scores(bundle, card_scores(report), bundle.folder)
        print_report(report)
    print(printable(f"the model is in {bundle.folder}; switch to it with `echowatch models use`"))
