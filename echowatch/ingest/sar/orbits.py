"""Step 1, the orbit: the satellite's path over one scene, from its annotation or from an EOF file."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from numpy.polynomial import polynomial

from echowatch.errors import BadInput, NotReady
from echowatch.ingest.sar import xml_values as xml
from echowatch.ingest.sar.xml_values import Doubles

DEGREE = 5
# State vectors are 10 s apart, and the polynomial holds to a millimetre over this much either side.
REACH_S = 70
# Worst first.
QUALITIES = ("PREORB", "RESORB", "MOEORB", "POEORB")
_NAME = re.compile(r"(S1[A-Z])_OPER_AUX_(\w{6})_\w{4}_(\d{8}T\d{6})_V(\d{8}T\d{6})_(\d{8}T\d{6})", re.ASCII)


class Orbit:
    """The satellite's path over one scene, as polynomials fitted to state vectors."""

    def __init__(self, times: Doubles, states: Doubles, start: float, end: float, source: str) -> None:
        """Each state is a position and a velocity. Times here are Unix seconds, and from then on count from `start`."""
        near = (times > start - REACH_S) & (times < end + REACH_S)
        if len(np.unique(times[near])) <= DEGREE or times[near].min() > start or times[near].max() < end:
            raise BadInput(f"the orbit in {source} does not cover the scene's time")
        self.source = source
        fitted = polynomial.polyfit(times[near] - start, states[near], DEGREE)
        self._terms = np.vstack([fitted.T, np.pad(polynomial.polyder(fitted[:, 3:]).T, ((0, 0), (0, 1)))])

    def state(self, seconds: Doubles) -> Doubles:
        """Return position, velocity and acceleration at these seconds from the start, each with axes (xyz, time)."""
        return (self._terms @ polynomial.polyvander(seconds, DEGREE).T).reshape(3, 3, -1)


def embedded_orbit(annotation: Element, start: float, end: float) -> Orbit:
    """Read the orbit that the product's annotation holds."""
    vectors = annotation.findall("generalAnnotation/orbitList/orbit")
    axes = [f"{part}/{axis}" for part in ("position", "velocity") for axis in "xyz"]
    times, states = _states(vectors, "time", axes)
    # The oldest products list a vector each whole second from the first line, but round its time to a millisecond.
    exact = start + np.round(times - start)
    is_rounded = (np.diff(exact) == 1).all() and (np.abs(times - exact) < 0.0006).all()
    return Orbit(exact if is_rounded else times, states, start, end, "the product")


def orbit_from(place: Path, platform: str, start: float, end: float) -> Orbit | None:
    """Read the orbit from an EOF file, or from the best one in a folder.

    Return None if no file in the folder suits the scene. A single file that does not suit it is an error.
    """
    if not place.exists():
        raise NotReady(f"there is no orbit file or folder at {place}")
    if not (path := _best_file(place, platform, start, end) if place.is_dir() else place):
        return None
    with path.open("rb") as file:
        root = xml.parse(file.read(xml.MAX_XML_BYTES + 1), path.name)
    if (mission := (root.findtext(".//Mission") or "no satellite").strip()) != f"Sentinel-1{platform[-1]}":
        raise BadInput(f"{path.name} is an orbit file for {mission}, and the scene is from {platform}")
    return Orbit(*_states(root.findall(".//OSV"), "UTC", ["X", "Y", "Z", "VX", "VY", "VZ"]), start, end, path.name)


def _states(vectors: list[Element], time: str, axes: list[str]) -> tuple[Doubles, Doubles]:
    times = np.array([xml.seconds(xml.text(vector, time)) for vector in vectors])
    return times, np.array([[float(xml.text(vector, axis)) for axis in axes] for vector in vectors])


def _best_file(folder: Path, platform: str, start: float, end: float) -> Path | None:
    first, last = (re.sub("[-:]", "", str(np.datetime64(round(t), "s"))) for t in (start - 10, end + 10))
    suitable = [
        (QUALITIES.index(name[2]), name[3], path)
        for path in folder.rglob("*.EOF")
        if (name := _NAME.fullmatch(path.stem)) and name[1] == platform and name[2] in QUALITIES
        if name[4] <= first and last <= name[5]
    ]
    return max(suitable)[2] if suitable else None
