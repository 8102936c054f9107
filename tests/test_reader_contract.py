"""The contract that every reader must keep.

The same sky gives the same answer in every format, spelling, unit and order, or else a message that names the cause.
Data that makes no sense is never usable and quiet. To add a format, give it a writer in tests/contract/.
"""

import re
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from echowatch.engines.cpu import load_cpu_engine
from echowatch.ingest.reading import NO_SITE
from echowatch.jobs import detect
from echowatch.streams.registry import STREAMS
from tests.contract import insects, land_cover, pmse, spread_f
from tests.contract.sky import FILLS
from tests.support.bench import LoadedContext
from tests.support.cf import assert_cf
from tests.support.files import write

SKIES = {
    "ionogram": spread_f.SPREAD_F,
    "PMSE": pmse.PMSE,
    "counts": insects.COUNTED,
    "targets": insects.LISTED,
    "Cloudnet classes": insects.CLASSIFIED,
    "Cloudnet reflectivity": insects.CATEGORIZED,
    "backscatter": land_cover.ANALYSIS_READY,
    "Sentinel-1": land_cover.SAFE,
}


@cache
def engine_of(stream):
    return load_cpu_engine(STREAMS[stream].bundle())


def reports_for(stream, paths, site=NO_SITE, out=None):
    """Do what `echowatch detect` does, in this process."""
    engine = engine_of(stream)
    context = LoadedContext(STREAMS[stream], engine.bundle, engine.backend, None, {"": site}, None, loaded=engine)
    reports = detect._detect_batch(
        context, [detect._Item(each, out) for each in detect.find_inputs(STREAMS[stream], paths)]
    )
    assert not any("did not expect" in (report["reason"] or "") for report in reports), reports
    return reports


def report_for(sky, content, stream=None, out=None):
    with tempfile.TemporaryDirectory() as folder:
        paths = sorted(
            write(Path(folder, "in"), content if isinstance(content, dict) else {sky.name: content}).iterdir()
        )
        site = sky.site(Path(folder)) if sky.site and not stream else NO_SITE
        return reports_for(stream or sky.stream, paths, site, out)[0]


def clean_file(sky):
    return next(iter(sky.formats.values()))(sky.values())


@cache
def clean_answer(name):
    report = report_for(SKIES[name], clean_file(SKIES[name]))
    assert report["status"] == "ok" and (report["detections"] or min(np.sort([*report["hectares"].values()])[-2:]) > 5)
    return SKIES[name].answer(report)


def is_usable(report):
    return report["status"] == "ok" and report.get("verdict") != "unsure" and report.get("observed_s") != 0


def is_clean(name, report):
    if not is_usable(report):
        return False
    (words, numbers), (clean_words, clean_numbers) = SKIES[name].answer(report), clean_answer(name)
    return words == clean_words and np.allclose(numbers, clean_numbers, rtol=0, atol=SKIES[name].tolerance)


def cases(part):
    return [(name, case) for name, sky in SKIES.items() for case in getattr(sky, part)]


def test_every_stream_is_in_the_contract():
    assert {sky.stream for sky in SKIES.values()} == set(STREAMS)


@pytest.mark.parametrize(("name", "form"), cases("formats"))
def test_every_format_gives_the_clean_answer(name, form):
    sky = SKIES[name]
    assert is_clean(name, report := report_for(sky, sky.formats[form](sky.values()))), report


@pytest.mark.parametrize(("name", "case"), cases("equivalents"))
def test_other_spellings_units_and_orders_give_the_clean_answer(name, case):
    assert is_clean(name, report := report_for(SKIES[name], SKIES[name].equivalents[case]())), report


@pytest.mark.parametrize(("name", "case"), cases("doubtful"))
def test_a_doubtful_file_gives_the_clean_answer_or_names_the_cause(name, case):
    write_file, cause = SKIES[name].doubtful[case]
    report = report_for(SKIES[name], write_file())
    assert is_clean(name, report) or (not is_usable(report) and re.search(cause, report["reason"])), str(report)


@pytest.mark.parametrize(
    ("name", "form", "case"),
    [
        (name, form, case)
        for name, form in cases("formats")
        for case in (*FILLS, *SKIES[name].senseless)
        if case not in SKIES[name].cannot_hold.get(form, ())
    ],
)
def test_senseless_values_never_give_another_answer(name, form, case):
    sky = SKIES[name]
    spoilt = np.full_like(sky.values(), FILLS[case]) if case in FILLS else sky.senseless[case](sky.values())
    report = report_for(sky, sky.formats[form](spoilt))
    assert is_clean(name, report) or (not is_usable(report) and report["reason"]), str(report)


@pytest.mark.parametrize(("name", "stream"), [(n, s) for n in SKIES for s in STREAMS if s != SKIES[n].stream])
def test_the_file_of_another_stream_is_not_usable(name, stream):
    assert not is_usable(report_for(SKIES[name], clean_file(SKIES[name]), stream))


@pytest.mark.parametrize("name", [name for name in SKIES if name not in ("targets", "Sentinel-1")])
def test_outputs_follow_cf_and_are_not_inputs(name, tmp_path):
    report_for(SKIES[name], clean_file(SKIES[name]), out=tmp_path / "S1A_20250503T163000")
    assert any(tmp_path.iterdir())
    for path in tmp_path.glob("*.nc"):
        assert_cf(path)
    for stream in STREAMS:
        assert {report["status"] for report in reports_for(stream, [tmp_path])} <= {"rejected"}
