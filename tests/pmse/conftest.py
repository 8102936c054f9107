from itertools import groupby
from math import inf
from types import SimpleNamespace

import pytest

from echowatch.detectors.windows import all_findings, detect_observations
from echowatch.ingest.reading import NO_SITE
from echowatch.streams.pmse import PMSE


@pytest.fixture
def judge(tmp_path, pmse_engine):
    """Reads and judges a file in this process. Gives what was found at each of its sites, or at its only one."""

    def judge(content, name="input", site=NO_SITE):
        (tmp_path / name).write_bytes(content)
        observations, found = PMSE.read(tmp_path / name, site), {}
        results = detect_observations(PMSE.detector, pmse_engine, observations)
        for code, own in groupby(results, lambda result: result[0].site):
            coverage, detections = all_findings(own := list(own))
            found[code] = SimpleNamespace(
                site=code,
                note=observations[0].note,
                results=own,
                events=[event.summary for event in PMSE.tracker.join(detections, coverage, inf)],
                outcomes={each.outcome for each in coverage},
                reasons="; ".join({each.reason for each in coverage if each.reason}),
                **PMSE.detector.describe(coverage),
            )
        return found if len(found) > 1 else found.popitem()[1]

    return judge
