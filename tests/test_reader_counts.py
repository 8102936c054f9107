"""Insect lists and matrices of other radars and programs give the right counts, or a message that names the cause."""

import numpy as np
import pytest

from echowatch.core.records import Window
from echowatch.detectors.insects.heatmap import window_heatmaps
from echowatch.errors import BadInput
from echowatch.ingest.insects.scans import decode
from echowatch.ingest.insects.settings import InsectInput
from echowatch.ingest.reading import Site
from echowatch.pipeline.read import read_file
from echowatch.streams.registry import STREAMS
from tests.conftest import samples
from tests.insects.nights import EVENING, Z, hours, layer, night
from tests.support import matrices
from tests.support.daemon import detect
from tests.support.files import write
from tests.support.matrices import cell_rows, columns_text, count_variables, height_rows, netcdf, scan_rows, text

COUNTS, OTHER = (night(layer(hours(0.4), 0, 1, height), seed).values for seed, height in enumerate((700, 1100)))
TIMES, HEIGHTS = matrices.target_times_and_heights(COUNTS)
BEARING = np.random.default_rng(1).uniform(0, 2 * np.pi, len(TIMES))
X, Y = (700 * np.sin(BEARING)).round(1), (700 * np.cos(BEARING)).round(1)
IS_LATE = (np.arange(len(COUNTS)) >= 14)[:, None]
SEA = {"standard_name": "altitude"}


@pytest.fixture
def read(tmp_path):
    """Return the heatmap of each site, or of the only one."""

    def read(content, **settings):
        site = Site("DY", input=InsectInput(**settings), time_zones={"DY": None, "YUNNAN": None})
        read.found, note = read_file(STREAMS["insects"], write(tmp_path, {"f": content}) / "f", site)
        read.note, sites = note or read.found[0].note, {each.site for each in read.found}
        windows = (Window(s, EVENING, EVENING + 20_000, [each for each in read.found if each.site == s]) for s in sites)
        heatmaps = {window.site: window_heatmaps(window)[0] for window in windows}
        return heatmaps.get("DY") if sites == {"DY"} else heatmaps

    return read


def assert_counts(heatmap, counts=COUNTS, heights=Z):
    np.testing.assert_allclose(heatmap.start, EVENING + 66 * np.arange(len(counts)), rtol=0, atol=0.01)
    np.testing.assert_allclose(heatmap.instrument.heights, heights, atol=0.02)
    np.testing.assert_array_equal(heatmap.values, counts)
    assert heatmap.instrument.fault is None


def short(value):
    return value if isinstance(value, str) and len(value) < 40 else ""


def quoted(row):
    return [f'"{cell}"' for cell in row]


def from_r(rows, names=True, separator=",", corner=('""',)):
    """As write.csv and write.table do. Without `names`, the first column becomes the names of the rows."""
    header, *body = rows
    body = [quoted([number] * names + row[:1]) + row[1:] for number, row in enumerate(body, 1)]
    return text([[*corner, *quoted(header[not names :])], *body], separator)


@pytest.mark.parametrize(
    "content",
    [
        columns_text(time=TIMES, x=0, y=0, z=HEIGHTS),
        columns_text(time=TIMES, x=(X * HEIGHTS / 7000).round(1), y=(Y * HEIGHTS / 7000).round(1), z=HEIGHTS),
        columns_text(time=TIMES, range=HEIGHTS, azimuth=np.degrees(BEARING), elevation=90),
        columns_text(time=TIMES, range=HEIGHTS / np.sin(np.pi / 3), elevation=60),
        columns_text(time=TIMES, range=HEIGHTS, height=HEIGHTS),
        columns_text(time=TIMES, height=HEIGHTS, rcs=BEARING),
    ],
    ids=short,
)
def test_a_fixed_beam_counts_all_its_targets_and_claims_no_volume(read, content):
    assert_counts(heatmap := read(content))
    assert heatmap.instrument.volumes_km3 is None


def test_a_vertical_beam_gives_the_density_of_insects_that_fly_through_it(read):
    rng, density_km3, speed, top = np.random.default_rng(0), 20_000, 5, 1500
    # A slab of air, as wide as the beam's top, drifts over the radar for an hour.
    length, width = speed * 3600, 2 * top * np.tan(np.radians(2))
    count = round(density_km3 * length * width * top / 1e9)
    along, across, z = rng.uniform(0, (length, width / 2, top), (count, 3)).T
    seen = np.flatnonzero(across < z * np.tan(np.radians(2)))
    seen = seen[np.argsort(along[seen])]
    heatmap = read(columns_text(time=EVENING + along[seen] / speed, range=z[seen]), beam_deg=4, speed_m_s=speed)
    densities = heatmap.values[:-1].mean(axis=0) / heatmap.instrument.volumes_km3
    assert [half.mean() for half in np.array_split(densities, 2)] == pytest.approx([density_km3] * 2, rel=0.04)


