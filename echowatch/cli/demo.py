"""`echowatch demo`."""

import logging
import pkgutil
import tempfile
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from echowatch.catalog.connection import open_read_only
from echowatch.catalog.queries import event_list
from echowatch.cli.console import start_logging
from echowatch.cli.events import print_events
from echowatch.cli.options import BackendOption
from echowatch.cli.status import status_report
from echowatch.errors import ConfigError, EchowatchError, missing_extra
from echowatch.settings.home import Home

if TYPE_CHECKING:
    from echowatch.simulate.loopback import DemoFeed

STEP_S = 3600
TIMEOUT_S = 60


def demo(
    home_folder: Annotated[
        Path | None, typer.Option("--home", metavar="DIR", help="Keep the results in this new folder.")
    ] = None,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to serve. Port 0 takes a free one.")
    ] = "127.0.0.1:0",
    hours: Annotated[int, typer.Option(min=1, max=48, help="How many past hours to play.")] = 30,
    stay: Annotated[bool, typer.Option("--stay", help="Then carry on in real time, until Ctrl-C.")] = False,
    backend: BackendOption = None,
) -> None:
    """Run the real daemon on simulated feeds served from loopback. Needs no network and no GPU."""
    from echowatch.daemon.service import holding, running
    from echowatch.pipeline.infer import start_fork_server
    from echowatch.settings.config import load_config

    start_logging(logging.ERROR)
    with ExitStack() as stack:
        fork_server = stack.enter_context(closing(start_fork_server()))
        home = Home(home_folder or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="echowatch-demo-"))))
        feeds = _start_feeds(home, stack)
        config = load_config(home).overridden(listen, backend)
        player = _Player(home, feeds, time.time() - hours * 3600)
        holdings = stack.enter_context(holding(home, config, fork_server))
        holdings.now = lambda: player.clock
        daemon = stack.enter_context(running(holdings, config, threading.Event()))
        print(f"Playing the last {hours} hours of simulated data.")
        print(f"home     {home.root}\npages    {daemon.url}/\nlive     {daemon.url}/live")
        print(f"metrics  {daemon.url}/metrics\n")
        for _ in range(hours * 3600 // STEP_S):
            player.play_until(player.clock + STEP_S)
            daemon.forecasts.run()
        with open_read_only(home.catalog) as db:
            print(f"\n{player.published} simulated files gave these events:\n")
            print_events(event_list.events(db))
        if stay:
            print("\nCarrying on in real time. Ctrl-C stops.", flush=True)
        with suppress(KeyboardInterrupt):
            while stay:
                time.sleep(5)
                player.play_until(time.time())


def _start_feeds(home: Home, stack: ExitStack) -> list["DemoFeed"]:
    from echowatch.simulate.loopback import loopback_server
    from echowatch.streams.registry import STREAMS

    if home.config.exists() or home.catalog.exists():
        raise ConfigError(f"{home.root} is in use already, and simulated events do not belong in it: name a new folder")
    home.root.mkdir(parents=True, exist_ok=True)
    feeds = []
    for name, feed in ((name, stream.demo_feed) for name, stream in STREAMS.items() if stream.demo_feed):
        try:
            feeds.append(pkgutil.resolve_name(feed)(home.root / "instruments" / name))
        except ModuleNotFoundError as error:
            print(missing_extra(f"{name} is left out, since it", error, "sar"))
    home.config.write_text(
        "\n".join(feed.settings(stack.enter_context(loopback_server(feed.respond))) for feed in feeds)
    )
    return feeds


class _Player:
    """Publishes simulated data, waits for the daemon to take it in, and tells what came of it."""

    def __init__(self, home: Home, feeds: list["DemoFeed"], clock: float) -> None:
        self.clock, self.published = clock, 0
        self._home, self._feeds = home, feeds
        self._states: dict[int, str] = {}

    def play_until(self, end: float) -> None:
        self.published += sum(feed.advance(self.clock, end) for feed in self._feeds)
        deadline = time.monotonic() + TIMEOUT_S
        while (inputs := status_report(self._home)["inputs"])["done"] + inputs["rejected"] < self.published:
            if time.monotonic() > deadline:
                raise EchowatchError(f"the daemon has fallen behind the simulated feeds: {inputs}")
            time.sleep(0.05)
        self.clock = end
        with open_read_only(self._home.catalog) as db:
            for event in event_list.events(db):
                if self._states.get(event["id"]) != event["state"]:
                    self._states[event["id"]] = event["state"]
                    when, verb = (event["start"], "opens") if event["state"] == "open" else (event["end"], "ends")
                    print(f"{when}  {event['site']}  {event['kind']} event {event['id']} {verb}", flush=True)
