"""Exported files follow the CF conventions, are not taken for observations, and still serve for datasets."""

import json
import shutil

import netCDF4
import numpy as np
import pytest

from echowatch.cli.training_support import request_for
from echowatch.errors import BadInput
from echowatch.ingest.insects.scans import decode
from echowatch.ingest.insects.settings import InsectInput
from echowatch.ingest.reading import NO_SITE, Site
from echowatch.pipeline.read import read_file
from echowatch.streams.registry import STREAMS
from tests.contract.insects import COUNTS, LISTED
from tests.insects.nights import Z
from tests.support.cf import assert_cf
from tests.support.files import write
from tests.support.matrices import count_variables, netcdf
from tests.support.observatory import command, home, observatory  # noqa: F401
from tests.test_reader_contract import clean_file, reports_for

INSECTS = STREAMS["insects"]


def test_the_export_of_every_kind_of_event_follows_cf_and_is_refused_as_an_input(command, tmp_path):  # noqa: F811
    events = {event["stream"]: event["id"] for event in json.loads(command("events --format json"))}
    assert len(events) == 3
    for stream, event_id in events.items():
        # CF recommends, but does not require, that an ionogram's rows and columns come before time.
        skip = ["check_dimension_order"] if stream == "spread-f" else []
        assert_cf(path := command(f"export {event_id} --out", tmp_path).strip(), skip)
        with pytest.raises(BadInput, match=r"written by echowatch|not a VIPIR ionogram"):
            read_file(STREAMS[stream], tmp_path / path, NO_SITE)


def test_the_checker_notices_a_height_that_is_called_altitude(tmp_path):
    variables = count_variables(COUNTS, name="altitude", about={"standard_name": "height", "units": "m"})
    variables = {name: (tuple(a.replace("gate", "altitude") for a in v[0]), *v[1:]) for name, v in variables.items()}
    with pytest.raises(AssertionError, match="standard_name='altitude'"):
        assert_cf(write(tmp_path, {"old.nc": netcdf(variables, Conventions="CF-1.8")}) / "old.nc")


@pytest.fixture
def outputs(tmp_path):
    site = Site("DY", 37.3, 118.65, InsectInput(altitude_m=6, wavelength_cm=1.8))
    reports_for("insects", [write(tmp_path / "in", {"a.csv": clean_file(LISTED)})], site, tmp_path / "out" / "a")
    return tmp_path / "out"


def test_no_table_of_ours_becomes_an_observation_under_any_name(outputs):
    tables = sorted(outputs.glob("*.csv"))
    assert outputs / "a.vpts.csv" in tables and not any(map(INSECTS.wants, tables))
    for table in tables:
        with pytest.raises(BadInput, match="written by echowatch"):
            read_file(INSECTS, shutil.copy(table, outputs / "renamed.txt"), NO_SITE)


@pytest.mark.parametrize("name", ["height", "altitude"])
def test_a_dataset_takes_its_counts_from_a_new_or_an_old_export(outputs, name):
    with netCDF4.Dataset(outputs / "a.nc", "a") as file:
        assert (file["count"].dimensions, file["height"].standard_name) == (("time", "height"), "height")
        if name == "altitude":
            file.renameDimension("height", name)
            file.renameVariable("height", name)
            file[name].delncattr("long_name")
    parts = decode(request_for(INSECTS, [], outputs, NO_SITE, {}).read(outputs / "a.nc"))
    np.testing.assert_array_equal(parts[0].records["values"], COUNTS)
    np.testing.assert_array_equal(parts[0].instrument.heights, Z)
