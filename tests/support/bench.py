"""A real worker and catalogue, stepped by hand."""

from echowatch.catalog import ledger, queries, sources
from echowatch.catalog.connection import Catalog
from echowatch.daemon.metrics import Metrics
from echowatch.daemon.worker import Worker
from echowatch.ingest.reading import NO_SITE
from echowatch.ingest.sources.folder import file_state
from echowatch.stations import known_stations


class Bench:
    def __init__(self, folder, stream, engine, site=NO_SITE):
        folder.mkdir(parents=True)
        self.folder, self.stream = folder, stream
        self.catalog = Catalog(folder / "catalog.db")
        with self.catalog.transaction() as db:
            sources.register_stations(db, known_stations())
        self.metrics = Metrics(self.catalog.path)
        self.worker = Worker(stream, engine, self.catalog, self.metrics, {"": site})

    def close(self):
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
        while self.worker.step():
            pass

    def rows(self, query):
        with self.catalog.read() as db:
            return [tuple(row) for row in db.execute(query)]

    def events(self):
        with self.catalog.read() as db:
            return list(queries.events(db))

    def contents(self):
        """Everything that must not depend on the order of arrival."""
        return (
            without_ids(self.events()),
            self.rows("SELECT mask FROM detections ORDER BY site, start, kind, bottom_m"),
            self.rows("SELECT site, start, end, outcome, seconds, score, details FROM coverage ORDER BY 1, 2"),
            self.rows("SELECT * FROM hours"),
            self.rows("SELECT site, newest, round(observed_s, 3), round(detected_s, 3) FROM site_totals ORDER BY 1"),
        )


def without_ids(events):
    return [{name: value for name, value in event.items() if name != "id"} for event in events]
