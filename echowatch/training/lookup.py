"""Finding a stream's training parts and recipes in the table of streams. No torch is needed."""

import pkgutil
from typing import TYPE_CHECKING

from echowatch.engines.bundle import Bundle
from echowatch.errors import ConfigError
from echowatch.streams.registry import STREAMS, find_stream
from echowatch.streams.stream import Training

if TYPE_CHECKING:
    from echowatch.training.recipe import Recipe


def training_of(stream: str) -> Training:
    """Return how a stream is trained, or raise an error if it cannot be."""
    if not (training := find_stream(stream).training):
        raise ConfigError(f"the stream {stream} does not support training, datasets or scoring")
    return training


def recipe_streams() -> dict[str, str]:
    """Return the name of every recipe, with the name of its stream."""
    return {name: stream.name for stream in STREAMS.values() if stream.training for name in stream.training.recipes}


def find_recipe(name: str) -> tuple[str, type["Recipe"]]:
    """Return the stream and the class of the recipe with this name."""
    if name not in (streams := recipe_streams()):
        raise ConfigError(f"there is no recipe called {name!r}: choose from {', '.join(streams)}")
    return streams[name], pkgutil.resolve_name(training_of(streams[name]).recipes[name].recipe)


def recipe_name_of(bundle: Bundle) -> str:
    """Return the name of the recipe that made a model. A shipped model has its recipe's name."""
    return bundle.card.get("recipe", bundle.card["name"])
