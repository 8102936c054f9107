"""The two stages that need no catalogue, and so can run in any process on any machine."""

import atexit
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from echowatch.catalog.ledger import QueuedFile
from echowatch.daemon.intake import Arrival, take_in
from echowatch.daemon.streams import STREAMS, Stream
from echowatch.detectors.windows import judge
from echowatch.engines.backends import Backends
from echowatch.engines.bundle import Bundle
from echowatch.engines.choice import Backend
from echowatch.engines.engine import Engine, Trial
from echowatch.ingest.reading import Site
from echowatch.progress import trusted
from echowatch.records import Findings, Window

_engines: dict[tuple[str, Backend], Engine] = {}
_loading = threading.Lock()


@dataclass(frozen=True)
class Kit:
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


def try_engine(kit: Kit, _: object) -> Trial:
    return kit.engine().trial


def read_files(kit: Kit, files: Sequence[QueuedFile]) -> list[Arrival]:
    stream = kit.stream.with_engine(kit.engine()) if kit.stream.maps_areas else kit.stream
    return [take_in(stream, file, kit.sites.get(file.site, Site(file.site or None))) for file in files]


def judge_windows(kit: Kit, windows: Sequence[Window]) -> Judged:
    return judge_with(kit.engine(), windows)


def judge_with(engine: Engine, windows: Sequence[Window]) -> Judged:
    started = time.perf_counter()
    findings = judge(STREAMS[engine.bundle.card["stream"]].detector, engine, windows)
    return Judged(findings, engine.backend, engine.runtime, time.perf_counter() - started)
