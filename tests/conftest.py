from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings

from echowatch.daemon import supervisor
from echowatch.engines.cpu import load_cpu_engine
from echowatch.streams.registry import STREAMS
from tests.support.bench import Bench
from tests.support.daemon import DaemonProcess
from tests.support.stepped_home import SteppedHome

SHARED = Path(__file__).parents[2] / "shared" / "data"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def samples(name):
    if not (SHARED / name).is_dir():
        pytest.skip(f"the real samples are not in ../shared/data/{name}")
    return SHARED / name


@pytest.fixture(scope="session")
def ionograms():
    return samples("ionograms")


@pytest.fixture(scope="session")
def more_ionograms():
    return samples("more_ionograms")


@pytest.fixture(scope="session")
def spread_f_engine():
    return load_cpu_engine(STREAMS["spread-f"].bundle())


@pytest.fixture(scope="session")
def eiscat():
    return samples("eiscat")


@pytest.fixture(scope="session")
def pmse_engine():
    return load_cpu_engine(STREAMS["pmse"].bundle())


@pytest.fixture(scope="session")
def insects():
    return samples("insects")


@pytest.fixture(scope="session")
def insect_engine():
    return load_cpu_engine(STREAMS["insects"].bundle())


@pytest.fixture(scope="session")
def sentinel1():
    return samples("sentinel1")


@pytest.fixture(scope="session")
def land_cover_engine():
    return load_cpu_engine(STREAMS["land-cover"].bundle())


@pytest.fixture
def new_bench(tmp_path):
    with ExitStack() as stack:
        numbers = count()

        def make(engine, **options):
            bench = Bench(tmp_path / f"bench{next(numbers)}", STREAMS[engine.bundle.card["stream"]], engine, **options)
            return stack.enter_context(closing(bench))

        yield make


@pytest.fixture
def bench(new_bench, spread_f_engine):
    return new_bench(spread_f_engine)


@pytest.fixture
def new_home(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "REJECT_AFTER_S", -1)
    with ExitStack() as stack:
        numbers = count()
        yield lambda stream: stack.enter_context(closing(SteppedHome(tmp_path / f"home{next(numbers)}", stream)))


@pytest.fixture
def start_daemon(tmp_path):
    started = []

    def start(home=tmp_path / "home", **options):
        started.append(DaemonProcess(home, **options))
        return started[-1].wait_until_ready()

    yield start
    for daemon in started:
        daemon.kill()
