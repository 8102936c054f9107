"""Numbers and times out of ESA's XML."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from echowatch.errors import BadInput

# A precise orbit file, the largest of them, has 4.4 MB.
MAX_XML_BYTES = 16 * 2**20
# It also has the most tags, under half a million. None nests deeper than 30.
MAX_XML_TAGS, MAX_XML_DEPTH = 1_500_000, 100

Doubles = NDArray[np.float64]


def parse(content: bytes, name: str) -> Element:
    """Parse XML within limits on its size, tags and depth. `name` is for messages."""
    if len(content) > MAX_XML_BYTES:
        raise BadInput(f"{name} is over the limit of {MAX_XML_BYTES:,} bytes")
    if content.count(b"<") > MAX_XML_TAGS:
        raise BadInput(f"{name} is over the limit of {MAX_XML_TAGS:,} tags")
    # Entities would expand past every limit. ESA writes UTF-8, in which this search cannot miss them.
    if b"<!DOCTYPE" in content or b"\0" in content:
        raise BadInput(f"{name} is not ESA's XML: it has a document type, or is not UTF-8")
    try:
        root = ElementTree.fromstring(content)
    except ElementTree.ParseError as error:
        raise BadInput(f"{name} is not readable XML: {error}") from error
    level = [root]
    for _ in range(MAX_XML_DEPTH):
        if not (level := [child for parent in level for child in parent if len(child)]):
            return root
    raise BadInput(f"{name} nests deeper than the limit of {MAX_XML_DEPTH}")


def text(parent: Element, path: str) -> str:
    """Return the text of an element, or raise BadInput if there is none."""
    if not (found := (parent.findtext(path) or "").strip()):
        raise BadInput(f"its XML has no {path.rpartition('/')[2].removeprefix('{*}')}")
    return found


def numbers(parent: Element, path: str) -> Doubles:
    """Return the finite numbers that an element lists."""
    try:
        values = np.array(text(parent, path).split(), np.float64)
    except ValueError as error:
        raise BadInput(f"its XML's {path} is not numeric") from error
    if not np.isfinite(values).all():
        raise BadInput(f"its XML's {path} is not finite")
    return values


def number(parent: Element, path: str) -> float:
    """Return the first number in an element."""
    return float(numbers(parent, path)[0])


def seconds(stamp: str) -> float:
    """Convert one of ESA's times to Unix seconds. A double holds it to 0.25 microseconds, or 2 mm of flight."""
    return float(np.datetime64(stamp.removeprefix("UTC=").removesuffix("Z"), "us").astype(np.int64) / 1e6)
