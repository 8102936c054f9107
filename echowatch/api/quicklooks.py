"""Pictures and netCDF files of what the catalogue holds, made from its stored observations."""

import hashlib
import os
import pickle
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from echowatch.api.originals import find_original
from echowatch.catalog.connection import Connection
from echowatch.catalog.inputs.sites import stations
from echowatch.catalog.queries import event_list, stored
from echowatch.catalog.queries.event_list import EVENT_FIELDS, Record
from echowatch.catalog.queries.selection import Moment, Selection
from echowatch.catalog.reviews.writing import event_parts
from echowatch.core.atomic import atomic_write
from echowatch.core.records import Detection, Window
from echowatch.core.times import SLACK_S, iso
from echowatch.detectors.netcdf import write_netcdf
from echowatch.detectors.plot import to_png
from echowatch.detectors.viewer import StoredSpan
from echowatch.errors import EchowatchError
from echowatch.streams.stream import Stream

QUICKLOOKS = "quicklooks"
VERSION = version("echowatch")

# matplotlib is not thread-safe, and two threads that drew one picture would share its temporary file.
_drawing_lock = threading.Lock()


class NothingToShow(EchowatchError):
    """The catalogue has no observations there, or none of the form that was asked for."""


@dataclass(frozen=True)
class SpanRenderer:
    """Loads spans of one stream from the catalogue, and draws or exports them."""

    db: Connection
    stream: Stream
    home: Path

    def event(self, event: Record, with_margin: bool = True) -> StoredSpan:
        """Load an event with the observations around it."""
        start, end = stored.event_span(self.db, event["id"])
        margin_s = with_margin * self.stream.viewer.margin_s
        return self._load(event["site"], start - margin_s, end + margin_s, [event])

    def span(self, site: str, start: float, end: float, with_events: bool = True) -> StoredSpan:
        """Load the observations at a site between two times."""
        since, until = Moment(start - SLACK_S, False), Moment(end + SLACK_S, False)
        events = event_list.events(self.db, Selection((self.stream.name,), (), (site,), since, until))
        return self._load(site, start, end, list(events) if with_events else [])

    def _load(self, site: str, start: float, end: float, events: list[Record]) -> StoredSpan:
        place = (self.stream.name, site, start - SLACK_S, end + SLACK_S)
        if not (coverage := stored.coverage(self.db, *place)):
            raise NothingToShow(f"{site} has no {self.stream.name} observations from {iso(start)} to {iso(end)}")
        windows = list(map(self._with_originals, stored.windows(self.db, *place, self.stream.detector.context_s)))
        return StoredSpan(site, start, end, windows, coverage, list(filter(None, map(self._parts, events))), self.home)

    def _with_originals(self, window: Window) -> Window:
        files = stored.sounding_files(self.db, self.stream.name, window.site, window.start, window.end)
        paths = {(file.time, file.payload_bytes): path for file in files if (path := find_original(self.home, file))}
        observations = [
            replace(each, original=paths.get((each.start, len(each.payload)))) for each in window.observations
        ]
        return replace(window, observations=observations)

    def _parts(self, event: Record) -> list[Detection]:
        details = {name: value for name, value in event.items() if name not in EVENT_FIELDS}
        return [
            Detection(
                event["kind"], part.start, part.end, event["score"], part.bottom_m, part.top_m, details, part.mask
            )
            for part in event_parts(self.db, event["id"])
        ]

    def picture(self, span: StoredSpan, show_events: bool = True) -> tuple[bytes, Path | None]:
        """Return the span's PNG and the path of its cached copy, or None if this user cannot write one."""
        span = replace(span, show_events=show_events)
        # The name changes whenever the content would.
        key = hashlib.sha256(pickle.dumps((VERSION, self.stream.name, span))).hexdigest()[:24]
        path = self.home / QUICKLOOKS / f"{self.stream.name}-{key}.png"
        with suppress(OSError):
            os.utime(path)  # the least recently seen are pruned first
            return path.read_bytes(), path
        with _drawing_lock:
            png = to_png(self.stream.viewer.draw(span))
            with suppress(OSError):
                with atomic_write(path) as file:
                    file.write(png)
                return png, path
        return png, None

    def write_netcdf(self, event: Record, stem: Path) -> None:
        """Write an event's mask and data to `<stem>.nc`."""
        if not (variables := self.stream.viewer.variables(self.event(event, with_margin=False))):
            raise NothingToShow(f"a {event['kind']} event has no netCDF form: use `events --format geojson`")
        origin, station = stored.provenance(self.db, event["id"]), stations(self.db).get(event["site"])
        attributes: Record = {f"event_{k}": v for k, v in event.items() if isinstance(v, str | int | float)}
        attributes |= {
            "station_latitude": station and station.latitude,
            "station_longitude": station and station.longitude,
            "input_sha256": " ".join(each["sha256"] for each in origin["inputs"]),
            "model_sha256": " ".join(each["sha256"] for each in origin["models"]),
            "history": f"echowatch {VERSION}",
        }
        write_netcdf(stem, f"{event['kind']} at {event['site']}", variables, attributes)


def export_name(event: Record) -> str:
    """Return the name of an event's exported file, without a suffix."""
    return f"{event['site']}_{event['start'].replace('-', '').replace(':', '')}_{event['kind']}_{event['id']}"
