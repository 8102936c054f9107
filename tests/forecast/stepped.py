"""The daemon's forecast job on a real home, with a clock that the test sets."""

from threading import Event
from types import SimpleNamespace

from echowatch.daemon.forecasts import ForecastJob
from echowatch.settings.config import load_config
from tests.spread_f.files import MIDNIGHT, night


class SteppedForecasts:
    """Hours count from `MIDNIGHT` UTC, which is 19:00 at Jicamarca."""

    def __init__(self, home, settings="[streams.spread-f.sites.JI91J]"):
        self.home, self.now = home, None
        self.restart(settings)

    def restart(self, settings=None):
        self.home.start(settings)
        daemon = SimpleNamespace(config=load_config(self.home.home), catalog=self.home.catalog, stop=Event())
        self.job = ForecastJob(daemon, lambda: self.now)

    def at(self, *hours):
        for hour in hours:
            self.now = MIDNIGHT.timestamp() + 3600 * hour + 5
            self.job.run()

    def deliver(self, letters, station="JI91J"):
        self.home.write({f"inbox/spread-f/{name}": data for name, data in night(letters, station).items()})

    def rows(self, columns, where="true"):
        hours = f"(issued - {MIDNIGHT.timestamp()}) / 3600 AS at, (start - {MIDNIGHT.timestamp()}) / 3600 AS hour"
        return self.home.rows(f"SELECT {columns} FROM (SELECT *, {hours} FROM forecast_list) WHERE {where}")

    def metrics(self):
        samples = (sample for family in self.job.collect() for sample in family.samples)
        return {
            (each.name.removeprefix("echowatch_forecast_"), each.labels.get("lead")): each.value for each in samples
        }
