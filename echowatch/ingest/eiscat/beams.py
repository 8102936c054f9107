"""Keeping apart the beams that a radar has at one time. Each becomes a site of its own."""

import numpy as np
from numpy.typing import NDArray

from echowatch.core.records import Observation
from echowatch.core.stations import MAX_CODE_LENGTH
from echowatch.errors import BadInput
from echowatch.ingest.eiscat.profiles import ProfileRecords, decode, subset
from echowatch.ingest.reading import Floats

MAX_BEAMS = 64
SAME_BEAM_DEG = 1.5
# Svalbard's 42 m dish is fixed along the magnetic field, and has been adjusted within these bounds.
FIXED_DISH_ELEVATION, FIXED_DISH_AZIMUTH = (81, 82.6), (179, 187)


def by_beam(site: str, records: ProfileRecords) -> dict[str, ProfileRecords]:
    """Divide a file's records among sites. The steepest beam keeps the site's own code.

    A radar that points one way after another has only one beam.
    """
    beams = {}
    for code, of_dish in _by_dish(site, records).items():
        for direction, of_direction in _by_direction(of_dish).items():
            for number, of_beam in enumerate(_by_occurrence(of_direction), start=1):
                suffix = direction + (f"-BEAM{number}" if number > 1 else "")
                beams[code[: MAX_CODE_LENGTH - len(suffix)].rstrip("-") + suffix] = of_beam
    _check_count(len(beams))
    return beams


def pointing(records: ProfileRecords) -> Floats:
    """Return each record's angle from the zenith and azimuth, in whole degrees. Unknown counts as vertical."""
    tilt = 90 - np.nan_to_num(records["elevation"].astype(float), nan=90, posinf=90, neginf=90)
    azimuth = np.nan_to_num(records["azimuth"].astype(float), posinf=0, neginf=0) + 180 * (tilt < 0)
    tilt = np.abs(tilt).round()
    return np.stack([tilt, azimuth.round() % 360 * (tilt > 0)], axis=1)


def collide(one: Observation, other: Observation) -> bool:
    """Return whether two files' observations of one time come from beams that point different ways."""
    records = decode([one])[:1], decode([other])[:1]
    is_known = all(np.isfinite(each["elevation"][0]) for each in records)
    return is_known and not _is_near(pointing(records[0]), pointing(records[1])[0])[0]


def _by_dish(site: str, records: ProfileRecords) -> dict[str, ProfileRecords]:
    """Tell Svalbard's dishes apart by their pointing, in a file that names neither."""
    if site != "ESR":
        return {site: records}
    (lowest, highest), (first, last) = FIXED_DISH_ELEVATION, FIXED_DISH_AZIMUTH
    elevation, azimuth = records["elevation"], records["azimuth"] % 360
    is_fixed = (elevation >= lowest) & (elevation <= highest) & ~((azimuth < first) | (azimuth > last))
    dishes = {"ESR-42M": is_fixed, "ESR-32M": np.isfinite(elevation) & ~is_fixed, "ESR": ~np.isfinite(elevation)}
    return {code: subset(records, flags) for code, flags in dishes.items() if flags.any()}


def _by_direction(records: ProfileRecords) -> dict[str, ProfileRecords]:
    """If the radar ever points two ways at once, divide its records by direction. The keys end the sites' codes."""
    order = np.argsort(records["start"], kind="stable")
    start, end = records["start"][order], records["end"][order]
    pairs = np.flatnonzero(np.maximum(np.diff(start), np.abs(np.diff(end))) <= (end - start)[1:] / 4)
    if not len(pairs) or _is_near((angles := pointing(records))[order[pairs]], angles[order[pairs + 1]]).all():
        return {"": records}
    is_left, directions = np.ones(len(records), bool), {}
    while is_left.any():
        kinds, counts = np.unique(angles[is_left], axis=0, return_counts=True)
        usual = kinds[counts.argmax()]
        directions[tuple(usual)] = subset(records, is_own := is_left & _is_near(angles, usual))
        is_left &= ~is_own
        _check_count(len(directions))
    steepest, *others = sorted(directions)
    return {"": directions[steepest]} | {f"-AZ{az:.0f}-EL{90 - tilt:.0f}": directions[tilt, az] for tilt, az in others}


def _by_occurrence(records: ProfileRecords) -> list[ProfileRecords]:
    """Divide records that differ only in their values: the first of each time, the second of each time, and so on."""
    if (np.diff(records["start"]) > 0).all():
        return [records]
    seen: dict[tuple[float, ...], list[bytes]] = {}
    numbers = []
    for record, time in zip(records, records[["start", "end", "analysed"]].tolist(), strict=True):
        contents = seen.setdefault(time, [])
        is_repeat = (content := record.tobytes()) in contents
        numbers.append(-1 if is_repeat else len(contents))
        contents += [content] * (not is_repeat)
        _check_count(len(contents))
    return [subset(records, np.equal(numbers, number)) for number in range(max(numbers) + 1)]


def _is_near(angles: Floats, others: Floats) -> NDArray[np.bool_]:
    (tilt, azimuth), (other_tilt, other_azimuth) = np.radians(angles).T, np.radians(others).T
    cosine = np.cos(tilt) * np.cos(other_tilt) + np.sin(tilt) * np.sin(other_tilt) * np.cos(azimuth - other_azimuth)
    return cosine >= np.cos(np.radians(SAME_BEAM_DEG))


def _check_count(beams: int) -> None:
    if beams > MAX_BEAMS:
        raise BadInput(f"it has more records for one time than the limit of {MAX_BEAMS} beams")
