"""Dividing samples between splits by night, day or area, so that neighbours cannot leak."""

import hashlib
from collections.abc import Collection, Mapping
from datetime import UTC, datetime

from echowatch.core.stations import find_station
from echowatch.core.times import DAY_S, SECONDS_PER_DEGREE
from echowatch.training.datasets.sample import TEST, TRAIN, VALIDATION

TEST_SHARE, VALIDATION_SHARE = 0.2, 0.1


def day_of(site: str, time: float, longitude: float | None = None) -> str:
    """From local midnight to local midnight, or in UTC where the site's position is unknown."""
    if longitude is None and (station := find_station(site)):
        longitude = station.longitude
    return f"{site} {datetime.fromtimestamp(time + (longitude or 0) * SECONDS_PER_DEGREE, UTC).date()}"


def night_of(site: str, time: float, longitude: float | None = None) -> str:
    """From local noon to local noon, and named for its evening."""
    return day_of(site, time - DAY_S / 2, longitude)


def split_groups(labels: Mapping[str, Collection[str]], seed: int = 0) -> dict[str, str]:
    """From each group's classes. A group's own name decides its split, so it stays there as a dataset grows.

    The nearest group is moved only to fill an empty split, or to give the test a class that several groups have.
    """
    draws = {group: _draw(group, seed) for group in labels}
    ranked = sorted(draws, key=draws.__getitem__)
    tests = min(max(sum(draw < TEST_SHARE for draw in draws.values()), 1), max(len(ranked) - 2, len(ranked) > 1))
    held_out = sum(draw < TEST_SHARE + VALIDATION_SHARE for draw in draws.values())
    held_out = min(max(held_out, tests + 1), len(ranked) - 1)
    splits = {g: TEST if rank < tests else VALIDATION if rank < held_out else TRAIN for rank, g in enumerate(ranked)}
    for label in sorted({label for own in labels.values() for label in own}):
        nearest, *others = (group for group in ranked if label in labels[group])
        if any(splits[group] == TRAIN for group in others):
            splits[nearest] = TEST
    return splits


def _draw(group: str, seed: int) -> float:
    return int.from_bytes(hashlib.sha256(f"{seed} {group}".encode()).digest()[:6]) / 2**48
