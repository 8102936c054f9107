import bz2
import io

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from echowatch.detectors.pmse.faults import faults
from echowatch.errors import BadInput
from echowatch.ingest.eiscat.profiles import decode
from echowatch.ingest.eiscat.reader import read_eiscat
from echowatch.simulate.eiscat.files import guisdap_files, level3_file, madrigal_file
from tests.pmse.runs import LATE_EVENING, madrigal_table, run_of, sky, table_of, tar_gz

RUN = run_of(sky(records=40))


def records_of(path):
    records = decode(read_eiscat(path))
    return records[np.lexsort((records["end"], records["start"]))]


@pytest.fixture
def read(tmp_path):
    def read(content, name="result"):
        (tmp_path / name).write_bytes(content)
        return records_of(tmp_path / name)

    return read


def madrigal_text(run, separator=" ", decimal="."):
    table = table_of(madrigal_file(run))
    rows = (separator.join(str(value).replace(".", decimal) for value in row) for row in table.tolist())
    return "\r\n".join(("A title", separator.join(table.dtype.names).upper(), *rows, "")).encode()


def matlab(**variables):
    savemat(buffer := io.BytesIO(), variables, format="4" if "d_data" in variables else "5")
    return buffer.getvalue()


@pytest.mark.parametrize(
    "write",
    [
        madrigal_file,
        level3_file,
        lambda run: tar_gz(guisdap_files(run)),
        madrigal_text,
        lambda run: madrigal_text(run, ","),
        lambda run: madrigal_text(run, ";", ","),
    ],
)
def test_every_format_gives_the_same_records(read, tmp_path, write):
    records = read(write(RUN))
    np.testing.assert_allclose(records["log_density"][:, :56], RUN.log_density.T, atol=1e-5)
    np.testing.assert_allclose(records["altitude_km"][0, :56], RUN.altitude_km, atol=1e-4)
    np.testing.assert_array_equal(records["end"], RUN.edges[1:])
    assert {each.site for each in read_eiscat(tmp_path / "result")} == {"TRO-VHF"}
    assert not faults(records).any()


@pytest.mark.parametrize("write", [madrigal_file, level3_file, lambda run: tar_gz(guisdap_files(run))])
def test_the_time_of_analysis_is_read(read, write):
    assert set(read(write(RUN))["analysed"]) == {RUN.analysed.timestamp()}


def test_an_oblique_power_profile_takes_its_finest_gates_at_their_altitudes(read):
    ranges = np.concatenate([np.arange(90, 200, 1.0), np.arange(100, 140, 0.6)])
    widths = np.where(np.arange(len(ranges)) < 110, 96, 0.6)
    times = {"ut1_unix": LATE_EVENING, "ut2_unix": LATE_EVENING + 60}
    (record,) = read(
        madrigal_table(**times, range=ranges, elm=45.0, pop=np.where(widths > 1, 1e12, -5e8), rgate=widths)
    )
    gates = record["altitude_km"][np.isfinite(record["altitude_km"])]
    assert gates[0] == pytest.approx(105.4 * np.sin(np.pi / 4) + 0.43, abs=0.05)
    assert (record["resolution_km"], record["fitted"], np.nanmax(record["log_density"])) == (
        pytest.approx(0.6),
        False,
        pytest.approx(6),
    )


def test_very_fine_gates_are_averaged(read):
    altitudes = np.arange(60, 110, 0.1)
    (record,) = read(madrigal_table(ut1_unix=LATE_EVENING, ut2_unix=LATE_EVENING + 5, gdalt=altitudes, nel=10.5))
    assert record["resolution_km"] == pytest.approx(0.4, abs=0.02)
    np.testing.assert_allclose(record["log_density"][:50], 10.5)


RAW_DUMP = matlab(d_data=np.ones((9, 1)), d_parbl=np.ones((1, 128)))
ONE_GATE = {"ut1_unix": [LATE_EVENING], "ut2_unix": LATE_EVENING + 60, "gdalt": 85.0}


