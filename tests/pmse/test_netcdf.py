"""Other radars' netCDF files: density, power or signal-to-noise ratio, in many layouts."""

from dataclasses import replace

import numpy as np
import pytest
from netCDF4 import Dataset

from echowatch.detectors.pmse.viewer import assemble
from echowatch.errors import BadInput
from echowatch.ingest.eiscat.settings import RadarSettings
from echowatch.ingest.reading import Site
from echowatch.simulate.eiscat.files import madrigal_file, netcdf_file
from echowatch.simulate.eiscat.mesosphere import Layer, simulate_power
from tests.pmse.runs import run_of, sky
from tests.support.daemon import detect
from tests.support.files import write

RUN = run_of(sky([Layer(10, 50)], records=60))
NE, KM, MINUTES = 10.0 ** RUN.log_density.T.astype(float), RUN.altitude_km, np.arange(60) + 0.5
SINCE = "minutes since 2021-07-01 23:30:00"
GRID = ("t", "z")
PLAIN = {"time": (("t",), MINUTES, SINCE), "altitude": (("z",), KM, "km"), "ne": (GRID, NE, "m-3")}
# The range at which a beam that is 30 degrees from the zenith reaches each altitude.
SLANT_KM = np.sqrt((6372 + KM) ** 2 - (6372 / 2) ** 2) - 6372 * np.cos(np.pi / 6)


def power(is_subtracted, has_layer=True, seed=1):
    return simulate_power(np.random.default_rng(seed), 60, [Layer(10, 50, log_peak=12)] * has_layer, is_subtracted)


@pytest.fixture
def made(tmp_path):
    """Makes the plain file with other variables. Each has its dimensions, values, and units or attributes."""

    def made(group=None, **changes):
        with Dataset(tmp_path / "made.nc", "w") as dataset:
            owner = dataset.createGroup(group) if group else dataset
            for name, (axes, values, about) in (each for each in (PLAIN | changes).items() if each[1]):
                for axis, size in zip(axes, np.shape(values), strict=True):
                    _ = axis in owner.dimensions or owner.createDimension(axis, size)
                owner.createVariable(name, "f8", axes)[...] = values
                owner[name].setncatts({"units": about} if isinstance(about, str) else about)
        return (tmp_path / "made.nc").read_bytes()

    return made


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"ne": (GRID[::-1], NE.T, "1/m^3"), "dne": (GRID, NE / 9, "m-3"), "ti": (GRID, NE * 0, "K")},
        {"ne": (GRID, NE / 1e6, "cm⁻³")},
        {"ne": (GRID, NE / 1e11, "10^11 m**-3")},
        {"ne": (GRID, np.log10(NE), "log10(m-3)")},
        {"ne": None, "NEL": (GRID, np.log10(NE), {})},
        {"ne": None, "data": (GRID, NE, {"long_name": "Equivalent electron density"})},
        {
            "ne": (GRID, NE[::-1, ::-1], "m-3"),
            "altitude": (("z",), KM[::-1], {}),
            "time": (("t",), MINUTES[::-1], SINCE),
        },
        {"altitude": None, "height": (GRID, np.tile(1000 * KM, (60, 1)), {})},
        {"altitude": ((), 400, "m"), "range": (("z",), 1000 * KM - 400, "m")},
        {"altitude": None, "range": (("z",), SLANT_KM, "km"), "elevation": ((), 60, "degrees")},
        {"altitude": None, "range_km": (("z",), SLANT_KM, {}), "zenith": (("t",), [np.pi / 6] * 60, "rad")},
        {"time": (("t",), MINUTES - 0.5, {"units": SINCE, "long_name": "start of the integration"})},
        {
            "time": (("t",), MINUTES + 0.5, {"units": SINCE, "bounds": "edges"}),
            "edges": (("t", "two"), MINUTES[:, None] + [-0.5, 0.5], {}),
        },
        {"group": "Array_with_beamid_1", "time": None, "timestamps": (("t",), RUN.edges[1:] - 30, "Unix seconds")},
    ],
)
def test_every_layout_gives_the_event_of_the_madrigal_file(judge, made, changes):
    (expected,), found = judge(madrigal_file(RUN)).events, judge(made(**changes))
    assert "caution" not in expected.details and "never saw real data from this radar" in found.caution
    assert found.events == [replace(expected, details=expected.details | {"caution": found.caution})]
    assert found.observed_s == 3600


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"ne": None, "wind": (GRID, NE, "m/s")}, "if one of wind is that"),
        ({"ne": (GRID, NE, "kg m-3")}, "not a unit of density"),
        ({"ne": None, "snr": (GRID, NE, "dB")}, "said to be logarithmic"),
        ({"ne": None, "snr": (GRID, np.log10(NE), {})}, "linear or in decibels"),
        ({"ne": None, "power": (GRID, 10 * np.log10(NE), "1")}, "linear or in decibels"),
        ({"altitude": (("z",), KM, "m")}, "spans 0.075 to 0.095 km"),
        ({"altitude": None}, "no axis called altitude"),
        ({"time": (("t",), MINUTES, "minutes")}, "gives no date"),
        ({"time": (("t",), MINUTES * 0, SINCE)}, "fewer than two valid times"),
    ],
)
def test_an_unclear_file_is_refused_with_the_cause(judge, made, changes, cause):
    with pytest.raises(BadInput, match=cause):
        judge(made(**changes))


