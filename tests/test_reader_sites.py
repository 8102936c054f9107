"""Which site a reader files an input under, and the position that it reports."""

from dataclasses import replace

import numpy as np
import pytest

from echowatch.ingest.insects.scans import decode
from echowatch.ingest.ionograms.sounding import collide
from echowatch.ingest.reading import NO_SITE, Site, plausible_position
from echowatch.pipeline.read import read_file
from echowatch.simulate.eiscat.files import madrigal_file
from echowatch.simulate.insects.files import TARGET_HEADER, netcdf_file, target_rows
from echowatch.simulate.insects.radar import ScanPlan, cloud_radar, record
from echowatch.streams.registry import STREAMS
from tests.insects.nights import EVENING, hours, layer, night
from tests.pmse.runs import run_of, sky
from tests.spread_f import files


@pytest.fixture
def read(tmp_path):
    def read(stream, name, content, folder=None, others=()):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        site = Site(folder, time_zones=dict.fromkeys(filter(None, (folder, *others))))
        return read_file(STREAMS[stream], tmp_path / name, site).observations[0]

    return read


@pytest.mark.parametrize(
    ("prefix", "folder", "site"),
    [
        *((word, "NORTH", "NORTH") for word in ("IONO", "IMG", "RAW", "XY123", "north")),
        *((word, None, "UNKNOWN") for word in ("IONO", "IMG", "RAW", "RAW01", "CAM2", "DPS4D", "IPS42", "PLOT_V2")),
        *((code, None, code.upper()) for code in ("XY123", "kr835", "TUJ2O")),
        ("SIM00", None, "SIM00"),
        ("south_pole_IONO", None, "SOUTH-POLE"),
        ("south_pole_IONO", "NORTH", "SOUTH-POLE"),
        ("Jicamarca", "NORTH", "JI91J"),
    ],
)
def test_the_folder_decides_unless_the_name_gives_another_known_station(read, prefix, folder, site):
    found = read("spread-f", f"{prefix}_20130316_2200.png", files.picture("U"), folder, ["SOUTH-POLE"])
    assert found.site == site
    expected = f"it names the station {site}, so it is filed there and not under NORTH"
    assert found.note == (expected if folder not in (None, site) else None)


def test_a_station_in_the_content_overrides_the_folder_only_if_it_is_known(read):
    text = files.echo_list(files.sweep())
    assert read("spread-f", "a.txt", text, "NORTH").site == "JI91J"
    unlisted = text.replace("JI91J", "XY123")
    assert [read("spread-f", "a.txt", unlisted, folder).site for folder in ("NORTH", None)] == ["NORTH", "XY123"]
    untitled = files.power_table(files.sweep()).partition("\n")[2]
    assert [read("spread-f", "a.txt", untitled, folder).site for folder in ("NORTH", None)] == ["NORTH", "SGK"]


def test_a_cloudnet_file_goes_to_its_folder_unless_its_location_is_configured_too(read):
    rng = np.random.default_rng(2)
    day = record(
        rng, ScanPlan(EVENING // 30 * 30, 1, replace(cloud_radar(rng), latitude=44.348, longitude=333.971), 30)
    )
    content = netcdf_file(day, "Bucharest")
    own = read("insects", "day.nc", content, "MAGURELE")
    assert (own.site, own.note, own.position) == ("MAGURELE", None, (44.35, -26.03))
    assert read("insects", "day.nc", content).site == "BUCHAREST"
    moved = read("insects", "day.nc", content, "MAGURELE", ["BUCHAREST"])
    assert (moved.site, decode([moved])[0].instrument.latitude) == ("BUCHAREST", 44.348)
    assert "not under MAGURELE" in moved.note


def test_a_list_named_for_a_configured_site_goes_there_but_not_to_an_ionosonde(read):
    content = TARGET_HEADER + target_rows(np.random.default_rng(0), night(layer(hours(0.1), 0, 1, 700)))
    assert read("insects", "beijing_export.csv", content, "DONGYING").site == "DONGYING"
    moved = read("insects", "yunnan_0815.csv", content, "DONGYING", ["YUNNAN"])
    assert moved.site == "YUNNAN" and "not under DONGYING" in moved.note


@pytest.mark.parametrize("radar", ["TRO-UHF", "KIR-UHF", "SOD-VHF"])
def test_every_eiscat_radar_keeps_its_records_in_the_folder_of_another(read, radar):
    found = read("pmse", "a.hdf5", madrigal_file(replace(run_of(sky(records=3)), site=radar)), "TRO-VHF")
    assert found.site == radar and "not under TRO-VHF" in found.note


@pytest.mark.parametrize(
    ("given", "position"),
    [
        ((-11.951, 283.127), (-11.95, -76.87)),
        *((bad, None) for bad in ((0, 0), (-999, 20), (45, 999.9), (np.nan, 3), (None, 3))),
    ],
)
def test_a_position_is_kept_only_if_plausible(given, position):
    assert plausible_position(*given) == position


def test_real_files_give_their_positions(ionograms, eiscat, insects):
    for stream, path, position in (
        ("spread-f", ionograms / "digisonde_raw/MHJ45_2018330151500.SAO", (42.6, -71.5)),
        ("spread-f", ionograms / "jicamarca_vipir/JM91J_2020276055804.ngi", (-11.95, -76.87)),
        ("pmse", eiscat / "geospacelab/EISCAT_2016-03-09_arc1_60@uhf.hdf5", (69.58, 19.21)),
        ("pmse", eiscat / "geospacelab/MAD6400_2016-03-09_arc1_60@uhf.hdf5", (69.58, 19.21)),
        ("pmse", eiscat / "geospacelab/2021-03-09_beata_60@uhfa.tar.gz", (69.58, 19.21)),
        ("insects", insects / "cloudnet/20190724_bucharest_classification.nc", (44.35, 26.03)),
    ):
        assert read_file(STREAMS[stream], path, NO_SITE).observations[0].position == position


def test_soundings_collide_only_if_their_form_is_the_same_and_their_echoes_differ(read):
    contents = (files.picture("N"), files.picture("N") + bytes(9), files.picture("S"), files.digisonde(files.sweep()))
    normal, padded, spread, raw = (read("spread-f", files.name_at(0), content) for content in contents)
    scaled, rescaled = (read("spread-f", "a.SAO", files.sao(fo_f2=f)) for f in (5, 6))
    assert [collide(normal, other) for other in (padded, spread, raw, scaled)] == [False, True, False, False]
    assert not collide(scaled, rescaled)
