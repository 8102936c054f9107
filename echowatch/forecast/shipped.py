"""The model that is shipped for Jicamarca, from which a site there starts."""

import json
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from echowatch.core.stations import Station
from echowatch.ingest.reading import Floats

JICAMARCA = Path(__file__).with_name("jicamarca.json")
# It also serves the observatory's other sounders, under any code.
NEAR_DEGREES = 1.0


class Shipped(NamedTuple):
    """What was learned from a long record."""

    card: dict[str, Any]
    outlook: Floats
    weights: Floats
    climatology: Floats
    """By month and hour, with NaN in the hours that the record lacks."""

    @property
    def learned_until(self) -> float:
        """The end of its record. It must not forecast any earlier night."""
        return datetime.fromisoformat(self.card["learned_until"]).timestamp()

    def to_json(self) -> str:
        """Return the text of its file, with the card first."""
        card, *arrays = self
        rows = (np.where(np.isnan(each), None, each.round(4)).tolist() for each in arrays)  # type: ignore[call-overload]
        lines = (f'"{name}": {json.dumps(each)}' for name, each in zip(self._fields[1:], rows, strict=True))
        return "{\n" + ",\n".join([f'"card": {json.dumps(card, indent=2)}', *lines]) + "\n}\n"


@cache
def load_shipped(path: Path = JICAMARCA) -> Shipped:
    """Read a model's file."""
    content = json.loads(path.read_text(encoding="utf-8"))
    return Shipped(content["card"], *(np.array(content[name], float) for name in Shipped._fields[1:]))


def shipped_for(station: Station) -> Shipped | None:
    """Return the shipped model if the station is where that model's record was made."""
    if station.latitude is None or station.longitude is None:
        return None
    card = load_shipped().card
    distance = np.hypot(station.latitude - card["latitude"], station.longitude - card["longitude"])
    return load_shipped() if distance <= NEAR_DEGREES else None
