"""A sounding's original file is drawn while it exists, and kept once the sounding is reviewed."""

import gzip
import json

import netCDF4
import pytest
from PIL import Image

from echowatch.api.quicklooks import SpanRenderer
from echowatch.catalog.connection import open_read_only
from echowatch.streams.registry import STREAMS
from tests.spread_f.files import MIDNIGHT, name_at, night, picture
from tests.support.daemon import echowatch
from tests.support.files import write


def drawn_panels(home, minutes):
    time = MIDNIGHT.timestamp() + 60 * minutes
    with open_read_only(home / "catalog.db") as db:
        stream = STREAMS["spread-f"]
        return stream.viewer.draw(SpanRenderer(db, stream, home).span("JI91J", time, time)).axes


def test_a_reviewed_soundings_file_is_kept_and_drawn_after_the_inbox_is_cleaned(tmp_path):
    folder = write(tmp_path / "in", files := night("SS.......N"))
    echowatch("backfill", "spread-f", folder, "--home", tmp_path)
    original, echoes = drawn_panels(tmp_path, 135)
    assert original.get_title() == "Original" and "F, first hop" in [
        text.get_text() for text in echoes.get_legend().texts
    ]
    assert any(text.get_text().startswith("h'F") for text in echoes.texts)
    echowatch("review", "confirm", 1, "--home", tmp_path)
    for path in folder.iterdir():
        path.unlink()
    kept = {path.name: path.read_bytes() for path in tmp_path.glob("originals/*/*/*")}
    assert kept == {name: files[name] for name in (name_at(0), name_at(15))}
    assert [len(drawn_panels(tmp_path, minutes)) for minutes in (0, 135)] == [2, 1]


def test_a_file_that_has_changed_is_neither_drawn_nor_kept(tmp_path):
    echowatch("backfill", "spread-f", write(tmp_path / "in", night("S")), "--home", tmp_path)
    write(tmp_path / "in", night("N"))
    echowatch("review", "confirm", 1, "--home", tmp_path)
    assert len(drawn_panels(tmp_path, 0)) == 1 and not (tmp_path / "originals").exists()


def test_detect_draws_a_compressed_original_and_an_export_has_the_scaled_values(tmp_path):
    folder = write(tmp_path / "in", {f"{name_at(0)}.gz": gzip.compress(picture("S"))})
    report = json.loads(echowatch("detect", "spread-f", folder, "--json", "--out", tmp_path / "out").stdout)
    with Image.open(*tmp_path.glob("out/*.png")) as quicklook:
        assert quicklook.width > 1.8 * quicklook.height
    echowatch("backfill", "spread-f", folder, "--home", tmp_path)
    echowatch("export", 1, "--out", tmp_path / "nc", "--home", tmp_path)
    with netCDF4.Dataset(*tmp_path.glob("nc/*.nc")) as file:
        assert file["hF_km"][0] == pytest.approx(report["hF_km"]) and file["echo_class"][:].max() == 3