@pytest.mark.parametrize(("step", "row_m"), [(26, 26), (15, 15), (7.5, 15), (4, 8)])
def test_rows_follow_the_range_gates_of_a_list(read, step, row_m):
    gates = np.arange(102, 1500, step)
    heatmap = read(columns_text(time=EVENING + np.repeat(np.arange(4), len(gates)), height=np.tile(gates, 4)))
    assert set(np.diff(heatmap.instrument.edges).round(2)) == {row_m}
    assert len(np.unique(heatmap.values)) == 1


def test_a_birdscan_export_counts_the_insects_and_not_the_birds_or_rain(read):
    def export(times, heights, classes):
        clock = (times * 1000).astype("datetime64[ms]")
        columns = {'""': np.arange(len(times)), "echo": 7, "protocolID": 3, "feature1.altitude_ASL": heights + 500}
        columns |= {"feature1.altitude_AGL": heights, "feature2.azimuth": "NA", "class": classes, "mtr_factor_rf": 9.5}
        return columns_text(**columns, time_stamp_originTZ=clock + 7_200_000, time_stamp_targetTZ=clock)

    birds = export(TIMES[::3], HEIGHTS[::-3], '"passerine_type"')
    rain = export(TIMES[::3] + 3600, HEIGHTS[::-3], "precipitation")
    content = export(TIMES, HEIGHTS, '"insect"') + birds.partition("\n")[2] + rain.partition("\n")[2]
    assert_counts(read(content))
    assert read(content, classes=["Passerine_type"]).values.sum() == len(TIMES[::3])
    with pytest.raises(BadInput, match=r"input\.classes"):
        read(birds)


@pytest.mark.parametrize(
    ("content", "cause", "settings"),
    [
        (columns_text(time=TIMES, x=X + 645_000, y=Y + 4_130_000, z=HEIGHTS), "radar_xy", {"radar_xy": (645e3, 413e4)}),
        (columns_text(time=TIMES, x=X + 5000, y=Y, z=HEIGHTS), "radar_xy", {"radar_xy": (5000, 0)}),
        (columns_text(time=TIMES, x=X / 2, y=Y / 2, z=HEIGHTS), "ring_m", {"ring_m": (0, 400)}),
        (columns_text(time=TIMES, x=118.65 + X / 1e5, y=37.3 + Y / 1e5, z=HEIGHTS), "beam", {"geometry": "beam"}),
        (columns_text(time=TIMES, x=X / 1000, y=Y / 1000, z=HEIGHTS / 1000), "length_unit", {"length_unit": "km"}),
        (columns_text(time=TIMES, height=HEIGHTS / 1000), "length_unit", {"length_unit": "km"}),
        (columns_text(time=TIMES, x=X, y=Y, z_asl=HEIGHTS + 680), "altitude_m", {"altitude_m": 680}),
        (columns_text(time=TIMES, z=HEIGHTS + 2000), "heights_above", {"heights_above": "sea", "altitude_m": 2000}),
        (columns_text(time=TIMES, alt=HEIGHTS + 680), "heights_above", {"heights_above": "sea", "altitude_m": 680}),
        ("# Heights above sea level\n" + text(scan_rows(COUNTS, Z + 680)), "altitude_m", {"altitude_m": 680}),
        (text(scan_rows(COUNTS, [f"{z + 3100:g} m a.s.l." for z in Z])), "altitude_m", {"altitude_m": 3100}),
        (text(height_rows(COUNTS, Z + 680, "Altitude (m MSL)")), "altitude_m", {"altitude_m": 680}),
        (text(cell_rows(COUNTS, Z + 680, ("time", "heightAMSL", "n"))), "altitude_m", {"altitude_m": 680}),
        (netcdf(count_variables(COUNTS, Z + 680, "z", SEA)), "altitude_m", {"altitude_m": 680}),
        (netcdf(count_variables(COUNTS, Z + 680, about={"units": "m asl"})), "altitude_m", {"altitude_m": 680}),
        (
            netcdf(count_variables(COUNTS, Z + 680, "altitude")),
            "sea level",
            {"heights_above": "sea", "altitude_m": 680},
        ),
    ],
    ids=short,
)
def test_a_message_names_the_setting_that_then_gives_the_counts(read, content, cause, settings):
    with pytest.raises(BadInput, match=cause):
        read(content)
    assert_counts(read(content, **settings))


def sparse(rows):
    return [row for row in rows if row[-1] != 0]


MIDDLES = (("time",), 66.0 * np.arange(len(COUNTS)) + 33, {"units": f"s since {matrices.stamps(1)[0]}", "bounds": "b"})


