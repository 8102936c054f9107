"""Checking a recipe's numbers before anything is built from them."""

from echowatch.errors import ConfigError


def check_ranges(recipe: object, **ranges: tuple[int, int]) -> None:
    for name, (least, most) in ranges.items():
        if not least <= (value := getattr(recipe, name)) <= most:
            raise ConfigError(f"the option {name} takes {least} to {most}, not {value}")
