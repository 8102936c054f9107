"""The forecast and the live page at one site with ten years of soundings, every five minutes, and of forecasts.

It needs 500 MB of temporary disk.
"""

import tempfile
import time
from contextlib import closing
from itertools import groupby
from pathlib import Path
from threading import Event
from types import SimpleNamespace
from unittest.mock import patch

from benchmarks import decade
from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.forecasts import ForecastHour, Issue, Place, store_forecast
from echowatch.core.times import DAY_S
from echowatch.daemon.forecasts import ForecastJob
from echowatch.daemon.server import pages
from echowatch.settings.config import Config
from echowatch.settings.home import Home

PLACE, OFFSET_S = Place("spread-f", "SIM00"), -10 * 3600
LAST_NOON = decade.FIRST + (decade.DAYS - 2) * DAY_S + DAY_S // 2 - OFFSET_S


def store_ten_years(catalog: CatalogWriter) -> None:
    hours = (
        ForecastHour(noon + 3600 * issue, noon + 3600 * hour, 0.4, 0.5, 1)
        for noon in range(LAST_NOON - 3650 * DAY_S, LAST_NOON, DAY_S)
        for issue in range(18)
        for hour in range(max(issue, 6), 18)
    )
    with catalog.transaction() as db:
        for issued, own in groupby(hours, lambda hour: hour.issued):
            store_forecast(db, PLACE, Issue(issued, OFFSET_S, "own", 0, ""), own)


def measure(name: str, action, repeats: int = 1) -> None:
    wall, processor = time.perf_counter(), time.process_time()
    for _ in range(repeats):
        action()
    wall, processor = (time.perf_counter() - wall) / repeats, (time.process_time() - processor) / repeats
    print(f"{name}: {wall:.3f} s, of which {processor:.3f} s on the processor")


def main(home: Home) -> None:
    if not home.catalog.exists():
        decade.build(home.catalog, sites=1)
    with closing(CatalogWriter(home.catalog)) as catalog:
        store_ten_years(catalog)
        clock = SimpleNamespace(time=lambda: LAST_NOON + 9 * 3600)
        job = ForecastJob(SimpleNamespace(config=Config(), catalog=catalog, stop=Event()), lambda: clock.time())
        measure("learning and scoring again, once a night", job.run)
        clock.time = lambda: LAST_NOON + 10 * 3600
        measure("an hour's forecast", job.run)
        measure("a check with nothing due", job.run, 20)
    client = pages(home, Config(), None).test_client()
    with patch("echowatch.web.live_page.time", clock):
        assert "Skill over climatology" in client.get("/live/spread-f/SIM00").text
        measure("the live page, without its picture", lambda: client.get("/live/spread-f/SIM00"), 20)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Home(Path(folder)))
