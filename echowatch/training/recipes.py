"""The table of recipes."""

import pkgutil
from typing import TYPE_CHECKING

from echowatch.engines.bundle import Bundle
from echowatch.errors import ConfigError
from echowatch.training.entry import Entry
from echowatch.training.papers.table import PAPER_RECIPES

if TYPE_CHECKING:
    from echowatch.training.recipe import Recipe

RECIPES: dict[str, Entry] = {
    "spread-f-compact": Entry("spread-f", "echowatch.training.spread_f.compact:SpreadFCompact", "the shipped network"),
    "pmse-compact": Entry("pmse", "echowatch.training.pmse.compact:PmseCompact", "the shipped mean of small U-Nets"),
    "insects-compact": Entry("insects", "echowatch.training.insects.compact:InsectCompact", "the shipped U-Net"),
    "land-cover-compact": Entry(
        "land-cover", "echowatch.training.land_cover.compact:LandCoverCompact", "the starter U-Net"
    ),
    **PAPER_RECIPES,
}


def find_recipe(name: str) -> tuple[Entry, type["Recipe"]]:
    if name not in RECIPES:
        raise ConfigError(f"there is no recipe called {name!r}: choose from {', '.join(RECIPES)}")
    return RECIPES[name], pkgutil.resolve_name(RECIPES[name].recipe)


def recipe_name_of(bundle: Bundle) -> str:
    """A shipped model is named for its recipe."""
    return bundle.card.get("recipe", bundle.card["name"])
