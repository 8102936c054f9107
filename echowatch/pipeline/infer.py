"""The two stages that need no catalogue, and so can run in any process on any machine."""

import atexit
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from echowatch.catalog.inputs.ledger import QueuedFile
from echowatch.core.progress import trusted
from echowatch.core.records import Findings, Window
from echowatch.detectors.windows import detect_windows
from echowatch.engines.backends import Backends
from echowatch.engines.bundle import Bundle
from echowatch.engines.choice import Backend
from echowatch.engines.engine import Engine, EngineInfo
from echowatch.ingest.reading import Site
from echowatch.pipeline.read import ReadResult, take_in
from echowatch.streams.registry import STREAMS
from echowatch.streams.stream import Stream

_engines: dict[tuple[str, Backend], Engine] = {}
_loading = threading.Lock()


@dataclass(frozen=True)
class WorkerContext:
    """All that another process needs, sent to it once."""

    bundle: Bundle
    backend: Backend
    engine_cache: Path
    sites: Mapping[str, Site]

    @property
    def stream(self) -> Stream:
        return STREAMS[self.bundle.card["stream"]]

    def engine(self) -> Engine:
        """Loaded once in each process."""
        with _loading:
            if (key := (self.bundle.sha256, self.backend)) not in _engines:
                backends = Backends(self.backend, self.engine_cache)
                atexit.register(backends.__exit__)
                with trusted():
                    _engines[key] = backends.load(self.bundle)
            return _engines[key]


class Judged(NamedTuple):
    findings: list[Findings]
    backend: str
    runtime: str
    seconds: float


def try_engine(kit: WorkerContext, _: object) -> EngineInfo:
    return kit.engine().trial


def read_files(kit: WorkerContext, files: Sequence[QueuedFile]) -> list[ReadResult]:
    stream = kit.stream.with_engine(kit.engine)
    return [take_in(stream, file, kit.sites.get(file.site, Site(file.site or None))) for file in files]


def judge_windows(kit: WorkerContext, windows: Sequence[Window]) -> Judged:
    return judge_with(kit.engine(), windows)


def judge_with(engine: Engine, windows: Sequence[Window]) -> Judged:
    started = time.perf_counter()
    findings = detect_windows(STREAMS[engine.bundle.card["stream"]].detector, engine, windows)
    return Judged(findings, engine.backend, engine.runtime, time.perf_counter() - started)
