"""Units of length, and what a height is measured from, as files write them."""

import re
from functools import lru_cache
from typing import Literal

Datum = Literal["ground", "sea"]

_UNITS = {
    r"m|met(?:er|re)s?": 1.0,
    r"km|kilomet(?:er|re)s?": 1000.0,
    r"cm|centimet(?:er|re)s?": 0.01,
    r"ft|feet|foot": 0.3048,
}
_DATUMS: dict[Datum, str] = {
    "ground": r"\bm?agl\b|above (the )?(ground|surface|radar|antenna|instrument|site|station)",
    "sea": r"\b(m?asl|a?msl|mamsl)\b|above (the )?(mean )?sea|above (the )?(geoid|(reference )?ellipsoid)",
}


@lru_cache(256)
def metres_per(unit: str) -> float | None:
    """Return the metres in a unit such as "km" or "m a.s.l.", or None if it is not a length."""
    words = _words(unit)
    for pattern, factor in _UNITS.items():
        if re.fullmatch(rf"(?:{pattern})(?: ?(?:agl|asl|a?msl|above .*))?", words):
            return factor
    return None


@lru_cache(256)
def datum_in(description: str) -> Datum | None:
    """Return the level that a heading or description says heights are measured from, if it says."""
    words = _words(description)
    found = {match.start(): datum for datum, pattern in _DATUMS.items() if (match := re.search(pattern, words))}
    return found[min(found)] if found else None


def _words(text: str) -> str:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", re.sub(r"\b([a-z])\.(?=[a-z]\b)", r"\1", text, flags=re.IGNORECASE))
    return re.sub(r"[\s_.()\[\],]+", " ", spaced).strip().lower()
