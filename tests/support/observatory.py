"""A small catalogue of three streams, made once by the real daemon, of which each test gets a copy."""

import shutil

import pytest
from typer.testing import CliRunner

from echowatch.cli.main import app
from echowatch.simulate.eiscat.files import madrigal_file
from echowatch.simulate.eiscat.mesosphere import Layer
from echowatch.simulate.insects.files import netcdf_file
from tests.insects import nights
from tests.pmse.runs import run_of, sky
from tests.spread_f.files import night
from tests.support.daemon import DaemonProcess
from tests.support.files import write


@pytest.fixture(scope="session")
def observatory(tmp_path_factory):
    """Two spread-F episodes at JI91J and one at XY123, two PMSE events, and two insect layers."""
    home, t = tmp_path_factory.mktemp("observatory") / "home", nights.hours(6)
    files = {f"spread-f/{name}": data for name, data in (night("NSSSNNUSN") | night("SN", "XY123")).items()}
    files["pmse/run.hdf5"] = madrigal_file(run_of(sky([Layer(20, 45), Layer(70, 90, 83)], records=150)))
    files["insects/HPAR_night.nc"] = netcdf_file(nights.night(nights.layer(t, 1, 4, 500) + nights.layer(t, 2, 5, 1000)))
    write(home / "inbox", files)
    daemon = DaemonProcess(home, 'backend = "cpu"')
    try:
        daemon.wait_until_ready().wait_for_inputs(len(files))
    finally:
        daemon.terminate()
    return home


@pytest.fixture
def home(observatory, tmp_path):
    return shutil.copytree(observatory, tmp_path / "home", ignore=shutil.ignore_patterns("inbox"))


@pytest.fixture
def command(home):
    """Runs in this process, which is much quicker."""

    def run(line, *more, status=0):
        result = CliRunner().invoke(app, [*line.split(), *map(str, more), "--home", str(home)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stdout

    return run
