"""A home with real settings, folders and catalogue, whose daemon is stepped by hand in this process."""

from dataclasses import dataclass
from functools import cache
from math import inf
from threading import Event
from types import SimpleNamespace

from echowatch.catalog.inputs import ledger
from echowatch.catalog.inputs.outdated import Scope
from echowatch.catalog.queries import event_list
from echowatch.daemon.metrics import Metrics
from echowatch.daemon.polling import SourceQueue, configured_sources
from echowatch.daemon.service import open_catalog_for_daemon
from echowatch.daemon.supervisor import LedgerQueue
from echowatch.engines.cpu import load_cpu_engine
from echowatch.ingest.sources.folder import file_state, walk_files
from echowatch.jobs import corrections
from echowatch.jobs.outdated import queue_changed_sites, renamed_sites
from echowatch.settings.config import load_config
from echowatch.settings.folders import SiteFolders
from echowatch.settings.home import Home
from echowatch.streams.registry import STREAMS
from tests.support.bench import SameProcess, contents
from tests.support.files import write


@cache
def engine_of(stream):
    return load_cpu_engine(STREAMS[stream].bundle())


@dataclass
class SteppedHome:
    root: object
    stream: str
    catalog: object = None

    def start(self, settings=None):
        """Start the daemon, or restart it, and let it finish its work."""
        self.close()
        self.home = Home(self.root)
        self.home.make_inbox(self.stream)
        if settings is not None:
            self.home.config.write_text(settings)
        self._config, stream = load_config(self.home), STREAMS[self.stream]
        self.catalog = open_catalog_for_daemon(self.home, self._config)
        self._executor = SameProcess(
            stream, engine_of(self.stream), self._config.sites(self.stream, renamed_sites(self.home)), self.home.root
        )
        self._queue = LedgerQueue(stream, self.catalog, Metrics(self.home.catalog))
        queue_changed_sites(self.catalog, self.stream, self._executor.context.wanted(), lambda: None)
        return self.scan()

    def close(self):
        if self.catalog:
            self._executor.close()
            self.catalog.close()
            self.catalog = None

    def write(self, files):
        write(self.root, files)
        return self.scan()

    def scan(self):
        supervisor = SimpleNamespace(stream=STREAMS[self.stream], wake=Event())
        folders = SiteFolders(self.home, self._config, self.stream)
        for key, source in configured_sources(self.home, self._config).items():
            if key.stream == self.stream:
                files = [(path, file_state(path).signature) for path in walk_files(source.path, lambda _: None)]
                SourceQueue(key, supervisor, self.catalog, source.path).enqueue(files, folders)
        while self._queue.process(self._executor):
            pass
        return self

    def forget(self, *names, site=None, since=-inf, until=inf):
        corrections.forget(self.catalog, Scope(self.stream, site, since, until), names)
        return self.scan()

    def retry(self, *names):
        corrections.bring_back(self.catalog, names)
        return self.scan()

    def rename_site(self, old, new):
        corrections.rename_site(self.catalog, old, new)
        return self.scan()

    def undo_rename(self, old, new):
        corrections.undo_rename(self.catalog, old, new)
        return self.scan()

    def let_files_rest(self):
        with self.catalog.transaction() as db:
            ledger.queue_again(db, ledger.files_read_in_parts(db, inf))
        return self.scan()

    def rows(self, query):
        with self.catalog.read() as db:
            return [tuple(row) for row in db.execute(query)]

    def events(self):
        with self.catalog.read() as db:
            return list(event_list.events(db))

    def contents(self):
        assert self.rows("PRAGMA foreign_key_check") == self.rows("SELECT * FROM stale_windows") == []
        counted = "SELECT site, kind, state, count(*) FROM events GROUP BY 1, 2, 3"
        assert self.rows(counted) == self.rows(
            "SELECT site, kind, state, count FROM event_totals WHERE count ORDER BY 1, 2, 3"
        )
        with self.catalog.read() as db:
            return contents(db)
