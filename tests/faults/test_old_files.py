"""What each version wrote, as scripts/write_fixtures.py kept it, opens whole."""

import lzma
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from echowatch.catalog.connection import CatalogWriter, open_read_only
from echowatch.catalog.queries import event_list, totals
from echowatch.catalog.schema import SCRIPTS
from echowatch.core.records import Observation
from echowatch.detectors.windows import detect_observations
from echowatch.engines.bundle import FORMAT_VERSION, load_bundle
from echowatch.engines.cpu import load_cpu_engine
from echowatch.streams.registry import STREAMS

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("version", range(1, len(SCRIPTS) + 1))
def test_a_catalogue_keeps_everything_and_its_observations_can_be_judged_again(tmp_path, version):
    (path := tmp_path / "catalog.db").write_bytes(lzma.decompress((FIXTURES / f"catalog-{version}.db.xz").read_bytes()))
    with open_read_only(path) as db:
        before = list(event_list.events(db))
    with closing(CatalogWriter(path)) as catalog, catalog.read() as db:
        assert list(event_list.events(db)) == before and event_list.integrity_fault(db) is None
        streams = {event["stream"] for event in before}
        assert len(streams) == (3 if version == 1 else 4) and totals.input_counts(db)["spread-f"]["rejected"] == 1
        assert version == 1 or (totals.waiting_alerts(db) and before[0]["review"] == "confirmed")
        for name, stream in ((name, STREAMS[name]) for name in streams):
            rows = db.execute("SELECT site, start, end, payload FROM observations WHERE stream = ?", (name,))
            judged = detect_observations(
                stream.detector, load_cpu_engine(stream.bundle()), [Observation(*r) for r in rows]
            )
            assert any(findings.detections for _, findings in judged), name


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_bundle_loads_and_runs(version):
    engine = load_cpu_engine(load_bundle(FIXTURES / f"bundle-{version}"))
    assert engine.run(np.zeros((1, 2), np.float32))["y"].tolist() == [[0.5, 0.5]]
