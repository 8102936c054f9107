"""Running a bundle along the whole path, from a file to instances, as the scores need it."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from echowatch.core.records import Coverage
from echowatch.detectors.insects.detector import InsectDetector
from echowatch.detectors.insects.heatmap import Heatmap
from echowatch.detectors.insects.output_files import assemble
from echowatch.detectors.insects.quicklook import Outline
from echowatch.detectors.windows import all_findings, detect_observations
from echowatch.engines.engine import Engine
from echowatch.ingest.insects.reader import read_matrix
from echowatch.simulate.insects.files import netcdf_file
from echowatch.simulate.insects.radar import Recording


class Result(NamedTuple):
    heatmap: Heatmap
    outlines: Sequence[Outline]
    coverage: Sequence[Coverage]


def judge_file(engine: Engine, path: Path) -> Result:
    judged = detect_observations(InsectDetector(), engine, read_matrix(path))
    return Result(*assemble(judged), all_findings(judged).coverage)


def judge_recording(engine: Engine, recording: Recording) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "recording.nc")).write_bytes(netcdf_file(recording))
        return judge_file(engine, path)
