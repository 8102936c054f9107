"""What runs in the worker processes: reading files, and inference on windows. Neither needs the catalogue."""

import atexit
import json
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from echowatch.catalog.inputs.ledger import QueuedFile, ReaderSpec
from echowatch.catalog.inputs.outdated import Wanted
from echowatch.core.progress import keep_reporting
from echowatch.core.records import Findings, Window
from echowatch.detectors.windows import detect_windows
from echowatch.engines.backends import Backends
from echowatch.engines.bundle import Bundle
from echowatch.engines.choice import Backend
from echowatch.engines.engine import Engine, EngineInfo
from echowatch.errors import ConfigError
from echowatch.ingest.reading import NO_SITE, Site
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
    home: Path | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "stream", self.stream.for_model(self.bundle))

    def is_download(self, path: Path) -> bool:
        """Return whether echowatch fetched the file from an archive."""
        return str(path).startswith(f"{self.home}/downloads/")

    def site_and_reader(self, code: str, is_download: bool) -> tuple[Site, ReaderSpec]:
        """Return what the reader is told about a file's site, and the record of that for the catalogue."""
        site = self.sites.get(code) or Site(code or None, time_zones=self.sites.get("", NO_SITE).time_zones)
        if is_download:
            site = site._replace(time_zones=dict.fromkeys(site.time_zones))
        described = self.stream.settings.describe(site) | {"downloaded": is_download or None}
        settings = json.dumps(
            {key: value for key, value in described.items() if value not in (None, {})},
            sort_keys=True,
            default=lambda value: str(value).removeprefix(f"{self.home}/"),  # so that a home can be moved
        )
        model = self.bundle.sha256 if self.stream.resources.network_stage == "read" else self.stream.kept_for_model
        return site, ReaderSpec(code, settings, self.stream.reader_version, model)

    def wanted(self) -> Wanted:
        """Return how inputs are read and analysed with this context."""
        settings = {
            code: [self.site_and_reader(code, each)[1].settings for each in (False, True)] for code in self.sites
        }
        _, reader = self.site_and_reader("", False)
        return Wanted(reader.version, reader.model_sha256, self.stream.detector.version, self.bundle.sha256, settings)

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


def start_fork_server(is_fork: bool = True) -> ForkServer:
    """Start the process from which workers are forked, with the streams' code already imported."""
    return ForkServer("echowatch.streams.registry", is_fork)


def load_engine(context: WorkerContext, _: object) -> EngineInfo:
    """Load the engine in this process, and describe it."""
    return context.engine().info


def read_files(context: WorkerContext, files: Sequence[QueuedFile]) -> list[ReadResult]:
    """Read each file with the settings of its site."""
    stream, site_and_reader = context.stream.with_engine(context.engine), cache(context.site_and_reader)
    return [
        read_queued_file(stream, file, *site_and_reader(file.site, context.is_download(file.path))) for file in files
    ]


def read_shared_files(context: WorkerContext, files: Sequence[QueuedFile]) -> list[ReadResult]:
    """Read files on another machine, which would reject them all if it could not see their folder."""
    if not files[0].path.parent.is_dir():
        raise ConfigError(f"a worker cannot see {files[0].path.parent}: mount the archive at that path on every node")
    return read_files(context, files)


def infer(context: WorkerContext, windows: Sequence[Window]) -> InferenceResult:
    """Run the stream's detector and its network on the windows."""
    engine, started = context.engine(), time.perf_counter()
    findings = detect_windows(context.stream.detector, engine, windows)
    return InferenceResult(findings, engine.backend, engine.runtime, time.perf_counter() - started)
