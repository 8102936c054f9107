"""The table of recipes."""

import pkgutil
from typing import TYPE_CHECKING

from echowatch.errors import ConfigError
from echowatch.training.entry import Entry

if TYPE_CHECKING:
    from echowatch.training.recipe import Recipe

RECIPES: dict[str, Entry] = {}


def find_recipe(name: str) -> tuple[Entry, type["Recipe"]]:
    if name not in RECIPES:
        raise ConfigError(f"there is no recipe called {name!r}: choose from {', '.join(RECIPES)}")
    return RECIPES[name], pkgutil.resolve_name(RECIPES[name].recipe)
