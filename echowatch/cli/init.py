"""`echowatch init`."""

from importlib.resources import files
from pathlib import Path

from echowatch.cli.options import HomeOption
from echowatch.errors import ConfigError
from echowatch.settings.home import Home


def init(home_folder: HomeOption = Path()) -> None:
    """Write a commented echowatch.toml, with the Jicamarca feeds on."""
    from echowatch.streams.registry import STREAMS

    home = Home(home_folder)
    for name in STREAMS:
        home.make_inbox(name)
    try:
        with home.config.open("xb") as file:
            file.write(files("echowatch.settings").joinpath("starter.toml").read_bytes())
    except FileExistsError:
        raise ConfigError(f"{home.config} exists already, and was left as it is") from None
    print(f"Wrote {home.config}\nStart with: echowatch run --home {home.root}")