@pytest.mark.parametrize(
    ("content", "name", "reason"),
    [
        (RAW_DUMP, "01.mat", "raw correlator dump"),
        (bz2.compress(RAW_DUMP), "01.mat.bz2", "raw correlator dump"),
        (tar_gz({"01.mat.bz2": bz2.compress(RAW_DUMP)}), "a.tar.gz", "01.mat.bz2: it is a raw"),
        (bz2.compress(bytes(2**25)), "01.mat.bz2", "limit"),
        (madrigal_table(**ONE_GATE, vipe=1.0), "a.hdf5", "velocities"),
        (madrigal_table("-11.9", **ONE_GATE, ne=1e10, kinst=10), "a.hdf5", "latitude -11.9"),
        (madrigal_table(**ONE_GATE | {"ut2_unix": np.nan}, ne=1e10), "a.hdf5", "no valid time"),
        (madrigal_file(RUN)[:9000], "a.hdf5", "cut short"),
        (tar_gz(guisdap_files(RUN))[:9000], "a.tar.gz", "cut short"),
        (tar_gz({}), "a.tar.gz", "no GUISDAP results"),
        (b"<p>fileName a.hdf5 not found<p>", "a.hdf5", "HTML page"),
        (madrigal_text(RUN)[:-30] + b"\n", "a.txt", r"line \d+ has"),
        (madrigal_text(RUN)[:700].rpartition(b" ")[0], "a.txt", "cut short in its first record"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_what_it_is(read, content, name, reason):
    with pytest.raises(BadInput, match=reason):
        read(content, name)


def test_a_result_cut_anywhere_is_refused(read):
    whole = next(iter(guisdap_files(RUN).values()))
    for length in range(8, len(whole) - 8, 24):
        with pytest.raises(BadInput):
            read(whole[:length], "01.mat")


@pytest.mark.parametrize(
    ("one", "other", "count"),
    [
        ("geospacelab/2021-03-09_beata_60@uhfa.tar.gz", "geospacelab/EISCAT_2021-03-09_beata_60@uhfa.hdf5", 180),
        ("geospacelab/2021-03-09_beata_ant@uhfa.tar.gz", "geospacelab/EISCAT_2021-03-09_beata_ant@uhfa.hdf5", 55),
        ("geospacelab/EISCAT_2016-03-09_arc1_60@uhf.hdf5", "geospacelab/MAD6400_2016-03-09_arc1_60@uhf.hdf5", 259),
        (*(f"sartipzadeh/madrigal_vhf/MAD6400_2018-09-12_beata_60@vhf.hdf5{end}" for end in ("", ".txt")), 60),
    ],
)
def test_real_pairs_agree(eiscat, one, other, count):
    ours, theirs = records_of(eiscat / one), records_of(eiscat / other)
    assert len(ours) == count and read_eiscat(eiscat / one)[0].site == read_eiscat(eiscat / other)[0].site
    for name, tolerance in (("start", 1), ("end", 1), ("altitude_km", 0.006), ("log_density", 1e-5)):
        np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=tolerance)


def test_real_records_that_share_a_start_stay_apart(eiscat):
    records = records_of(eiscat / "sartipzadeh/madrigal_vhf/MAD6400_2019-12-19_beata_60@vhf.hdf5")
    (twin,) = np.flatnonzero(np.diff(records["start"]) == 0)
    assert (records["end"] - records["start"])[twin : twin + 2].tolist() == [5, 55]
    assert records["analysed"][0] == 1618502873


@pytest.mark.parametrize(
    "storage",
    [{}, {"compression": "gzip", "shuffle": True}, {"compression": "gzip", "chunks": (9,)}, {"compression": "lzf"}],
)
def test_a_madrigal_table_is_read_alike_however_it_is_stored(read, storage):
    table = table_of(madrigal_file(RUN))
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        file.create_dataset("Data/Table Layout", data=table.astype(table.dtype.newbyteorder(">")), **storage)
    assert np.array_equal(
        read(buffer.getvalue())["log_density"][:, :56], read(madrigal_file(RUN))["log_density"][:, :56]
    )


def test_a_damaged_chunk_is_refused(read):
    with h5py.File(buffer := io.BytesIO(madrigal_file(RUN)), "r+") as file:
        file["Data/Table Layout"].id.write_direct_chunk((0,), b"not deflated")
    with pytest.raises(BadInput, match="damaged"):
        read(buffer.getvalue())
