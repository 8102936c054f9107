import re
from functools import partial

import numpy as np
import pytest
from matplotlib.colors import to_hex

from echowatch.api import night_plots
from echowatch.api.figures import ORANGE
from echowatch.api.night_tables import site_nights
from echowatch.api.reviewing import write_transaction
from echowatch.api.season_plots import draw_seasons
from echowatch.catalog.connection import open_read_only
from echowatch.catalog.queries.selection import select
from echowatch.daemon.server import pages
from echowatch.errors import EchowatchError
from echowatch.settings.config import Config
from echowatch.settings.home import Home
from tests.nights.records import add, listed, run, writing


def drawn(home, draw, **filters):
    with open_read_only(home / "catalog.db") as db:
        return draw(db, site_nights(db, select(**filters)))


def test_nights_are_drawn_against_local_time_with_the_sun(home):
    (axes,) = drawn(home, night_plots.draw_nights).axes
    pixels = axes.images[0].get_array()
    colours = [
        to_hex(pixels[int((hour - 12) * 60), night] / 255) for night, hour in ((0, 20), (0, 20.3), (1, 20), (3, 20))
    ]
    assert colours == [ORANGE, night_plots.DARK_GREY, night_plots.PALE_BLUE, "#ffffff"]
    assert [12 + line.get_ydata()[1] for line in axes.lines] == pytest.approx([18.13, 30.02], abs=0.02)


def test_one_night_shows_the_heights_and_marks_the_spread(home):
    axes = drawn(home, night_plots.draw_night, until="2022-03-29").axes[0]
    assert axes.lines[-1].get_xydata()[:2].tolist() == [[5, 250], [5.25, 260]]
    spread = [each for each in axes.patches if to_hex(each.get_facecolor()) == night_plots.PALE_ORANGE]
    assert [(12 + each.get_x(), each.get_width()) for each in spread] == [(19.75, 0.5), (20.5, 0.5), (23.5, 0.75)]


def test_seasons_have_a_line_for_each_range_with_data(home):
    figure = drawn(home, partial(draw_seasons, selection=select(count="nights", split="f107", hours="18-6")))
    assert figure.get_suptitle().endswith("\n18:00 to 06:00")
    lines = {line.get_label(): line.get_ydata() for line in figure.axes[0].lines if line.get_label()[0] != "_"}
    assert {name: shares[2] for name, shares in lines.items()} == {"F10.7 ≤ 100": 0, "F10.7 > 150": 100}
    assert np.isnan(lines["F10.7 > 150"][3])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("command", "ending", "start"),
    [("nights", "png", b"\x89PNG"), ("night 2022-03-29", "svg", b"<?xml"), ("seasons", "pdf", b"%PDF")],
)
def test_each_figure_is_written(home, tmp_path, command, ending, start):
    run(home, "plot", *command.split(), "--out", path := tmp_path / f"figure.{ending}")
    assert path.read_bytes().startswith(start) and not re.search(b"Type3|CreationDate|dc:date", path.read_bytes())


def test_a_figure_that_cannot_be_drawn_says_why(tmp_path):
    with writing(tmp_path) as db:
        add(db, "2022-03-29T11:45", "NN")
        add(db, "2022-03-29T20:00", "N", site="OTHER")
    for command, message in {
        "nights": r"choose one site.*EQ1 \(spread-f\), OTHER",
        "nights --since 2023": "no nights",
        "night 2022-03 --site EQ1": "more than one night",
        "seasons --site EQ1": "no f107: import it",
    }.items():
        with pytest.raises(EchowatchError, match=message):
            run(tmp_path, "plot", *command.split(), "--out", tmp_path / "figure.png")
    assert not list(tmp_path.glob("*.png"))


@pytest.fixture(scope="module")
def client(home):
    return pages(Home(home), Config(), partial(write_transaction, Home(home))).test_client()


def test_the_pages_lead_from_the_nights_to_one_night_and_its_soundings(client, home):
    page = client.get("/nights?site=EQ1&max_kp=6").text
    assert "Left out because their indices are missing: 1 night" in page and "19:45" in page
    one = client.get(re.findall(r'href="(/nights/[^"]*-29)"', page)[0]).text
    assert one.count("/observations/spread-f/EQ1") == 56 and "/events/2" in one
    for text in (page, one):
        assert client.get(re.search(r'<img src="(.*?)"', text)[1].replace("&amp;", "&")).data.startswith(b"\x89PNG")
    assert client.get("/soundings?verdict=spread-f").text.count("/observations/") == 13
    assert client.get("/nights.json?max_kp=3").json == listed(home, "nights", "--max-kp", 3)
    assert len(client.get("/soundings.csv").text.splitlines()) == 177
    rates = client.get("/rates?count=nights&split=kp&by=night").text
    assert "kp&gt;3" in rates and "100.0% of 1 usable night" in rates and "min_kp=3.1" in rates


@pytest.mark.parametrize(
    ("address", "status"),
    [
        ("/nights?min_kp=x", 400),
        ("/nights?site=<b>", 200),
        ("/nights/spread-f/EQ1/2020-01-01", 404),
        ("/nights/spread-f/EQ1/9999-12-31.png", 400),
        ("/nights/spread-f/EQ1/soon", 400),
        ("/nights/spread-f/EQ1.png?since=2000-01-01&until=2022-04-01", 400),
    ],
)
def test_a_wrong_address_gets_a_message(client, address, status):
    assert (response := client.get(address)).status_code == status and "<b>" not in response.text
