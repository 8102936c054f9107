import numpy as np
import pytest

from echowatch.errors import BadInput
from echowatch.ingest.ionograms.reader import read_ionogram
from echowatch.ingest.ionograms.sounding import EXTRAORDINARY, ORDINARY, decode
from echowatch.ingest.reading import NO_SITE
from echowatch.pipeline.read import read_file
from echowatch.streams.spread_f import SPREAD_F
from tests.spread_f import files
from tests.spread_f.test_readers import echo_points, separated
from tests.support.daemon import detect
from tests.support.files import write

ECHOES = [(2.0, 250.0, 90), (2.05, 255.0, 90), (2.75, 255.0, -90), (12.3, 410.0, 90)]


def sounding(minutes=0, echoes=ECHOES, pgh=""):
    rows = "".join(f"{f:6.3f} {h:6.1f} {angle:3}  18  39  -1.172 270.0  30.0{pgh}\n" for f, h, angle in echoes)
    return files.list_header(minutes) + "  Freq  Range Pol MPA Amp Doppler    Az    Zn  PGH\n" + rows + "\n"


@pytest.fixture
def read(tmp_path):
    return lambda text: read_ionogram(write(tmp_path, {"day.txt": text.encode()}) / "day.txt")


def contents(observations):
    return [(each.site, each.start, each.payload) for each in observations]


def test_a_few_echoes_are_placed_exactly_on_the_axes_of_a_whole_sweep(read):
    echoes = decode(read(sounding())[0].payload).echoes
    assert (echoes.frequency_mhz[:2], echoes.height_km[:2]) == ((0.975, 13.025), (77.5, 637.5))
    np.testing.assert_allclose(np.transpose(echo_points(echoes)), [echo[:2] for echo in ECHOES])
    lit = echoes.grid > 0
    assert echoes.polarisation[lit].tolist() == [ORDINARY, ORDINARY, EXTRAORDINARY, ORDINARY]
    assert set(echoes.amplitude_db[lit]) == {21}


@pytest.mark.parametrize(
    ("sweep", "logarithmic"), [(np.arange(1.6, 20, 0.075), False), (np.geomspace(1, 16, 200).round(3), True)]
)
@pytest.mark.parametrize("kept", [np.s_[20:90], np.r_[3, 20:60, 70:100:2, 180]])
def test_the_steps_of_the_sweep_are_recovered(read, sweep, logarithmic, kept):
    echoes = decode(read(sounding(echoes=[(f, 250, 90) for f in sweep[kept]]))[0].payload).echoes
    assert echoes.frequency_mhz.logarithmic == logarithmic
    np.testing.assert_allclose(echo_points(echoes)[0], sweep[kept], atol=0.01)


def test_the_precise_height_may_be_blank_in_any_row(read):
    filled = sounding(pgh="  251")
    assert contents(read(sounding())) == contents(read(filled)) == contents(read(filled.replace("  251", "", 2)))


@pytest.mark.parametrize(
    "resave",
    [
        str,
        str.rstrip,
        lambda text: text.replace("\n\n", "\n"),
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: separated(text, ";", ","),
        lambda text: text.replace("2022.", "Exported from the archive\n2022."),
    ],
)
def test_a_day_gives_what_its_soundings_give_alone_even_an_empty_one(read, resave):
    parts = [sounding(0), sounding(15, []), sounding(30, ECHOES[:3])]
    day = read(resave("".join(parts)))
    assert contents(day) == contents(read(part)[0] for part in parts) and not day[0].note
    assert [np.count_nonzero(decode(each.payload).echoes.grid) for each in day] == [4, 0, 3]


def test_a_day_cut_anywhere_keeps_its_earlier_soundings_and_never_outranks_a_whole_last_one(read):
    start, last = sounding(0) + sounding(15), sounding(30)
    whole = read(start + last)
    for length in range(len(last)):
        cut = read(start + last[:length])
        assert contents(cut[:2]) == contents(whole[:2]), last[:length]
        if len(cut) == 2:
            assert not length or "line" in cut[0].note
        elif contents(cut) != contents(whole):
            assert cut[2].start == whole[2].start
            assert decode(cut[2].payload).file_size < decode(whole[2].payload).file_size


@pytest.mark.parametrize(
    ("damaged", "note"),
    [
        (sounding(15).replace("-1.172", "n/a", 1), "line 16: 'n/a' is not a number"),
        (sounding(15).replace("01.01", "13.45"), "is not a date and time"),
        (sounding(15).partition("\n")[2], "at line 14 has no date and time"),
    ],
)
def test_a_damaged_sounding_is_left_out_with_a_note(read, damaged, note):
    first, last = read(sounding(0) + damaged + sounding(30))
    assert last.start - first.start == 1800 and note in first.note


def test_too_many_soundings_are_refused(read):
    with pytest.raises(BadInput, match="3,001 soundings, over the limit"):
        read(sounding() * 3001)


def test_detect_reports_and_draws_each_sounding_with_its_scaled_values(tmp_path):
    spread, normal = files.sweep("strong"), files.sweep()
    day = files.echo_list(normal) + files.echo_list(spread, 0.5) + sounding(15, []) + files.echo_list(spread, 30)
    scaled = files.sao(files.MIDNIGHT.replace(minute=30))
    write(tmp_path / "in", {"JI91J_20220101(001).txt": day.encode(), files.name_at(30, ending=".SAO"): scaled})
    reports = detect("spread-f", tmp_path / "in/JI91J_20220101(001).txt", "--out", tmp_path / "out")
    assert [(r["time"][11:], r["verdict"], len(r["detections"])) for r in reports] == [
        ("00:00:00Z", "normal", 0),
        ("00:00:30Z", "spread-f", 1),
        ("00:15:00Z", "unsure", 0),
        ("00:30:00Z", "spread-f", 1),
    ]
    assert reports[3]["foF2_mhz"] == 7.25
    drawn = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert len(set(drawn.values())) == 4 and "JI91J_20220101(001)_JI91J_20220101T000030Z.quicklook.png" in drawn


def test_a_real_day_from_tromso(more_ionograms):
    path = more_ionograms / "tromso_dps4_days/TR169_20180926(269)_ionAmps.txt.gz"
    day = read_file(SPREAD_F, path, NO_SITE).observations
    assert [(each.site, each.start - day[0].start) for each in day] == [("TR169", 900 * n) for n in range(96)]
    assert max(len(each.payload) for each in day) < 10_000 and not day[0].note
    assert {decode(each.payload).echoes.height_km[:2] for each in day} == {(77.5, 637.5)}
