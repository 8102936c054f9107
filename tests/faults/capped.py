"""Read each STREAM/CASE/FILE in a folder and run its detector, under a memory cap. Takes a number to skip."""

import faulthandler
import json
import resource
import sys
import time
from functools import cache
from pathlib import Path

from echowatch.detectors.windows import detect_observations
from echowatch.engines.cpu import load_cpu_engine
from echowatch.errors import BadInput
from echowatch.ingest.reading import Site
from echowatch.pipeline.read import read_file
from echowatch.streams.registry import STREAMS
from tests.land_cover.scenes import valley_site

CAP_BYTES, HUNG_AFTER_S = 10**9, 10


@cache
def engine(name):
    return load_cpu_engine(STREAMS[name].bundle())


def outcome(name, path, site):
    stream = STREAMS[name].with_engine(lambda: engine(name))
    try:
        observations = read_file(stream, path, site).observations
    except BadInput as error:
        return f"rejected: {error}"
    detect_observations(stream.detector, engine(name), observations)
    return "read"


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    faulthandler.enable()
    folder = Path(sys.argv[1])
    sites = {"land-cover": valley_site(folder.parent)}
    for path in sorted(folder.glob("*/*/*"))[int(sys.argv[2]) :]:
        name, started = path.parents[1].name, time.process_time()
        faulthandler.dump_traceback_later(HUNG_AFTER_S, exit=True)
        try:
            result = outcome(name, path, sites.get(name, Site("JI91J")))
        except Exception as error:
            result = f"failed: {error!r}"
        print(json.dumps([str(path.relative_to(folder)), result, time.process_time() - started]), flush=True)
