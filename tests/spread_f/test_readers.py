import re
from datetime import timedelta

import numpy as np
import pytest

from echowatch.core.times import iso
from echowatch.errors import BadInput
from echowatch.ingest.ionograms.names import stamp_from_name
from echowatch.ingest.ionograms.reader import read_ionogram
from echowatch.ingest.ionograms.sounding import EXTRAORDINARY, ORDINARY, decode
from echowatch.ingest.ionograms.sweep import sweep_echoes
from echowatch.ingest.reading import Site
from tests.spread_f import files


@pytest.fixture
def read(tmp_path):
    def read(content, name="JI91J_2022001000000.dat", site=None):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_ionogram(tmp_path / name, Site(site))

    return read


def trace_height_km(echoes, megahertz):
    """The lowest F-region echo near a frequency."""
    column = int(echoes.frequency_mhz.fraction(megahertz) * echoes.grid.shape[1])
    heights = [
        echoes.height_km.at((row + 0.5) / len(echoes.grid)) for row in np.flatnonzero(echoes.grid[:, column] > 4)
    ]
    return min(height for height in heights if height > 170)


@pytest.mark.parametrize(
    "write",
    [
        *(
            lambda s, f=form, h=heights: files.digisonde(s, f, h)
            for form in ("RSF", "SBF")
            for heights in (128, 256, 512)
        ),
        lambda sweep: files.digisonde(sweep, end_marker=False),
        files.vipir,
        lambda sweep: files.vipir(sweep, "NETCDF4"),
        files.echo_list,
        files.power_table,
    ],
)
def test_every_raw_form_puts_the_trace_where_the_ionosphere_has_it(read, write):
    sweep = files.sweep()
    (observation,) = read(write(sweep))
    sounding = decode(observation.payload)
    assert (iso(observation.start), sounding.form) == ("2022-01-01T00:00:00Z", "raw")
    truth = sweep_echoes(sweep.snr_db, sweep.sounder.heights, sweep.sounder.frequencies)
    expected = sweep.ionosphere.virtual_height(np.array([4.5]))[0]
    assert trace_height_km(sounding.echoes, 4.5) == pytest.approx(expected, abs=20)
    assert sounding.echoes.grid.mean() == pytest.approx(truth.grid.mean(), rel=0.3)


def separated(text, separator, decimal="."):
    def respell(line):
        is_table = not re.search(r"[:]|ionosonde", line)
        return separator.join(line.replace(".", decimal).split()) if is_table else line

    return "\n".join(map(respell, text.splitlines()))


@pytest.mark.parametrize("write", [files.echo_list, files.power_table])
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "Exported from the archive\n\n" + text.replace("\n", "\n\n"),
        lambda text: separated(text, ","),
        lambda text: separated(text, "\t", ","),
        lambda text: separated(text, ";", ",") + "\n;;;\n",
        str.upper,
        lambda text: re.sub(r"2022.01.01", "1 Jan 2022", text),
    ],
)
def test_text_as_people_save_it_reads_the_same(read, write, resave):
    text = write(files.sweep())
    (clean,), (resaved,) = read(text), read(resave(text))
    assert (resaved.site, resaved.start) == (clean.site, clean.start)
    np.testing.assert_array_equal(decode(resaved.payload).echoes.grid, decode(clean.payload).echoes.grid)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda s: files.digisonde(s)[:10_000], "cut short"),
        (lambda s: files.digisonde(s)[: 8 * 4096], "cut short: it ends at"),
        (lambda s: files.vipir(s)[:5000], "cut short"),
        (lambda s: files.vipir(s, "NETCDF4")[:5000], "cut short"),
        (lambda s: files.digisonde(s)[:60].ljust(4096, b"\0"), "a header but no frequencies"),
        (lambda s: files.cadi([s])[:-1], "CADI file is cut short"),
        (lambda s: files.cadi([s])[:40], "CADI file is cut short"),
        (lambda s: files.cadi([s]).replace(b"Jan 01", b"Feb 31"), "impossible time"),
        (lambda s: files.cadi([s])[:1000] + bytes(50_000), "CADI file is damaged"),
        (lambda s: files.cadi([s]).replace(b"\nH\xdc", b"\nH\x04"), "drift file of 4 fixed frequencies"),
        (lambda s: files.echo_list(s)[:-12], r"line \d+ has 4 values where 6"),
        (lambda s: files.echo_list(s).replace("0.781", "n/a", 1), "line 6: 'n/a' is not a number"),
        (lambda s: files.echo_list(s).replace("2022.01.01 (001)", "03/04/2022"), "day first or month first"),
        (lambda s: "\n".join(files.power_table(s).splitlines()[:100]), "cut short"),
        (lambda s: files.sao()[:-40], "cut short"),
        (lambda s: "<!DOCTYPE html><title>503</title>", "HTML page"),
        (lambda s: "shopping list\neggs", "none of the ionogram forms"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, make, reason):
    with pytest.raises(BadInput, match=reason):
        read(make(files.sweep()))


