"""A simulated area for the demo, in which a reservoir fills and a wood is felled.

Passes are twelve days apart, so those of the last two months are published one after another.
"""

import os
import time
from pathlib import Path

import cv2
import numpy as np

from echowatch.core.land_classes import AGRICULTURE, FOREST, URBAN, WATER
from echowatch.core.times import DAY_S, iso
from echowatch.simulate.loopback import Query, Reply
from echowatch.simulate.sar import copernicus_server
from echowatch.simulate.sar.landscape import Landscape, simulate_landscape
from echowatch.simulate.sar.product import Acquisition, Swath, digital_numbers

SWATH = Swath(15.5, 58.5, (560, 560))
BOX = [15.465, 58.482, 15.535, 58.518]
CLEARING, BARE_GROUND_DB = np.s_[340:420, 130:210], -2.5
PASSES, CHANGED_FROM = 6, 2
REPEAT_S = 12 * DAY_S
# In seconds of the demo's clock.
SECONDS_PER_PASS = 4 * 3600


def valley(flooded: bool = False, felled: bool = False) -> Landscape:
    """Simulate the demo's landscape. Its parcels and crops are the same before and after the changes."""
    classes = np.full(SWATH.shape, AGRICULTURE, np.uint8)
    for code, centre, axes, angle in (
        (FOREST, (120, 400), (210, 150), 30),
        (WATER, (500, 90), (150, 90), -35),
        (URBAN, (380, 230), (75, 50), 10),
    ):
        cv2.ellipse(classes, centre, axes, angle, 0, 360, code, cv2.FILLED)
    if flooded:
        cv2.ellipse(classes, (210, 160), (62, 30), 20, 0, 360, WATER, cv2.FILLED)
    if felled:
        classes[CLEARING] = AGRICULTURE
    landscape = simulate_landscape(np.random.default_rng(5), SWATH.shape, classes)
    landscape.decibels[:, *CLEARING] += BARE_GROUND_DB * felled
    return landscape


class SarFeed:
    """The demo's Sentinel-1 passes."""

    def __init__(self, folder: Path) -> None:
        self._server, self._played_s = copernicus_server.CopernicusServer([(15, 58)]), 0.0
        self._first = (time.time() // DAY_S - 1) * DAY_S + 16.5 * 3600 - (PASSES - 1) * REPEAT_S
        os.environ.update(SIMULATED_USERNAME=copernicus_server.USERNAME, SIMULATED_PASSWORD=copernicus_server.PASSWORD)

    def settings(self, url: str) -> str:
        return f"""
            [streams.land-cover.terrain]
            dem_url = "{url}dem/"
            geoid_url = "{url}geoid.tif"

            [streams.land-cover.sites.VALLEY]
            bbox = {BOX}

            [[streams.land-cover.sites.VALLEY.sources]]
            type = "copernicus"
            url = "{url}odata/v1/"
            download_url = "{url}odata/v1/"
            token_url = "{url}token"
            account = "simulated"
            since = {iso(self._first)[:10]}
            interval_seconds = 0.5
            pause_seconds = 0
        """.replace("\n            ", "\n")

    def respond(self, path: str, query: Query) -> Reply:
        return self._server.respond(path, query)

    def advance(self, start: float, end: float) -> int:
        self._played_s += end - start
        due = range(len(self._server.records), min(int(self._played_s // SECONDS_PER_PASS) + 1, PASSES))
        for index in due:
            scene, changed = Acquisition(SWATH, self._first + index * REPEAT_S), index >= CHANGED_FROM
            numbers = digital_numbers(np.random.default_rng(index), valley(changed, changed).decibels)
            self._server.publish(scene.name, scene.zipped(numbers))
        return len(due)
