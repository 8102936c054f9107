import fcntl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import netCDF4
import numpy as np
import pytest

from echowatch.core.records import Window
from echowatch.detectors.insects.heatmap import window_heatmaps
from echowatch.errors import BadInput
from echowatch.ingest.insects import target_list
from echowatch.ingest.insects.reader import read_matrix
from echowatch.ingest.insects.settings import InsectInput
from echowatch.ingest.reading import Site
from echowatch.pipeline.read import read_file
from echowatch.simulate.insects.files import TARGET_HEADER, netcdf_file, target_rows
from echowatch.streams.registry import STREAMS
from tests.insects.nights import EVENING, Z, hours, layer, night
from tests.support.files import write

NIGHT = night(layer(hours(0.2), 0, 1, 700))
NIGHT.values[4] = np.nan
LIST = (TARGET_HEADER + target_rows(np.random.default_rng(0), NIGHT)).decode()
ROWS = [
    (datetime.fromisoformat(t).replace(tzinfo=UTC), *map(float, xyz))
    for t, *xyz in (r.split(",") for r in LIST.splitlines()[1:])
]
BEIJING = ZoneInfo("Asia/Shanghai")
# For a new process, since the tests load HDF5 before echowatch can turn its locking off.
READ_MATRIX = """
import pathlib, sys
from echowatch.ingest.insects.reader import read_matrix
print(read_matrix(pathlib.Path(sys.argv[1]))[0].site)
"""


@pytest.fixture
def read(tmp_path):
    def read(content, **settings):
        observations, read.note = read_file(
            STREAMS["insects"], write(tmp_path, {"f": content}) / "f", Site(input=InsectInput(**settings))
        )
        return window_heatmaps(Window("", observations[0].start, observations[-1].end, observations))[0]

    return read


def assert_is_the_night(heatmap):
    measured, scans = np.isfinite(heatmap.values).any(axis=1), np.isfinite(NIGHT.values).any(axis=1)
    np.testing.assert_allclose(heatmap.start[measured], NIGHT.start[scans], rtol=0, atol=0.01)
    np.testing.assert_array_equal(heatmap.values[measured], NIGHT.values[scans])
    np.testing.assert_allclose(heatmap.instrument.heights, Z)


def listed(header="time,x,y,z", when=datetime.isoformat, where=lambda *xyz: xyz, separator=",", decimal="."):
    lines = (separator.join([when(t), *(str(v).replace(".", decimal) for v in where(*xyz))]) for t, *xyz in ROWS)
    return "\n".join([header.replace(",", separator), *lines, ""])


def polar(x, y, z):
    return np.sqrt(x * x + y * y + z * z), np.degrees(np.arctan2(x, y)), np.degrees(np.arctan2(z, np.hypot(x, y)))


def grouped(*values):
    return [f"{value:,.1f}".translate(str.maketrans(",.", "#,")) for value in values]


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        (LIST, {}),
        (LIST.rstrip(), {}),
        ("\ufeffHPAR export, night 3\r\n\r\n" + LIST.replace("\n", "\r\n\r\n"), {}),
        (LIST.replace("\n", "\r"), {}),
        (LIST.replace(",", ", ").replace("\n", "\n,,,\n", 9) + "time, x, y, z\n", {}),
        (listed("Time,X (m),Y (m),Z (m)", separator=";", decimal=","), {}),
        (listed(separator=";", where=grouped).replace("#", "."), {}),
        (listed("TIMESTAMP,EAST,NORTH,HEIGHT_AGL", separator="\t"), {}),
        (listed(separator=" "), {}),
        (listed(where=lambda *xyz: (f'"{v}"' for v in xyz), decimal=","), {}),
        (listed("time,range,azimuth,elevation", where=polar), {}),
        (listed("time,x_km,y_km,z [km]", where=lambda *xyz: (v / 1000 for v in xyz)), {}),
        (listed(when=lambda t: str(t.timestamp())), {}),
        (listed(when=lambda t: str(round(t.timestamp() * 1000))), {}),
        (listed(when=lambda t: str(t.timestamp() / 86_400 + 25_569)), {}),
        (listed(when=lambda t: t.astimezone(BEIJING).isoformat()), {}),
        (listed(when=lambda t: f"{t:%d.%m.%Y %H:%M:%S}"), {}),
        (listed(when=lambda t: f"{t:%m/%d/%Y %I:%M:%S %p}"), {}),
        (listed(when=lambda t: f"{t:%d %b %Y %H:%M:%S} UTC"), {}),
        (listed("date,time,x,y,z", when=lambda t: f"{t:%Y/%m/%d,%H:%M:%S}"), {}),
        (listed(when=lambda t: f"{t.astimezone(BEIJING):%Y-%m-%d %H:%M:%S}"), {"time_zone": "Asia/Shanghai"}),
        (
            listed(
                "when,dist,bearing,tilt", where=lambda *xyz: np.multiply(polar(*xyz), (1e-3, np.pi / 180, np.pi / 180))
            ),
            {
                "columns": {"time": "when", "range": "dist", "elevation": "tilt"},
                "length_unit": "km",
                "angle_unit": "rad",
            },
        ),
    ],
    ids=lambda value: "",
)
def test_a_list_as_people_save_it_gives_the_counts(read, text, settings, monkeypatch):
    monkeypatch.setattr(target_list, "CHUNK_BYTES", 20_000)
    assert_is_the_night(read(text, **settings))
    assert read.note is None