@pytest.mark.parametrize(
    "content",
    [
        *(from_r(form(COUNTS), names) for form in (scan_rows, height_rows) for names in (True, False)),
        from_r(cell_rows(COUNTS, header=("time", "height", "Freq"))),
        from_r(scan_rows(COUNTS, [f"X{z:g}" for z in Z]), separator=";", corner=['"X"']),
        from_r(scan_rows(COUNTS), separator=" ", corner=()),
        from_r(scan_rows(COUNTS), names=False, separator="\t", corner=()),
        text(sparse(cell_rows(COUNTS))),
        text(cell_rows(COUNTS, header=("time", "range", "count"))),
        text([["time", "z", "value"], *sorted(cell_rows(COUNTS)[1:], key=lambda row: row[1])]),
        netcdf(count_variables(COUNTS, Z + 680, about=SEA) | {"altitude": ((), 0.68, {"units": "km"})}),
        netcdf(count_variables(COUNTS, Z + 680, "altitude", SEA), site_altitude=680),
        netcdf(count_variables(COUNTS, Z / 0.3048, about={"units": "feet"})),
        netcdf(count_variables(COUNTS[None])),
        netcdf(
            count_variables(COUNTS) | {"time": MIDDLES, "b": (("time", "two"), MIDDLES[1][:, None] + (-33, 33), {})}
        ),
    ],
    ids=short,
)
def test_other_ways_to_write_a_matrix(read, content):
    assert_counts(read(content))


def with_heights(form, counts, heights):
    if form == "netCDF":
        return netcdf(count_variables(counts, np.broadcast_to(heights, counts.shape)))
    return text(sparse(cell_rows(counts, heights)) if form == "sparse" else cell_rows(counts, heights))


@pytest.mark.parametrize("form", ["cells", "sparse", "netCDF"])
@pytest.mark.parametrize("shift", [1, 4, 19])
def test_a_grid_that_shifts_keeps_the_depth_of_its_rows(read, form, shift):
    heatmap = read(with_heights(form, COUNTS, Z + shift * IS_LATE))
    assert {depth for each in decode(read.found) for depth in np.diff(each.instrument.edges).round(1)} == {8}
    assert np.nansum(heatmap.values, axis=1) == pytest.approx(COUNTS.sum(axis=1), abs=3)


@pytest.mark.parametrize("form", ["cells", "netCDF"])
@pytest.mark.parametrize("is_absent", [~IS_LATE & (Z > 600), IS_LATE & (Z < 900), (Z > 500) & (Z < 800)], ids=short)
def test_rows_that_a_profile_lacks_are_missing_and_not_empty(read, form, is_absent):
    assert_counts(read(with_heights(form, COUNTS, np.where(is_absent, np.nan, Z))), np.where(is_absent, np.nan, COUNTS))


def labelled(form, heading, labels):
    header = form(COUNTS)[0]
    pairs = zip(*(form(counts)[1:] for counts in (COUNTS, OTHER)), strict=True)
    return text([[heading, *header], *([name, *row] for pair in pairs for name, row in zip(labels, pair, strict=True))])


def two_lists(labels):
    parts = [
        (*matrices.target_times_and_heights(counts), np.full(int(counts.sum()), name))
        for counts, name in zip((COUNTS, OTHER), labels, strict=True)
    ]
    time, z, radar = (np.concatenate(each) for each in zip(*parts, strict=True))
    return columns_text(time=np.sort(time), z=z[np.argsort(time)], radar=radar[np.argsort(time)])


@pytest.mark.parametrize(
    ("content", "sites"),
    [
        (labelled(scan_rows, "beam", "12"), ["DY-1", "DY-2"]),
        (labelled(cell_rows, "Site", ["DY", "Yunnan"]), ["DY", "YUNNAN"]),
        (labelled(height_rows, "radar_id", ["east", "west"]), ["DY-EAST", "DY-WEST"]),
        (labelled(cell_rows, "beam", "AB") + "Total,,,123\n", ["DY-A", "DY-B"]),
        (two_lists("AB"), ["DY-A", "DY-B"]),
        (netcdf(count_variables(np.stack([COUNTS, OTHER]))), ["DY-1", "DY-2"]),
        (netcdf(count_variables(np.stack([COUNTS, OTHER])) | {"beam": (("beam",), [3.0, 7], {})}), ["DY-3", "DY-7"]),
    ],
    ids=short,
)
def test_radars_and_beams_that_share_a_file_stay_apart(read, content, sites):
    heatmaps = read(content)
    assert sorted(heatmaps) == sites
    for site, counts in zip(sites, (COUNTS, OTHER), strict=True):
        assert_counts(heatmaps[site], counts)


def test_radars_with_names_in_another_script_stay_apart(read):
    assert len(read(two_lists("东西"))) == 2


