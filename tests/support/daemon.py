"""The real command and the real daemon, as child processes."""

import json
import os
import re
import subprocess
import sys
import time

import requests
from prometheus_client.parser import text_string_to_metric_families

from echowatch.catalog.connection import open_read_only
from echowatch.catalog.queries import event_list
from echowatch.cli.status import status_report
from echowatch.settings.home import Home

COMMAND = [sys.executable, "-m", "echowatch"]


def echowatch(*arguments, status=0):
    result = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=180)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def detect(stream, *arguments, status=0):
    lines = echowatch("detect", stream, *arguments, "--json", status=status).stdout.splitlines()
    return [json.loads(line) for line in lines]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


class DaemonProcess:
    def __init__(self, home, settings=None, env=None, log=None):
        self.home = Home(home)
        home.mkdir(parents=True, exist_ok=True)
        if settings:
            self.home.config.write_text(settings)
        self._log = log or home.with_suffix(".log")
        with self._log.open("w") as stderr:
            arguments = ["run", "--home", home, "--listen", "127.0.0.1:0"]
            self.process = subprocess.Popen([*COMMAND, *arguments], stderr=stderr, env=os.environ | (env or {}))

    def wait_until_ready(self, state="ready"):
        ready = re.compile(rf"{state}: .*metrics at (\S+)/metrics")
        wait_for(lambda: ready.search(self.log()) or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()
        self.url = ready.search(self.log())[1]
        return self

    def log(self):
        return self._log.read_text()

    def status(self):
        return status_report(self.home)

    def wait_for_inputs(self, done, rejected=0):
        wait_for(lambda: self.status()["inputs"] == {"pending": 0, "done": done, "rejected": rejected}, 120)

    def events(self):
        with open_read_only(self.home.catalog) as db:
            return list(event_list.events(db))

    def metric(self, name, **labels):
        families = text_string_to_metric_families(requests.get(f"{self.url}/metrics", timeout=10).text)
        samples = [sample for family in families for sample in family.samples if sample.name == f"echowatch_{name}"]
        (value,) = (sample.value for sample in samples if labels.items() <= sample.labels.items())
        return value

    def health(self):
        """The troubles that /healthz gives."""
        reply = requests.get(f"{self.url}/healthz", timeout=30)
        assert reply.status_code == (503 if reply.json()["troubles"] else 200)
        return reply.json()["troubles"]

    def terminate(self):
        self.process.terminate()
        return self.process.wait(30)

    def kill(self):
        self.process.kill()
        self.process.wait()

    close = kill
