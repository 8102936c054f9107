"""A real poller against a loopback archive, with faults on chosen requests."""

import json
import tempfile
import threading
from contextlib import closing
from math import inf
from pathlib import Path

from echowatch.ingest.sources.archive import Poll
from echowatch.ingest.sources.http import Client, RateLimiter
from echowatch.simulate.loopback import loopback_server


class DownloadQueue:
    def __init__(self, folder):
        self.folder, self.delivered, self.finished, self._position = folder, [], [], "null"

    def position(self):
        return json.loads(self._position)

    def save_position(self, value):
        self._position = json.dumps(value)

    def has(self, path, sounding=None):
        return path in self.delivered

    def is_finished(self, path):
        return path in self.finished

    def deliver(self, path):
        self.delivered.append(path)


class Poller(DownloadQueue):
    def __init__(self, stack, folder, archive, site, make_source):
        super().__init__(Path(tempfile.mkdtemp(dir=folder)))
        self.requests, self.faults = [], {}
        self._archive, self._site, self._pacer = archive, site, RateLimiter()
        self.source = make_source(stack.enter_context(loopback_server(self._respond)))

    def poll(self, today, catch_up_s=inf):
        """The names that this pass delivered."""
        before, self.requests = len(self.delivered), []
        with closing(Client(self._pacer, 0, threading.Event(), catch_up_s=catch_up_s)) as client:
            Poll(self.source, self._site, client, self, today).run()
        return [path.name for path in self.delivered[before:]]

    def _respond(self, path, query):
        self.requests.append(path)
        return self.faults.pop(len(self.requests) - 1, None) or self._archive.respond(path, query)
