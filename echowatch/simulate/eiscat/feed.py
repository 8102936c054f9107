"""Two simulated radars for the demo: one live in a GUISDAP folder, one behind Madrigal.

PMSE belongs to summer, so they play a day of the latest July, whatever the demo's clock says.
"""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from echowatch.simulate.eiscat.files import Run, guisdap_files, madrigal_file
from echowatch.simulate.eiscat.madrigal_server import MadrigalServer
from echowatch.simulate.eiscat.mesosphere import Layer, simulate
from echowatch.simulate.loopback import Reply

RECORDS = 360
# Of the demo's clock. The six-hour campaign then takes a day to play.
SECONDS_PER_RECORD = 240
VHF_LAYERS = [Layer(20, 130, 86.5, heated=True), Layer(70, 150, 83, log_peak=11.9), Layer(230, 320, 85)]
UHF_LAYERS = [Layer(85, 135, 83, 1.4, 11.2)]


class EiscatFeed:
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
