"""A simulated Madrigal server, and two radars for the demo: one in a GUISDAP folder, one behind Madrigal.

PMSE occurs in summer, so the radars play a day of the latest July, whatever the demo's clock says.
"""

import json
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

from echowatch.simulate.eiscat.files import Run, guisdap_files, madrigal_file
from echowatch.simulate.eiscat.mesosphere import Layer, simulate
from echowatch.simulate.loopback import NOT_FOUND, Reply

RECORDS = 360
# In seconds of the demo's clock. The six-hour campaign then takes a day to play.
SECONDS_PER_RECORD = 240
VHF_LAYERS = [Layer(20, 130, 86.5, heated=True), Layer(70, 150, 83, log_peak=11.9), Layer(230, 320, 85)]
UHF_LAYERS = [Layer(85, 135, 83, 1.4, 11.2)]

ROOT = "/opt/madrigal/experiments"


class EiscatFeed:
    """The demo's two EISCAT radars."""

    def __init__(self, folder: Path) -> None:
        lately = datetime.now(UTC) - timedelta(2)
        self._began = datetime(lately.year - (lately.month < 7), 7, 1, 8, tzinfo=UTC)
        self._folder, self._server, self._played_s = folder, MadrigalServer(), 0.0
        folder.mkdir(parents=True)
        vhf, uhf = (
            simulate(np.random.default_rng(1), RECORDS, layers, disturbed=False) for layers in (VHF_LAYERS, UHF_LAYERS)
        )
        self._results = list(guisdap_files(Run(vhf.altitude_km, vhf.log_density, self._began.timestamp())).items())
        self._archived: bytes | None = madrigal_file(
            Run(uhf.altitude_km, uhf.log_density, self._began.timestamp(), site="TRO-UHF")
        )

    def settings(self, url: str) -> str:
        return f"""
            [[streams.pmse.sites.TRO-VHF.sources]]
            type = "folder"
            path = {json.dumps(str(self._folder), ensure_ascii=False)}

            [[streams.pmse.sites.TRO-UHF.sources]]
            type = "madrigal"
            url = "{url}"
            since = {self._began.date()}
            interval_seconds = 0.5
            pause_seconds = 0
            user_fullname = "Demo"
            user_email = "demo@example.org"
            user_affiliation = "Demo"
        """.replace("\n            ", "\n")

    def respond(self, path: str, query: dict[str, str]) -> Reply:
        return self._server.respond(path, query)

    def advance(self, start: float, end: float) -> int:
        first, last = (int(played // SECONDS_PER_RECORD) for played in (self._played_s, self._played_s + end - start))
        self._played_s += end - start
        for name, content in self._results[first:last]:
            (self._folder / name).write_bytes(content)
        if last < RECORDS or not self._archived:
            return len(self._results[first:last])
        self._server.publish(72, self._began.date(), self._archived, self._began + timedelta(1))
        self._archived = None
        return len(self._results[first:last]) + 1


class _File(NamedTuple):
    content: bytes
    changed: datetime
    kind: int
    category: int


class MadrigalServer:
    """A simulated Madrigal server, which answers errors with HTTP 200 as the real one does."""

    def __init__(self) -> None:
        self._experiments: dict[tuple[int, date], dict[str, _File]] = {}

    def publish(
        self, instrument: int, day: date, content: bytes, changed: datetime, kind: int = 6400, category: int = 1
    ) -> None:
        """Add a file. A second file of the same kind and day replaces the first, under the same name."""
        antenna = "vhf" if instrument == 74 else "uhf"
        path = f"{ROOT}/{day.year}/{antenna}/{day:%d%b%y}/MAD{kind}_{day}_manda_60@{antenna}.hdf5"
        self._experiments.setdefault((instrument, day), {})[path] = _File(content, changed, kind, category)

    def respond(self, path: str, query: dict[str, str]) -> Reply:
        """Answer a request to one of Madrigal's services."""
        files = {
            name: file for experiment in list(self._experiments.values()) for name, file in experiment.copy().items()
        }
        match path.rpartition("/")[2]:
            case "getExperimentsService.py":
                lines = self._list_experiments(query)
            case "getExperimentFilesService.py":
                listed = list(self._experiments.values())[int(query["id"])].copy()
                lines = [
                    f"{name},{f.kind},GUISDAP params 0,{f.category},Final,0,https://w3id.org/cedar"
                    for name, f in listed.items()
                ]
            case "listFileTimesService.py":
                inside = {name: file for name, file in files.items() if name.startswith(query["expDir"])}
                lines = [
                    "",
                    *(f"'{name.removeprefix(ROOT)[1:]}', {f.changed:%Y-%m-%d %H:%M:%S}" for name, f in inside.items()),
                ]
            case "getMadfile.cgi" if (
                query["fileName"] in files and {"user_fullname", "user_email", "user_affiliation"} <= query.keys()
            ):
                return Reply(files[query["fileName"]].content)
            case "getMadfile.cgi":
                lines = [f"<p>fileName {query['fileName']} not found<p>"]
            case _:
                return NOT_FOUND
        return Reply("".join(f"{line}\n" for line in lines).encode())

    def _list_experiments(self, query: dict[str, str]) -> list[str]:
        first, last = (
            date(*(int(query[edge + part]) for part in ("year", "month", "day"))) for edge in ("start", "end")
        )
        return [
            f"{number},https://example.org/{number},{day}_manda@vhf,3,EISCAT,{code},EISCAT Troms&#xf8; radar,"
            f"{day:%Y,%m,%d},0,0,0,{day:%Y,%m,%d},23,59,59,1,A. Name,pi@example.org,0,0"
            for number, (code, day) in enumerate(list(self._experiments))
            if code == int(query["code"]) and first <= day <= last
        ]