@pytest.mark.parametrize(
    ("name", "station", "time"),
    [
        ("JI91J_2022001000304_IO.PNG", "JI91J", "2022-01-01T00:03:04Z"),
        ("SAA0K_20130316_2200.png", "SAA0K", "2013-03-16T22:00:00Z"),
        ("saa0k-2013-03-16T22-00-30Z.png", "SAA0K", "2013-03-16T22:00:30Z"),
        ("São Luís 2013.03.16 22.00.png", "SAA0K", "2013-03-16T22:00:00Z"),
        ("20130316220000_jicamarca.png", "JI91J", "2013-03-16T22:00:00Z"),
        ("NI63__20200602359..SAO", "NI63_", "2020-02-29T23:59:00Z"),
        ("JI91J_2020000235500.SAO", "JI91J", "2020-12-31T23:55:00Z"),
        ("XY123_201808032200.png", "XY123", "2018-08-03T22:00:00Z"),
        ("scan_201808032200.png", None, "2018-08-03T22:00:00Z"),
        ("JI91J_2021366000000.png", "JI91J", None),
        ("JI91J_2022001000304.RSF.bz2", "JI91J", "2022-01-01T00:03:04Z"),
        ("Z_SWGO_I_59441_20161214184502_O_INSD_DIS.sbf", "59441", "2016-12-14T18:45:02Z"),
        ("00_15.txt", None, None),
    ],
)
def test_names(name, station, time):
    stamp = stamp_from_name(name)
    assert (stamp.station, stamp.time and iso(stamp.time)) == (station, time)


def test_the_content_outranks_the_name_and_the_name_outranks_the_configured_site(read):
    (raw,) = read(files.echo_list(files.sweep()), "AU930_20100101_0000.txt", "XY123")
    assert (raw.site, raw.start) == ("JI91J", files.MIDNIGHT.timestamp())
    assert read(files.picture("N"), "AU930_20100101_0000.png", "XY123")[0].site == "AU930"
    assert read(files.picture("N"), "scan_20100101_0000.png", "XY123")[0].site == "XY123"


def test_a_day_of_scaled_values_leaves_missing_ones_out(read):
    day = files.sao() + files.sao(files.MIDNIGHT + timedelta(minutes=5), fo_f2=9999)
    assert [decode(o.payload).values for o in read(day)] == [{"foF2_mhz": 7.25, "hF_km": 262.5}, {"hF_km": 262.5}]


def test_every_real_sample_reads(ionograms):
    folders = set(ionograms.iterdir()) - {ionograms / "didbase_glyphs", ionograms / "chillan_ips42"}
    readings = {path.name: read_ionogram(path) for folder in folders for path in folder.rglob("*.*")}
    assert all(o.dated and o.site != "UNKNOWN" for observations in readings.values() for o in observations)
    assert len(readings["JI91J_20240511(132).SAO"]) == 230
    assert iso(readings["JM91J_2020276055804.ngi"][0].start) == "2020-10-02T05:58:04Z"
    assert iso(readings["201808032200_ionogram.txt"][0].start) == "2018-08-03T13:00:00Z"


def test_the_real_rsf_file_has_its_trace_where_its_sao_file_says(ionograms):
    (raw,) = read_ionogram(ionograms / "digisonde_raw/MHJ45_2018330151500.RSF")
    (scaled,) = read_ionogram(ionograms / "digisonde_raw/MHJ45_2018330151500.SAO")
    assert (raw.site, raw.start) == (scaled.site, scaled.start)
    assert trace_height_km(decode(raw.payload).echoes, 4.6) == pytest.approx(
        decode(scaled.payload).values["hF_km"], abs=25
    )


def echo_points(echoes, cells=None):
    """The frequency and height at the centre of each chosen cell."""
    (height, width), (rows, columns) = echoes.grid.shape, np.nonzero(echoes.grid if cells is None else cells)
    return echoes.frequency_mhz.at((columns + 0.5) / width), echoes.height_km.at((rows + 0.5) / height)


