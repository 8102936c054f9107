"""Score any land-cover model on the real flood chips and series: python -m benchmarks.floods SENTINEL1_SAMPLES [MODEL].

The shipped model learned from these samples, so its own scores here are too good. Its card has the held-out ones.
"""

import json
import sys
from pathlib import Path

from echowatch.engines.cpu import load_cpu_engine
from echowatch.streams.land_cover import LAND_COVER
from echowatch.training.land_cover.patches import flood_chips
from echowatch.training.land_cover.scores import flood_scores, series_scores
from echowatch.training.land_cover.series import all_series


def main(data: Path, model: Path | None = None) -> None:
    """Print the scores as JSON."""
    engine = load_cpu_engine(LAND_COVER.bundle(model))
    floods = flood_scores([(chip, engine) for chip in flood_chips(data)])
    print(json.dumps({"floods": floods, "series": series_scores([(s, engine) for s in all_series(data)])}, indent=2))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
