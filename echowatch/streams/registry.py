"""The table of streams."""

from echowatch.errors import ConfigError
from echowatch.streams.insects import INSECTS
from echowatch.streams.land_cover import LAND_COVER
from echowatch.streams.pmse import PMSE
from echowatch.streams.spread_f import SPREAD_F
from echowatch.streams.stream import Stream

STREAMS = {stream.name: stream for stream in (SPREAD_F, PMSE, INSECTS, LAND_COVER)}


def find_stream(name: str) -> Stream:
    """Return the stream with this name, or raise an error that lists the choices."""
    if name not in STREAMS:
        raise ConfigError(f"there is no stream called {name!r}: choose from {', '.join(STREAMS)}")
    return STREAMS[name]
