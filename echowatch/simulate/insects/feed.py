"""Two simulated insect radars for the demo: a list of targets that grows, and Cloudnet files."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from echowatch.simulate.insects.files import TARGET_HEADER, netcdf_file, target_rows
from echowatch.simulate.insects.radar import (
    CLOUD_RADAR_SCAN_S,
    HPAR,
    HPAR_SCAN_S,
    Recording,
    ScanPlan,
    cloud_radar,
    record,
)
from echowatch.simulate.loopback import NOT_FOUND, Reply

HOURS = 72
# Keeps the list to a few million rows.
MOST_TARGETS_PER_SCAN = 600


class InsectFeed:
    """The demo's counting radar and cloud radar."""

    def __init__(self, folder: Path) -> None:
        self._targets, self._cloudnet = folder / "hpar" / "targets.csv", folder / "cloudnet" / "classification.nc"
        for path in (self._targets, self._cloudnet):
            path.parent.mkdir(parents=True)
        self._rng = np.random.default_rng(4)
        self._recordings: list[Recording] = []

    def settings(self, url: str) -> str:
        return "".join(
            f"[streams.insects.sites.{site}]\nlatitude = {HPAR.latitude}\nlongitude = {HPAR.longitude}\n"
            f'sources = [{{ type = "folder", path = {json.dumps(str(path.parent), ensure_ascii=False)} }}]\n'
            for site, path in (("SIM-HPAR", self._targets), ("SIM-CLOUDNET", self._cloudnet))
        )

    def respond(self, path: str, query: dict[str, str]) -> Reply:
        return NOT_FOUND

    def advance(self, start: float, end: float) -> int:
        self._recordings = self._recordings or self._record(start)
        counted, present = (
            slice(*np.searchsorted(r.start + r.scan_s, (start, end)).tolist()) for r in self._recordings
        )
        hpar, cloudnet = self._recordings
        rows = target_rows(self._rng, hpar, counted) if counted.stop > counted.start else b""
        if rows:
            with self._targets.open("ab") as file:
                file.write(rows if file.tell() else TARGET_HEADER + rows)
        if has_grown := present.stop > present.start:
            so_far = {name: getattr(cloudnet, name)[: present.stop] for name in ("start", "values", "rain")}
            self._cloudnet.write_bytes(netcdf_file(replace(cloudnet, **so_far), "SIM-CLOUDNET"))
        return bool(rows) + has_grown

    def _record(self, start: float) -> list[Recording]:
        hpar = record(self._rng, ScanPlan(start // HPAR_SCAN_S * HPAR_SCAN_S, HOURS, faults=False))
        share = np.minimum(MOST_TARGETS_PER_SCAN / hpar.values.sum(axis=1).mean(), 1)
        thinned = replace(hpar, values=self._rng.binomial(hpar.values.astype(int), share).astype(float))
        return [
            thinned,
            record(self._rng, ScanPlan(start // 30 * 30, HOURS, cloud_radar(self._rng), CLOUD_RADAR_SCAN_S)),
        ]
