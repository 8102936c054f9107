"""Make the shipped forecast model again: train_forecast.py HISTORY INDICES

HISTORY is the record of Jicamarca's JULIA radar from 2000 to 2016, as a CSV of time,spread_f. INDICES is CelesTrak's
SW-All.txt. It takes a few seconds, and needs no GPU.
"""

import hashlib
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from echowatch.core.times import iso
from echowatch.forecast.drivers import SpaceWeather
from echowatch.forecast.grid import Clock, on_grid
from echowatch.forecast.hindcast import hindcast
from echowatch.forecast.model import Model
from echowatch.forecast.outlook import outlooks
from echowatch.forecast.predictors import Past
from echowatch.forecast.shipped import JICAMARCA, Shipped
from echowatch.forecast.skill import outcomes_of, skills
from echowatch.ingest.history import read_history
from echowatch.ingest.indices import read_indices

LATITUDE, LONGITUDE = -11.95, -76.87
SCORED_SINCE = datetime(2013, 1, 1, tzinfo=UTC).timestamp()
CARD = {
    "name": "jicamarca-julia",
    "predicts": "the chance that a whole UTC hour from 19:00 to 06:00 in Peru holds spread-F",
    "learned_from": "Jicamarca's JULIA radar, every 15 minutes. It is a coherent-scatter radar, and not an ionosonde.",
    "labels": "A threshold gave them: at least two 20 km cells from 200 to 800 km had echoes above -20 dB.",
    "credit": "Jicamarca Radio Observatory (Instituto Geofisico del Peru), by way of github.com/userr2232/rti-net,"
    " which states no licence. Indices from https://celestrak.org, with Kp from GFZ (CC BY 4.0).",
    "limits": [
        "The radar sees metre-scale irregularities, so its rates differ from an ionogram's.",
        "It has never been scored against an ionosonde, and it does not use h'F.",
        "Within a night of its record, a radar that was off looks like a quiet sky.",
    ],
    "scoring": "A hindcast of the real nights from 2013 on, with the settings and weights from the earlier years."
    " The skill is the Brier skill over their rate for each month and hour. This model then learned from all years.",
    "latitude": LATITUDE,
    "longitude": LONGITUDE,
}


def train(history_file: Path, indices_file: Path) -> Shipped:
    (history, _), weather = read_history(history_file), SpaceWeather(read_indices(indices_file))
    clock = Clock.at(LONGITUDE)
    (stage,) = hindcast(history, weather, SCORED_SINCE, clock)
    scores = skills(stage.forecasts, outcomes_of(history, stage.forecasts.start), clock)
    grid = on_grid(history, clock)
    outlook, coefficients = outlooks(grid, weather, None)
    model = Model.learn(grid, Past.of(grid, outlook), weather, clock, None)
    card = CARD | {
        "nights": model.nights,
        "learned_since": iso(history.time.min()),
        "learned_until": iso(history.time.max()),
        "sha256": {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in (history_file, indices_file)},
        "scores": [score._asdict() for score in scores],
    }
    return Shipped(card, coefficients, model.weights, np.where(model.hours, model.climatology, np.nan))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    JICAMARCA.write_text(train(*map(Path, sys.argv[1:])).to_json(), encoding="utf-8")
