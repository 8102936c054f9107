import pytest
from typer.testing import CliRunner

from echowatch.api import open_catalog
from echowatch.cli.main import app
from echowatch.simulate.eiscat.files import madrigal_file
from echowatch.simulate.insects.files import netcdf_file


class Observed:
    """A catalogue of some files, with its Python API and its commands."""

    def __init__(self, bench, files):
        bench.feed(files)
        self.folder, self.api = bench.folder, open_catalog(bench.folder)

    def command(self, line, *more):
        arguments = [*line.split(), *map(str, more), "--home", str(self.folder)]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout


@pytest.fixture
def observe(new_bench):
    made = []

    def make(engine, files):
        made.append(Observed(new_bench(engine), files))
        return made[-1]

    yield make
    for each in made:
        each.api.close()


@pytest.fixture
def observe_pmse(observe, pmse_engine):
    return lambda *runs: observe(pmse_engine, {f"run{n}.hdf5": madrigal_file(run) for n, run in enumerate(runs)})


@pytest.fixture
def observe_insects(observe, insect_engine):
    return lambda *nights: observe(insect_engine, {f"night{n}.nc": netcdf_file(each) for n, each in enumerate(nights)})
