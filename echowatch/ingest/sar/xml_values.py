"""Numbers and times out of ESA's XML."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from echowatch.errors import BadInput

# A precise orbit file, the largest of them, has 4.4 MB.
MAX_XML_BYTES = 16 * 2**20

Doubles = NDArray[np.float64]


def parse(content: bytes, name: str) -> Element:
    if len(content) > MAX_XML_BYTES:
        raise BadInput(f"{name} is over the limit of {MAX_XML_BYTES:,} bytes")
    try:
        return ElementTree.fromstring(content)
    except ElementTree.ParseError as error:
        raise BadInput(f"{name} is not readable XML: {error}") from error


def text(parent: Element, path: str) -> str:
    if not (found := (parent.findtext(path) or "").strip()):
        raise BadInput(f"its XML has no {path.rpartition('/')[2].removeprefix('{*}')}")
    return found


def numbers(parent: Element, path: str) -> Doubles:
    try:
        values = np.array(text(parent, path).split(), np.float64)
    except ValueError as error:
        raise BadInput(f"its XML's {path} is not numeric") from error
    if not np.isfinite(values).all():
        raise BadInput(f"its XML's {path} is not finite")
    return values


def number(parent: Element, path: str) -> float:
    return float(numbers(parent, path)[0])


def seconds(stamp: str) -> float:
    """Unix time, which a double holds to a quarter of a microsecond: 2 mm of flight."""
    return float(np.datetime64(stamp.removeprefix("UTC=").removesuffix("Z"), "us").astype(np.int64) / 1e6)