def test_the_beams_of_a_scanning_radar_are_one_volume(read):
    assert_counts(read(columns_text(time=TIMES, x=X, y=Y, z=HEIGHTS, beam=(BEARING * 10).astype(int))))


@pytest.mark.parametrize("form", [scan_rows, height_rows, cell_rows])
def test_two_radars_without_labels_are_refused(read, form):
    with pytest.raises(BadInput, match="several radars or beams"):
        read(text(form(COUNTS) + form(OTHER)[1:]))


@pytest.mark.parametrize(
    "content",
    [
        columns_text(time=TIMES, height=(HEIGHTS // 26) * 26),
        columns_text(time=TIMES, x=np.where(TIMES[30] > TIMES, 0, X), y=np.where(TIMES[30] > TIMES, 0, Y), z=HEIGHTS),
        "".join(line for n, line in enumerate(two_lists("AB").splitlines(True)) if n > 900 or "B" not in line),
    ],
    ids=["gates", "overhead at first", "a second radar"],
)
def test_what_a_list_shows_only_as_it_grows_gives_the_same_catalogue(new_bench, insect_engine, content):
    whole, grown, lines = new_bench(insect_engine), new_bench(insect_engine), content.encode().splitlines(True)
    whole.feed({"list.csv": content.encode()})
    for first, last in ((0, 25), (25, 300), (300, 1500), (1500, None)):
        grown.append("list.csv", b"".join(lines[first:last]))
    stored = "SELECT site, start, end, outcome, seconds FROM coverage ORDER BY 1, 2"
    assert whole.events() and (grown.contents()[0], grown.rows(stored)) == (whole.contents()[0], whole.rows(stored))


@pytest.mark.parametrize("fill", [255, 999, 9999, 65_535, 1e20])
def test_an_undeclared_fill_value_is_missing_data(read, fill):
    is_filled = IS_LATE & (Z > 1000)
    assert_counts(read(text(scan_rows(np.where(is_filled, fill, COUNTS)))), np.where(is_filled, np.nan, COUNTS))
    assert "fill value" in read.note


def test_hours_of_zeros_are_missing_after_a_busy_sky_but_not_in_a_nearly_empty_one(read):
    busy = night(0 * hours(3) * Z).values
    sparse_sky, busy[40:120] = busy * (np.random.default_rng(0).random(busy.shape) < 0.003), 0
    sparse_sky[40:120] = 0
    assert np.isnan(read(netcdf(count_variables(busy))).values).all(axis=1).nonzero()[0].tolist() == [*range(40, 120)]
    assert "stopped radar" in read.note
    assert_counts(read(netcdf(count_variables(sparse_sky))), sparse_sky)


def test_a_list_records_an_empty_sky_with_one_row_for_each_scan(read):
    assert_counts(read(columns_text(time=EVENING + 1 + 66 * np.arange(50), x=0, y=0, z=0)), np.zeros((50, len(Z))))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (text(cell_rows(55 * COUNTS, header=("time", "height", "density"))), "'density' does not hold counts"),
        (text(sparse(cell_rows(COUNTS, header=("time", "height", "log_count")))), "does not hold counts"),
        (
            text([[*row, "x"] for row in cell_rows(COUNTS, header=("time", "height", "a"))]).replace(",x", ",b"),
            "columns.count",
        ),
        (netcdf(count_variables(COUNTS, counts_about={"units": "km-3"})), "described as 'km-3'"),
        (netcdf(count_variables(COUNTS, about={"units": "hPa"})), "not a known unit of length"),
        (text(scan_rows(COUNTS, [f"V{n + 1}" for n in range(len(Z))])), "numbers of the rows"),
    ],
    ids=short,
)
def test_other_quantities_are_refused(read, content, cause):
    with pytest.raises(BadInput, match=cause):
        read(content)


def test_a_few_cells_that_span_a_huge_grid_are_refused(read):
    scans = np.arange(30_000)
    with pytest.raises(BadInput, match="limit of 50,000,000 cells"):
        read(columns_text(time=EVENING + 66 * scans, height=100 + scans / 10, count=1))


def test_the_samples_of_misread_files_all_give_their_layer(tmp_path):
    paths = sorted(samples("faults").glob("counts_*"))
    write(tmp_path, {"echowatch.toml": "[streams.insects.sites.HILL]\ninput.altitude_m = 680"})
    layers = [report["detections"] for report in detect("insects", *paths, "--site", "HILL", "--home", tmp_path)]
    assert len(layers) == 5 and layers == [layers[0]] * 5
    assert [(each["start"][:12], each["mean_height_m"]) for each in layers[0]] == [
        ("2021-08-15T1", pytest.approx(600, abs=8))
    ]
