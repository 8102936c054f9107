"""Prometheus metrics. Counters count what this process did; gauges are read from the catalogue."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from shutil import disk_usage

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from echowatch.catalog.connection import Connection, open_read_only
from echowatch.catalog.inputs import sites
from echowatch.catalog.inputs.sources import SourceKey
from echowatch.catalog.queries import overview
from echowatch.catalog.queries.event_list import Record
from echowatch.core.host import echowatch_version
from echowatch.core.records import Findings
from echowatch.engines.bundle import Bundle
from echowatch.engines.engine import EngineInfo
from echowatch.errors import CatalogError
from echowatch.pipeline.commit import CommitSummary
from echowatch.streams.stream import Stream

log = logging.getLogger(__name__)

PREFIX = "echowatch"
# Users know inference as "judge".
STAGES = ("read", "judge", "commit")
LATENCY_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 300)
SITE, KIND, SOURCE = ("stream", "site"), ("stream", "site", "kind"), ("stream", "site", "source")
# Name, help, labels, and the field that holds the value.
CATALOG_GAUGES = (
    ("queue_depth", "Files waiting to be processed", ("stream",), "pending"),
    ("events", "Events in the catalogue", KIND, "events"),
    ("open_events", "Events that are still growing", KIND, "open"),
    ("observed_seconds", "Usable observed time in the catalogue", SITE, "observed_s"),
    ("detected_seconds", "Observed time with a detection", SITE, "detected_s"),
    ("newest_data_timestamp_seconds", "Time of the newest observation; 0 before the first", SITE, "newest"),
    ("source_success_timestamp_seconds", "When the source was last read without error", SOURCE, "succeeded"),
    ("alerts_waiting", "Alerts that the webhook has not accepted yet", ("webhook",), "waiting"),
)


class Metrics:
    """The daemon's metrics. Each series starts at zero, so that Prometheus sees its first rise."""

    def __init__(self, catalog: Path) -> None:
        disable_created_metrics()
        self.registry = registry = CollectorRegistry()
        ProcessCollector(PREFIX, registry=registry)
        self._totals = _CatalogTotals(catalog)
        registry.register(self._totals)

        def counter(name: str, text: str, labels: Sequence[str]) -> Counter:
            return Counter(name, text, labels, PREFIX, registry=registry)

        def gauge(name: str, text: str, labels: Sequence[str]) -> Gauge:
            return Gauge(name, text, labels, PREFIX, registry=registry)

        self._inputs = counter("inputs", "Inputs finished", ("stream", "state"))
        self._observations = counter("observations", "Observations analysed", (*SITE, "outcome"))
        self._detections = counter("detections", "Detections made", KIND)
        self.source_errors = counter("source_errors", "Polls and scans that failed", SOURCE)
        self.readers_lost = counter(
            "readers_lost", "Processes that died or hung while reading or in the detector", ("stream",)
        )
        self.alerts_refused = counter("alerts_refused", "Alerts that a webhook refused for good", ("webhook",))
        self.missed_runs = counter("missed_runs", "Scheduled runs skipped because the last was still going", ())
        self._healthy = gauge("healthy", "Whether the stream's work is advancing", ("stream",))
        self._trouble = gauge("trouble", "Whether something that all streams share is at fault", ("subject",))
        self._engine = gauge(
            "engine_info",
            "The model and back end in use, and why",
            ("stream", "model", "model_sha256", "backend", "runtime", "reason"),
        )
        self._engines_shown: dict[str, tuple[str, ...]] = {}
        self._stages = Histogram(
            "stage_seconds",
            "Time taken by one step of a stage",
            ("stream", "stage"),
            PREFIX,
            registry=registry,
            buckets=LATENCY_BUCKETS_S,
        )
        gauge("build_info", "The version running", ("version",)).labels(echowatch_version()).set(1)
        gauge("disk_free_bytes", "Room left on the home's disk", ()).set_function(lambda: disk_usage(catalog).free)
        gauge("disk_size_bytes", "Size of the home's disk", ()).set_function(lambda: disk_usage(catalog).total)

    def add_stream(self, stream: Stream) -> None:
        """Start a stream's series."""
        self._totals.expected.append({"stream": stream.name, "pending": 0})
        for state in ("done", "rejected"):
            self._inputs.labels(stream.name, state)
        self.readers_lost.labels(stream.name)
        for stage in STAGES:
            self._stages.labels(stream.name, stage)

    def add_health(self, streams: Sequence[str], subjects: Sequence[str], find: Callable[[], Collection[str]]) -> None:
        """Start the health gauges. `find` returns the streams and subjects that are at fault now."""
        for name in streams:
            self._healthy.labels(name).set_function(lambda name=name: name not in find())  # type: ignore[misc]
        for name in subjects:
            self._trouble.labels(name).set_function(lambda name=name: name in find())  # type: ignore[misc]

    def show_engine(self, stream: Stream, bundle: Bundle, info: EngineInfo) -> bool:
        """Show which model and back end a stream uses. Return whether that has changed."""
        labels = stream.name, bundle.card["name"], bundle.sha256, info.backend, info.runtime, info.reason
        before, self._engines_shown[stream.name] = self._engines_shown.get(stream.name), labels
        self._engine.labels(*labels).set(1)
        if before and before != labels:
            self._engine.remove(*before)
        return before != labels

    def add_source(self, stream: Stream, key: SourceKey) -> None:
        """Start the series of a source and its site."""
        self.source_errors.labels(*key)
        self._totals.expected.append({"stream": key.stream, "site": key.site, "source": key.name, "succeeded": 0})
        if key.site:
            self._count_findings(stream, key.site, [])
            zeros = dict.fromkeys(("events", "open", "observed_s", "detected_s", "newest"), 0)
            self._totals.expected += [
                {"stream": key.stream, "site": key.site, "kind": kind, **zeros} for kind in stream.detector.kinds
            ]

    def add_webhook(self, name: str) -> None:
        """Start a webhook's series."""
        self.alerts_refused.labels(name)
        self._totals.expected.append({"webhook": name, "waiting": 0})

    def count(self, stream: Stream, summary: CommitSummary) -> None:
        """Count a batch that was committed."""
        timings = [("judge", summary.infer_s), ("commit", summary.commit_s)]
        for stage, seconds in timings + [("read", read.read_s) for read in summary.inputs]:
            self._stages.labels(stream.name, stage).observe(seconds)
        for read in summary.new:
            self._inputs.labels(stream.name, "rejected" if read.rejection else "done").inc()
        for site, findings in summary.findings.items():
            self._count_findings(stream, site, findings)

    def _count_findings(self, stream: Stream, site: str, new_findings: Sequence[Findings]) -> None:
        outcomes = [each.outcome for findings in new_findings for each in findings.coverage]
        kinds = [detection.kind for findings in new_findings for detection in findings.detections]
        for outcome in stream.detector.outcomes:
            self._observations.labels(stream.name, site, outcome).inc(outcomes.count(outcome))
        for kind in stream.detector.kinds:
            self._detections.labels(stream.name, site, kind).inc(kinds.count(kind))


