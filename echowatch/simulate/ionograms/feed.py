"""Two simulated equatorial stations for the demo, one behind each kind of archive."""

import json
import math
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from echowatch.core.times import DAY_S, SECONDS_PER_DEGREE, iso
from echowatch.simulate.ionograms.archives import GiroArchive, NoaaArchive
from echowatch.simulate.ionograms.pictures import Layout, draw_digisonde, to_png
from echowatch.simulate.ionograms.sounder import Sounder
from echowatch.simulate.ionograms.sweep import simulate_sweep
from echowatch.simulate.loopback import Reply

CADENCE_S = 900
# The days before today that the older logs cover. The demo plays at most the last two.
LOGGED_DAYS = range(-70, -2)
LONGITUDES = {"SIM01": -76.8, "SIM02": -44.2}
DIGISONDE = Sounder(np.arange(1, 16, 0.075), np.arange(80, 1280, 5.0), 14, 30, 1.6, (6, 11))


def sounding_picture(spread: str | None, seed: int, day: bool = False, title: str = "") -> bytes:
    """Simulate a Digisonde sounding and draw it as a PNG."""
    rng = np.random.default_rng(seed)
    return to_png(draw_digisonde(rng, simulate_sweep(rng, DIGISONDE, spread, day), Layout(), title))


class IonogramFeed:
    """The demo's two ionosondes."""

    def __init__(self, folder: Path) -> None:
        self._noaa, self._giro = NoaaArchive(), GiroArchive(refill_s=1e-6)  # the demo's clock runs fast
        self._folder = folder

    def settings(self, url: str) -> str:
        return "".join(
            f"[streams.spread-f.sites.{site}]\nlongitude = {longitude}\n"
            f"forecast_history = {json.dumps(str(self._older_log(site, longitude)), ensure_ascii=False)}\n"
            f'sources = [{{ type = "{archive}", url = "{url}", interval_seconds = 0.5, pause_seconds = 0 }}]\n'
            for (site, longitude), archive in zip(LONGITUDES.items(), ("noaa", "giro"), strict=True)
        )

    def _older_log(self, site: str, longitude: float) -> Path:
        """Write a history from which the forecast can learn, and return its path."""
        today, offset_s = int(datetime.now(UTC).timestamp()) // DAY_S, round(longitude * SECONDS_PER_DEGREE)
        times = range((today + LOGGED_DAYS.start) * DAY_S, (today + LOGGED_DAYS.stop) * DAY_S, CADENCE_S)
        rows = (f"{iso(time)},{_spread_at(time + offset_s, longitude) is not None:d}\n" for time in times)
        self._folder.mkdir(parents=True, exist_ok=True)
        (path := self._folder / f"{site}.csv").write_text("time,spread_f\n" + "".join(rows))
        return path

    def respond(self, path: str, query: dict[str, str]) -> Reply:
        return (self._giro if path.startswith("/ionoweb/") else self._noaa).respond(path, query)

    def advance(self, start: float, end: float) -> int:
        times = range(math.ceil(start / CADENCE_S) * CADENCE_S, math.ceil(end), CADENCE_S)
        publishers: list[Callable[[str, datetime, bytes], object]] = [self._noaa.publish, self._giro.publish]
        for seconds in times:
            time = datetime.fromtimestamp(seconds, UTC)
            for (site, longitude), publish in zip(LONGITUDES.items(), publishers, strict=True):
                local = round(seconds + longitude * SECONDS_PER_DEGREE)
                is_day = 6 <= local % DAY_S / 3600 < 18
                title = f"{site} {time:%Y %b%d %j %H%M%S} simulated"
                publish(site, time, sounding_picture(_spread_at(local, longitude), local, is_day, title))
        return len(times) * len(LONGITUDES)


def _spread_at(local: int, longitude: float) -> str | None:
    """Return the kind of spread at this local time. It starts after sunset and decays into frequency spread."""
    night, since_noon = divmod(local - DAY_S // 2, DAY_S)
    rng = np.random.default_rng((night, round(longitude) % 360))
    progress = (since_noon / 3600 - rng.uniform(7.5, 9)) / rng.uniform(3, 6)
    return ("range", "strong", "mixed", "frequency")[int(progress * 4)] if 0 <= progress < 1 else None
