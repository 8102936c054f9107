"""Reading, judging and recording in one plain loop: no queues, no other process, and no start-up."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.events.results import fingerprint
from echowatch.catalog.inputs.ledger import QueuedFile
from echowatch.detectors.windows import cut_windows, detect_windows
from echowatch.engines.cpu import load_cpu_engine
from echowatch.ingest.reading import Site
from echowatch.ingest.sar.settings import MapSettings, TerrainSettings
from echowatch.pipeline.commit import Recorder, Verdict
from echowatch.pipeline.read import take_in
from echowatch.streams.registry import STREAMS
from echowatch.workers.process import tune_process


def seconds(name: str, paths: Sequence[Path], terrain: TerrainSettings) -> float:
    """With all the files in hand at once, each window is judged once and there is one transaction."""
    tune_process()
    engine = load_cpu_engine(STREAMS[name].bundle())
    stream = STREAMS[name].with_engine(lambda: engine)
    site = Site(input=MapSettings({}, terrain) if stream.name == "land-cover" else None)
    with tempfile.TemporaryDirectory() as folder, closing(CatalogWriter(Path(folder, "catalog.db"))) as catalog:
        started = time.perf_counter()
        arrivals = [take_in(stream, QueuedFile(0, "", path, "", None), site) for path in paths]
        windows = cut_windows(stream.detector, (each for arrival in arrivals for each in arrival.observations))
        verdicts = {
            (window.site, window.start): Verdict(window, fingerprint([]), found, (engine.backend, engine.runtime))
            for window, found in zip(windows, detect_windows(stream.detector, engine, windows), strict=True)
        }
        Recorder(stream, engine.bundle, catalog).commit(arrivals, verdicts)
        return time.perf_counter() - started