def matrix_text(form, separator=",", label="{:g}".format):
    times = [f"{datetime.fromtimestamp(t, UTC):%Y-%m-%d %H:%M:%S}" for t in NIGHT.start]
    cells = [["" if np.isnan(v) else f"{v:.0f}" for v in scan] for scan in NIGHT.values]
    heights = [label(z) for z in Z]
    rows = {
        "by scan": [["time", *heights], *([t, *scan] for t, scan in zip(times, cells, strict=True))],
        "by height": [["Height", *times], *zip(heights, *cells, strict=True)],
        "by cell": [
            ["time", "height", "count"],
            *([t, *c] for t, scan in zip(times, cells, strict=True) for c in zip(heights, scan, strict=True)),
        ],
    }
    return "\n".join(separator.join(row) for row in rows[form])


def classic_file(unlimited=None):
    file = netCDF4.Dataset("classic", "w", format="NETCDF3_CLASSIC", memory=1)
    for name, values, units in (
        ("time", NIGHT.start / 60, "minutes since 1970-01-01"),
        ("altitude", Z[::-1] / 1000, "km"),
    ):
        file.createDimension(name, None if name == unlimited else len(values))
        variable = file.createVariable(name, "f8", (name,))
        variable[:], variable.units = values, units
    counts = file.createVariable("Counts", "i2", ("altitude", "time"), fill_value=-9)
    counts[:] = np.nan_to_num(NIGHT.values.T[::-1], nan=-9)
    file.createVariable("unused", "f8", ("time",))[:] = 1
    return bytes(file.close())


@pytest.mark.parametrize(
    "content",
    [
        *map(matrix_text, ("by scan", "by height", "by cell")),
        "Counts\n" + matrix_text("by scan", ";"),
        matrix_text("by scan", ";", "{:,.0f}".format),
        matrix_text("by scan", ";", lambda z: f"{z:,.0f} m".replace(",", ".")),
        matrix_text("by scan", ";", lambda z: f"{z / 1000:.3f} km".replace(".", ",")),
        matrix_text("by scan", ",", "{:.3E}".format),
        netcdf_file(NIGHT),
        classic_file(),
    ],
    ids=lambda value: "",
)
def test_every_form_of_matrix_gives_the_counts(read, content):
    assert_is_the_night(read(content))


@pytest.mark.parametrize("content", [classic_file(), classic_file("altitude"), netcdf_file(NIGHT)], ids=lambda _: "")
def test_a_netcdf_file_cut_anywhere_is_refused(read, content):
    assert_is_the_night(read(content))
    for length in (*range(8, len(content) - 4, 61), len(content) - 4):
        with pytest.raises(BadInput, match="netCDF file is cut short"):
            read(content[:length])


@pytest.mark.parametrize("name", ["a\\b #mode=bytes.nc", "Troms\udcf8.nc"], ids=["backslash", "not-utf-8"])
def test_a_netcdf_file_may_have_any_name(tmp_path, name):
    (tmp_path / name).write_bytes(netcdf_file(NIGHT))
    assert read_matrix(tmp_path / name)[0].start == pytest.approx(EVENING, abs=0.01)


def test_a_netcdf_file_is_read_while_its_writer_holds_the_lock(tmp_path):
    (path := tmp_path / "live.nc").write_bytes(netcdf_file(NIGHT))
    with path.open("ab") as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        result = subprocess.run([sys.executable, "-c", READ_MATRIX, path], capture_output=True, text=True)
    assert result.stdout == "SIMULATED\n", result.stderr


