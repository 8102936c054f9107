import gzip
from contextlib import ExitStack
from datetime import UTC, date, datetime

import pytest

from echowatch.errors import SourceError
from echowatch.ingest.sources.madrigal import MadrigalSource
from echowatch.simulate.eiscat.feed import MadrigalServer
from echowatch.simulate.eiscat.files import madrigal_file
from echowatch.simulate.eiscat.mesosphere import Layer
from echowatch.simulate.loopback import Reply, loopback_server
from tests.pmse.runs import run_of, sky
from tests.support.daemon import echowatch, wait_for
from tests.support.polling import Poller

DAY, TODAY = date(2021, 7, 1), date(2021, 7, 20)
FIRST, SECOND = datetime(2021, 7, 2, tzinfo=UTC), datetime(2021, 7, 19, tzinfo=UTC)
USER = {"user_fullname": "Ada Å. Lovelace", "user_email": "ada@example.org", "user_affiliation": "R&D"}
FILE = madrigal_file(run_of(sky([Layer(20, 45)])))
NAME = "MAD6400_2021-07-01_manda_60@vhf.20210702000000.hdf5"


@pytest.fixture
def server():
    return MadrigalServer()


@pytest.fixture
def poller(tmp_path, server):
    with ExitStack() as stack:
        yield Poller(stack, tmp_path, server, "TRO-VHF", lambda url: MadrigalSource(type="madrigal", url=url, **USER))


def test_silence_is_normal_and_only_this_radars_fitted_files_are_fetched(server, poller):
    assert poller.poll(TODAY) == []
    for instrument, kind, category in ((74, 6400, 1), (74, 6300, 1), (74, 6401, 3), (72, 6400, 1)):
        server.publish(instrument, DAY, FILE, FIRST, kind, category)
    assert (poller.poll(date(2022, 1, 1)), poller.poll(date(2022, 1, 1))) == ([NAME], [])


def test_a_listing_with_only_other_kinds_is_no_success(server, poller, caplog):
    server.publish(74, DAY, FILE, FIRST, 6300)
    with pytest.raises(SourceError, match="2021-07-01, whose files are only of kind 6300"):
        poller.poll(TODAY)
    server.publish(74, date(2021, 7, 5), FILE, SECOND)
    assert len(poller.poll(TODAY)) == 1 and "only of kind 6300" in caplog.text


def test_a_compressed_download_is_taken(server, poller):
    server.publish(74, DAY, gzip.compress(FILE), FIRST)
    assert poller.poll(TODAY) == [NAME]


@pytest.mark.parametrize("number", range(4))
@pytest.mark.parametrize("page", [b"<p>fileName /opt/x not allowed<p>", b"Error occurred: no such thing"])
def test_an_error_page_with_http_200_is_an_error_and_loses_nothing(server, poller, number, page):
    server.publish(74, DAY, FILE, FIRST)
    poller.faults = {number: Reply(page)}
    with pytest.raises(SourceError):
        poller.poll(TODAY)
    assert not list(poller.folder.rglob("*.*"))
    assert poller.poll(TODAY) == [NAME]


def test_a_reanalysis_replaces_the_result_and_the_user_stays_private(server, start_daemon):
    server.publish(74, DAY, FILE, FIRST)
    downloads = []

    def respond(path, query):
        if "getMadfile" in path:
            downloads.append(query)
        return Reply(b"", 403) if downloads == [query] else server.respond(path, query)

    with loopback_server(respond) as url:
        keys = {"type": "madrigal", "url": url, **USER}
        source = "".join(f'{key} = "{value}"\n' for key, value in keys.items())
        timing = f"since = {DAY}\ninterval_seconds = 0.2\npause_seconds = 0"
        daemon = start_daemon(settings=f"[[streams.pmse.sites.TRO-VHF.sources]]\n{source}{timing}")
        assert len(wait_for(daemon.events)) == 1
        server.publish(74, DAY, madrigal_file(run_of(sky(), analysed=SECOND)), SECOND)
        daemon.wait_for_inputs(2)
    assert daemon.events() == [] and USER.items() <= downloads[0].items() and "HTTP 403" in daemon.log()
    stored = b"".join(path.read_bytes() for path in daemon.home.root.glob("catalog.db*"))
    assert "Lovelace" not in daemon.log() and b"Lovelace" not in stored


def test_the_users_details_and_a_known_radar_are_required(tmp_path):
    user = "".join(f'{key} = "{value}"\n' for key, value in USER.items())
    for site, keys, message in (("TRO-VHF", "", "user_email: Field required"), ("MINE", user, "instrument code")):
        (tmp_path / "echowatch.toml").write_text(f'[[streams.pmse.sites.{site}.sources]]\ntype = "madrigal"\n{keys}')
        assert message in echowatch("run", "--home", tmp_path, status=2).stderr