def test_the_settings_can_name_the_variable(judge, made):
    site = Site("NORTH", input={"NORTH": RadarSettings(variable="x")})
    assert len(judge(made(ne=(GRID, NE * 0, "m-3"), x=(GRID, NE, "m-3")), site=site).events) == 1


def test_a_dimension_of_beams_gives_a_site_for_each(judge, made):
    both = np.stack([NE, 10.0 ** sky(records=60).log_density.T])
    pointing = {"el": (("b",), [77.5, 90], "deg"), "az": (("b",), [205, 0], "deg")}
    found = judge(made(ne=(("b", *GRID), both, "m-3"), **pointing), "pfisr_20210701.nc")
    assert {code: len(each.events) for code, each in found.items()} == {"PFISR": 0, "PFISR-AZ205-EL78": 1}


def test_a_gap_in_the_times_is_not_observed(judge, made):
    assert judge(made(time=(("t",), MINUTES + 20 * (MINUTES > 55) + 9 * (MINUTES > 57), SINCE))).observed_s == 3600


@pytest.mark.parametrize("is_subtracted", [False, True])
def test_power_gives_the_same_event_in_any_unit_and_no_density(judge, is_subtracted):
    picture = power(is_subtracted)
    picture.log_density[31:37, 30] = 13.5
    forms = [("power", "W", -25), ("power", "dB", -3), ("snr", "1", -10), ("SNR", "dB", -11)]
    runs = (run_of(picture._replace(log_density=np.maximum(picture.log_density + gain, -31))) for *_, gain in forms)
    first, *others = (judge(netcdf_file(run, *form[:2], radar="MAARSY")) for run, form in zip(runs, forms, strict=True))
    (event,) = first.events
    assert (event.start, event.end) == pytest.approx(RUN.edges[[10, 50]], abs=60) and first.site == "MAARSY"
    assert event.details["peak_density_m3"] is event.details["mean_density_m3"] is None
    # Gates are averaged in pairs, which lowers the fluctuations of a subtracted noise by 1.5 dB.
    assert event.details["peak_snr_db"] == pytest.approx(35 + 1.5 * is_subtracted, abs=1)
    assert all(each.events == first.events for each in others)


def test_noise_alone_is_quiet_even_if_the_gain_changes(judge):
    for seed in range(6):
        noise = power(seed % 2, False, seed)
        noise.log_density[:, 30:] += 2 * (noise.log_density[:, 30:] > 0)
        assert judge(netcdf_file(run_of(noise), "snr", "1")).outcomes == {"quiet"}


def test_power_that_gives_no_noise_level_is_unusable(judge, made):
    masked = np.where(np.abs(KM - 85) < 5, NE, np.nan)
    assert "noise level" in judge(made(ne=None, snr=(GRID, masked, "1"))).reasons
    assert '"dB"' in judge(made(ne=None, snr=(GRID, 10 * np.log10(NE) - 135, "1"))).reasons


def test_detect_draws_and_exports_power_and_does_not_read_its_own_export(judge, tmp_path):
    content = netcdf_file(run_of(picture := power(False)), "power", "dB", title="ESRAD, vertical beam")
    (report,) = detect("pmse", write(tmp_path / "in", {"a.nc": content}), "--out", tmp_path)
    assert (report["site"], report["status"], report["caution"]) == ("ESRAD", "ok", report["detections"][0]["caution"])
    with Dataset(tmp_path / "a.nc") as export:
        assert "density" not in export.variables and export.caution == report["caution"]
        assert np.ma.median(export["snr"][:5]) == pytest.approx(1, abs=0.2)
    grid = assemble(judge(content).results)
    truth = picture.pmse.T[:, np.abs(picture.altitude_km - grid.altitude_km[:, None]).argmin(axis=1)]
    assert (grid.mask & truth).sum() / (grid.mask | truth).sum() > 0.7
    with pytest.raises(BadInput, match="echowatch"):
        judge((tmp_path / "a.nc").read_bytes())