@pytest.mark.parametrize(
    ("frequencies", "logarithmic"),
    [
        (np.arange(1, 16, 0.05), False),
        (np.geomspace(1.6, 15, 450), True),
        (np.geomspace(1, 20, 200).round(2), True),
        (np.delete(np.arange(1, 16, 0.05), np.s_[40:60]), False),
        (np.arange(1, 16, 0.1) + np.random.default_rng(0).choice([-0.02, 0, 0.02], 150), False),
        (np.arange(1, 16, 0.05)[::-1], False),
    ],
)
def test_an_echo_keeps_its_frequency_height_and_strength(frequencies, logarithmic):
    heights, snr_db = np.arange(80, 700, 2.5), np.zeros((248, len(frequencies)))
    snr_db[70, 100] = 25
    echoes = sweep_echoes(snr_db, heights, frequencies)
    assert (echoes.frequency_mhz.logarithmic, echoes.amplitude_db.max()) == (logarithmic, 24)
    (megahertz,), (kilometres,) = echo_points(echoes)
    assert (megahertz, kilometres) == (pytest.approx(frequencies[100], abs=0.04), pytest.approx(255))


def test_a_band_that_the_sounder_skips_has_no_echoes():
    frequencies = np.delete(np.arange(1, 16, 0.05), np.s_[40:60])
    snr_db = np.zeros((100, 280))
    snr_db[30] = 20
    megahertz, _ = echo_points(sweep_echoes(snr_db, np.arange(80, 580, 5), frequencies))
    np.testing.assert_allclose(megahertz, frequencies, atol=1e-3)


@pytest.mark.parametrize(
    "write", [files.digisonde, lambda s: files.vipir(s, modes="OX"), lambda s: files.vipir(s, modes="XO")]
)
def test_polarisation_is_kept_with_x_at_the_higher_frequencies(read, write):
    sweep = files.sweep()
    echoes = decode(read(write(sweep))[0].payload).echoes
    rows = len(sweep.snr_db)
    strong = (sweep.snr_db > 15) & (echoes.grid[:rows] > 0)
    expected = np.where(sweep.extraordinary, EXTRAORDINARY, ORDINARY)[strong]
    assert set(expected) == {ORDINARY, EXTRAORDINARY}
    np.testing.assert_array_equal(echoes.polarisation[:rows][strong], expected)


@pytest.mark.parametrize("receivers", [1, 4])
def test_an_hour_of_cadi_soundings_keeps_the_whole_ones_while_it_grows(read, receivers):
    sweep = files.sweep()
    hour = files.cadi([sweep, files.sweep("range")], receivers=receivers)
    first, second = read(hour + b"\xff", "2A0100.md2")
    assert (first.site, iso(first.start), second.start - first.start) == ("XYZ", "2022-01-01T00:00:00Z", 300)
    expected = sweep.ionosphere.virtual_height(np.array([4.5]))[0]
    assert trace_height_km(decode(first.payload).echoes, 4.5) == pytest.approx(expected, abs=20)
    (only,) = read(hour[:-500], "2A0100.md2")
    assert only.payload == first.payload and "cut short after sounding 1" in only.note


def test_the_real_cadi_files_have_the_times_of_their_names_and_an_f_trace(more_ionograms):
    readings = {path.stem: read_ionogram(path) for path in (more_ionograms / "cadi").iterdir()}
    assert [iso(only.start) for (only,) in readings.values()] == [
        f"2019-05-25T{name[4:6]}:{name[6:]}:00Z" for name in readings
    ]
    echoes = decode(readings["9E250400"][0].payload).echoes
    assert echoes.frequency_mhz.logarithmic and trace_height_km(echoes, 2.9) == pytest.approx(225, abs=15)


def test_the_real_sbf_file_has_its_second_hop_at_twice_the_height(more_ionograms):
    (raw,) = read_ionogram(more_ionograms / "assorted/china_swgo_sbf/Z_SWGO_I_59441_20161214184502_O_INSD_DIS.sbf")
    megahertz, heights = echo_points(decode(raw.payload).echoes)
    heights = heights[abs(megahertz - 5) < 0.3]
    assert (raw.site, heights.min()) == ("59441", pytest.approx(200, abs=10))
    assert heights[heights > 300].min() == pytest.approx(2 * heights.min(), abs=10)


def test_the_real_vipir_file_is_small_and_has_its_o_trace_below_its_x_trace(ionograms):
    (raw,) = read_ionogram(ionograms / "jicamarca_vipir/JM91J_2020276055804.ngi")
    echoes = decode(raw.payload).echoes
    points = (echo_points(echoes, echoes.polarisation == mode) for mode in (ORDINARY, EXTRAORDINARY))
    ordinary, extraordinary = (np.median(megahertz[abs(heights - 380) < 20]) for megahertz, heights in points)
    # Half the gyrofrequency at Jicamarca is 0.3 MHz.
    assert extraordinary - ordinary == pytest.approx(0.3, abs=0.1) and len(raw.payload) < 10_000
