"""Catalogues that are old, empty or being corrected."""

import pytest

from echowatch.api import open_catalog
from echowatch.catalog.inputs.outdated import Scope
from echowatch.errors import EchowatchError
from echowatch.jobs import corrections
from echowatch.simulate.eiscat.files import madrigal_file
from echowatch.simulate.eiscat.mesosphere import Layer
from tests.faults.test_old_files import unpack
from tests.pmse.runs import part_of, run_of, sky


@pytest.mark.parametrize("version", [1, 4])
def test_an_older_catalogue_is_measured(tmp_path, version):
    with open_catalog(unpack(tmp_path, version)) as api:
        assert {row["event"] for row in api.layers()} == {each.id for each in api.events(stream="pmse,insects")}
        rates = {(rate.stream, rate.observed_h) for rate in api.rates("total", stream="pmse,insects")}
        assert {(row["stream"], row["observed_h"]) for row in api.occurrence()} == rates
        assert len(list(api.activity())) == 218


def test_a_window_whose_file_was_just_forgotten_is_passed_over(new_bench, pmse_engine):
    bench, run = new_bench(pmse_engine), run_of(sky([Layer(0, 60)], records=60))
    bench.feed({"first.hdf5": madrigal_file(part_of(run, 0, 30)), "second.hdf5": madrigal_file(part_of(run, 30, 60))})
    corrections.forget(bench.catalog, Scope("pmse"), ["second.hdf5"])
    with open_catalog(bench.folder) as api:
        assert len({row["start"] for row in api.layers()}) == 30
        assert {row["observed_h"] for row in api.occurrence()} == {0.5}


def test_with_no_data_tables_are_empty_and_a_figure_is_refused(observe_pmse, tmp_path):
    observed = observe_pmse(run_of(sky(records=10)))
    for command in ("layers", "activity", "occurrence --by day-of-season --since 2023"):
        assert observed.command(command) == "Nothing was found.\n"
        assert observed.command(command, "--format", "csv").count("\n") == 1
        with pytest.raises(EchowatchError, match="nothing to draw"):
            observed.command(command, "--plot", tmp_path / "a.png")