def test_threads_may_read_netcdf_files_at_once(tmp_path):
    paths = sorted(write(tmp_path, {"a.nc": netcdf_file(NIGHT), "b.nc": classic_file()}).iterdir())
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(read_matrix, paths * 100)) == list(map(read_matrix, paths)) * 100


def test_another_geometry_and_the_volume_behind_a_density(read):
    heatmap = read(LIST, row_m=16, heights_m=(196, 996), ring_m=(0, 2000), scan_seconds=132)
    assert heatmap.values.sum() == np.nansum(NIGHT.values[:, 12:112])
    assert (heatmap.values.shape, heatmap.instrument.area_km2) == ((6, 50), pytest.approx(4 * np.pi))
    assert read(listed("time,height", where=lambda x, y, z: [z])).instrument.area_km2 is None


def test_sweeps_faster_than_the_scan_are_averaged_not_doubled(read):
    rows = [f"{EVENING + 60 * sweep},600,0,{500 + row}" for sweep in range(30) for row in range(16)]
    assert set(read("\n".join(["time,x,y,z", *rows])).values.sum(axis=1)) == {16}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2021-08-15 10:30:00,1,2", "it has 3 values"),
        ("2021-08-15 10:30:00,1,n/a,3", "y 'n/a' is not a number"),
        ('"never,1,2,3', "it has 1"),
        ("2021-13-45 10:30:00,1,2,3", "time '2021-13-45 10:30:00' is not"),
    ],
)
def test_a_bad_row_is_named_by_its_line_and_the_rest_are_kept(read, row, message, monkeypatch):
    monkeypatch.setattr(target_list, "CHUNK_BYTES", 20_000)
    lines = ["A title", "", *LIST.splitlines()]
    assert_is_the_night(read("\n".join([*lines[:999], row, *lines[999:]])))
    assert read.note.startswith(f"line 1000: {message}")


@pytest.mark.parametrize(
    ("content", "settings", "reason"),
    [
        (listed(when=lambda t: f"03/08/2021 {t:%H:%M:%S}"), {}, "day first or month first"),
        (listed(when=lambda t: f"2021-10-31 02:{t:%M:%S}"), {"time_zone": "Europe/Oslo"}, "change of the clocks"),
        (listed(when=lambda t: f"{t:%H:%M:%S}"), {}, "line 2: time .* is not a date and time"),
        (listed(when=lambda t: str(t.timestamp() - EVENING)), {}, "line 2: time"),
        (listed(separator=";", where=lambda *xyz: (f"{v:,.0f}" for v in xyz)), {}, "decimal mark or a thousands mark"),
        (listed(where=lambda *xyz: (v / 1000 for v in xyz)), {}, "length_unit"),
        (listed("a,b,c,d"), {}, "input.columns"),
        (listed("time,x,q,z"), {}, "only one of x and y"),
        (matrix_text("by scan").replace(",0,", ",none,"), {}, "line 2: 'none' is not a number"),
        (matrix_text("by height").replace(",0,", ",none,", 1), {}, "line 2: 'none' is not a number"),
        (matrix_text("by height")[:-9], {}, r"line \d+: it has \d+ values"),
        (netcdf_file(NIGHT)[:3000], {}, "cut short"),
        (netcdf_file(replace(NIGHT, values=NIGHT.values - 999)), {}, "negative"),
        ("<html>404</html>", {}, "HTML"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_what_is_ambiguous_or_bad_is_refused_with_its_cause(read, content, settings, reason):
    with pytest.raises(BadInput, match=reason):
        read(content, **settings)


@pytest.mark.parametrize(
    ("name", "first_scan", "lowest_m"),
    [("20180703_granada", "2018-07-03", 107), ("20190724_bucharest", "2019-07-24", 119)],
)
def test_real_cloudnet_days_old_and_new(insects, read, name, first_scan, lowest_m):
    heatmap = read((insects / f"cloudnet/{name}_classification.nc").read_bytes())
    assert heatmap.start[0] == datetime.fromisoformat(f"{first_scan}T00:00Z").timestamp()
    assert (heatmap.instrument.presence, heatmap.instrument.heights[0]) == (True, pytest.approx(lowest_m, abs=15))
    assert heatmap.rain[:200].all() == ("bucharest" in name)
