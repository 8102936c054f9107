import pytest

from tests.nights.records import add, celestrak_text, run, writing


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Four nights from 29 March 2022: disturbed with spread, quiet, mostly unsure, and with spread but no indices."""
    home = tmp_path_factory.mktemp("nights")
    with writing(home) as db:
        add(db, "2022-03-29T17:00", "N" * 11 + "SSUSS" + "N" * 10 + "FFF" + "U" * 4 + "N" * 23, range(250, 400, 10))
        add(db, "2022-03-30T17:00", "N" * 56)
        add(db, "2022-03-31T17:00", "N" * 12 + "U" * 44)
        add(db, "2022-04-01T23:00", "FFFFFFNN")
    days = [("2022-03-29", [90] + [10] * 7, 160), ("2022-03-30", [53] + [10] * 7, 90), ("2022-03-31", [20] * 8, 100)]
    (home / "sw.txt").write_text(celestrak_text([*days, ("2022-04-01", [30] * 8, None)]))
    run(home, "indices", home / "sw.txt")
    return home