class _CatalogTotals(Collector):
    """Reads totals from the catalogue. They are gauges, because late data can merge or withdraw events."""

    def __init__(self, catalog: Path) -> None:
        self._catalog = catalog
        self.expected: list[Record] = []

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            with open_read_only(self._catalog) as db:
                aliases, retired = sites.aliases(db), sites.retired(db)
                records = [_as_now(record, aliases, retired) for record in self.expected + _totals(db)]
        except CatalogError as error:
            log.warning("the catalogue's metrics are left out: %s", error)
            return
        for name, text, labels, field in CATALOG_GAUGES:
            family = GaugeMetricFamily(f"{PREFIX}_{name}", text, labels=labels)
            values = {tuple(r[label] for label in labels): r[field] for r in records if r.get(field) is not None}
            for label_values, value in values.items():
                family.add_metric(label_values, value)
            yield family


def _as_now(record: Record, aliases: Mapping[str, str], retired: Collection[str]) -> Record:
    """Give a renamed site its present code. A retired site has no time of its newest data, so it cannot be stale."""
    site = aliases.get(record.get("site", ""), record.get("site"))
    return record | {"site": site} | ({"newest": None} if site in retired else {})


def _totals(db: Connection) -> list[Record]:
    queues = [{"stream": stream, **counts} for stream, counts in overview.input_counts(db).items()]
    return (
        queues
        + overview.site_totals(db)
        + overview.event_totals(db)
        + overview.source_states(db)
        + overview.waiting_alerts(db)
    )
