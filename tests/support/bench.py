"""A real pipeline and catalogue, stepped by hand."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.inputs import ledger, sites
from echowatch.catalog.queries import event_list
from echowatch.core.stations import known_stations
from echowatch.daemon.metrics import Metrics
from echowatch.daemon.supervisor import LedgerQueue
from echowatch.ingest.reading import NO_SITE
from echowatch.ingest.sources.folder import file_state
from echowatch.pipeline.infer import WorkerContext, infer, read_files


@dataclass(frozen=True)
class LoadedContext(WorkerContext):
    loaded: object = None

    def engine(self):
        return self.loaded


class SameProcess:
    """An executor without child processes, so that a test's patches and engines reach it."""

    workers = 2

    def __init__(self, stream, engine, sites, home=None):
        self.context = LoadedContext(stream, engine.bundle, engine.backend, None, sites, home, loaded=engine)
        self._pool = ThreadPoolExecutor(self.workers)
        self.close = self._pool.shutdown

    def read(self, files):
        return self._pool.submit(read_files, self.context, files)

    def infer(self, windows):
        return self._pool.submit(infer, self.context, windows)


class Bench:
    def __init__(self, folder, stream, engine, site=NO_SITE):
        folder.mkdir(parents=True)
        self.folder, self.stream, self._site = folder, stream, site
        self.catalog = CatalogWriter(folder / "catalog.db")
        with self.catalog.transaction() as db:
            sites.register_stations(db, known_stations())
        self.metrics = Metrics(self.catalog.path)
        self._queue, self._executor = (
            LedgerQueue(stream, self.catalog, self.metrics),
            SameProcess(stream, engine, {"": site}),
        )

    def use(self, engine):
        self._executor.close()
        self._executor = SameProcess(self.stream, engine, {"": self._site})

    def close(self):
        self._executor.close()
        self.catalog.close()

    def queue(self, files):
        for name, content in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            self._enqueue(path)

    def append(self, name, content):
        with (self.folder / name).open("ab") as file:
            file.write(content)
        self._enqueue(self.folder / name)
        self.feed({})

    def _enqueue(self, path):
        with self.catalog.transaction() as db:
            ledger.enqueue(db, self.stream.name, "", [(path, file_state(path).signature)])

    def feed(self, files):
        self.queue(files)
        while self._queue.process(self._executor):
            pass

    def rows(self, query):
        with self.catalog.read() as db:
            return [tuple(row) for row in db.execute(query)]

    def events(self):
        with self.catalog.read() as db:
            return list(event_list.events(db))

    def contents(self):
        with self.catalog.read() as db:
            return contents(db)


def contents(db):
    """Everything that must not depend on the order of arrival."""
    statements = (
        "SELECT mask FROM detections ORDER BY site, start, kind, bottom_m, details",
        "SELECT site, start, end, outcome, seconds, score, details FROM coverage ORDER BY 1, 2",
        "SELECT * FROM hours",
        "SELECT * FROM nights ORDER BY stream, site, number",
        "SELECT site, newest, round(observed_s, 3), round(detected_s, 3) FROM site_totals ORDER BY 1",
    )
    return without_ids(event_list.events(db)), *([tuple(row) for row in db.execute(each)] for each in statements)


def without_ids(events):
    return [{name: value for name, value in event.items() if name != "id"} for event in events]
