"""Reading, inference and commit in one plain loop: no queues, no other process, and no start-up."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.inputs.ledger import QueuedFile
from echowatch.detectors.windows import cut_windows, detect_windows
from echowatch.engines.cpu import load_cpu_engine
from echowatch.ingest.reading import Site
from echowatch.ingest.sar.settings import MapSettings, TerrainSettings
from echowatch.pipeline.commit import Committer, WindowResult
from echowatch.pipeline.infer import WorkerContext
from echowatch.pipeline.read import read_queued_file
from echowatch.streams.registry import STREAMS
from echowatch.workers.process import tune_process


def seconds(name: str, paths: Sequence[Path], terrain: TerrainSettings) -> float:
    """With all the files in hand at once, each window is inferred once and there is one transaction."""
    tune_process()
    engine = load_cpu_engine(STREAMS[name].bundle())
    stream = STREAMS[name].with_engine(lambda: engine)
    site = Site(input=MapSettings({}, terrain) if stream.name == "land-cover" else None)
    context = WorkerContext(stream, engine.bundle, engine.backend, Path(), {"": site})
    with tempfile.TemporaryDirectory() as folder, closing(CatalogWriter(Path(folder, "catalog.db"))) as catalog:
        started = time.perf_counter()
        inputs = [
            read_queued_file(stream, QueuedFile(0, "", path, ""), *context.site_and_reader("", False)) for path in paths
        ]
        windows = cut_windows(stream.detector, (each for read in inputs for each in read.observations))
        results = {
            (window.site, window.start): WindowResult(window, found, (engine.backend, engine.runtime))
            for window, found in zip(windows, detect_windows(stream.detector, engine, windows), strict=True)
        }
        Committer(context, catalog).commit(inputs, results)
        return time.perf_counter() - started
