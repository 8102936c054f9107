"""What datasets and scores need to know of each stream. Each "module:name" is loaded only when it is used."""

from typing import NamedTuple

_DATASETS, _EVALUATION = "echowatch.training.datasets", "echowatch.training.evaluation"


class Subject(NamedTuple):
    from_files: str
    """From a `Request` to a `Supply`."""
    options: tuple[str, ...]
    """Those of `echowatch dataset` that it takes, beyond the common ones."""
    from_reviews: str | None
    """From a `ReviewedWindow` to samples."""
    scorer: str


SUBJECTS = {
    "spread-f": Subject(
        f"{_DATASETS}.spread_f:supply",
        ("labels", "rename", "fetch", "url", "pause"),
        f"{_DATASETS}.reviewed:spread_f_samples",
        f"{_EVALUATION}.spread_f:SpreadFScorer",
    ),
    "pmse": Subject(
        f"{_DATASETS}.pmse:supply", (), f"{_DATASETS}.reviewed:pmse_samples", f"{_EVALUATION}.pmse:PmseScorer"
    ),
    "insects": Subject(
        f"{_DATASETS}.coco:supply",
        ("images", "peak-count"),
        f"{_DATASETS}.reviewed:insect_samples",
        f"{_EVALUATION}.insects:InsectScorer",
    ),
    "land-cover": Subject(
        f"{_DATASETS}.land_cover:supply",
        ("labels", "bbox", "dem", "geoid", "orbits", "fetch-terrain", "no-speckle-filter"),
        None,
        f"{_EVALUATION}.land_cover:LandCoverScorer",
    ),
}
