"""What runs in the worker processes: reading files, and inference on windows. Neither needs the catalogue."""

import atexit
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from echowatch.catalog.inputs.ledger import QueuedFile
from echowatch.core.progress import keep_reporting
from echowatch.core.records import Findings, Window
from echowatch.detectors.windows import detect_windows
from echowatch.engines.backends import Backends
from echowatch.engines.bundle import Bundle
from echowatch.engines.choice import Backend
from echowatch.engines.engine import Engine, EngineInfo
from echowatch.ingest.reading import Site
from echowatch.pipeline.read import ReadResult, read_queued_file
from echowatch.streams.stream import Stream
from echowatch.workers.fork_server import ForkServer

_engines: dict[tuple[str, Backend], Engine] = {}
_loading = threading.Lock()


@dataclass(frozen=True)
class WorkerContext:
    """Everything that a worker process needs. It is sent to each process once."""

    stream: Stream
    bundle: Bundle
    backend: Backend
    engine_cache: Path
    sites: Mapping[str, Site]

    def engine(self) -> Engine:
        """Return the model's engine, which is loaded once in each process."""
        with _loading:
            if (key := (self.bundle.sha256, self.backend)) not in _engines:
                backends = Backends(self.backend, self.engine_cache)
                atexit.register(backends.__exit__)
                with keep_reporting():
                    _engines[key] = backends.load(self.bundle)
            return _engines[key]


class InferenceResult(NamedTuple):
    """The findings for some windows, and the engine that gave them."""

    findings: list[Findings]
    backend: str
    runtime: str
    seconds: float


def start_fork_server() -> ForkServer:
    """Start the process from which workers are forked, with the streams' code already imported."""
    return ForkServer(preload="echowatch.streams.registry")


def load_engine(context: WorkerContext, _: object) -> EngineInfo:
    """Load the engine in this process, and describe it."""
    return context.engine().info


def read_files(context: WorkerContext, files: Sequence[QueuedFile]) -> list[ReadResult]:
    """Read each file with the settings of its site."""
    stream = context.stream.with_engine(context.engine)
    return [read_queued_file(stream, file, context.sites.get(file.site, Site(file.site or None))) for file in files]


def infer(context: WorkerContext, windows: Sequence[Window]) -> InferenceResult:
    """Run the stream's detector and its network on the windows."""
    engine, started = context.engine(), time.perf_counter()
    findings = detect_windows(context.stream.detector, engine, windows)
    return InferenceResult(findings, engine.backend, engine.runtime, time.perf_counter() - started)
