"""Putting an event into plain words, for alerts and the log."""

from collections.abc import Mapping

from echowatch.api.formats import length_in_words
from echowatch.catalog.queries.event_list import Record
from echowatch.web.wording import heights, when

_CHANGES = {
    "opened": "began at {start} UTC",
    "closed": "lasted {length}, from {start} to {end} UTC",
    "merged": "from {start} UTC is now part of event {merged_into}",
    "withdrawn": "from {start} UTC is withdrawn, because later data or a review shows none",
}
# The details that say how strong an event is. Each stream has some of them.
_STRENGTH = {
    "soundings": "soundings {}",
    "peak_density_m3": "peak equivalent density {:.1e} per m³",
    "peak_snr_db": "peak {:.0f} dB over the noise",
    "peak_density_km3": "peak density {:,.0f} per km³",
    "peak_count": "up to {:.0f} targets in a cell",
    "mean_dbz": "mean reflectivity {:.0f} dBZ",
    "occupancy": "insects in {:.0%} of its cells",
    "hectares": "area {:,.1f} ha",
}


def event_sentence(event: Record, change: str, site_names: Mapping[str, str]) -> str:
    """Say what an event is, where and when it was, and how strong."""
    code = event["site"]
    place = f"{site_names[code]} ({code})" if code in site_names else code
    times = {name: when(event[name]) for name in ("start", "end")}
    happened = _CHANGES[change].format_map(event | times | {"length": length_in_words(event.get("duration_s", 0))})
    sentence = f"The {event['kind']} event {event['id']} at {place} {happened}."
    if change in ("merged", "withdrawn"):
        return sentence
    facts = [
        event.get("type") and f"type {event['type']}",
        (span := heights(event)) and f"height {span}",
        *(words.format(event[name]) for name, words in _STRENGTH.items() if event.get(name) is not None),
        f"confidence {event['score']:.0%}",
    ]
    listed = ", ".join(filter(None, facts))
    return f"{sentence} {listed[0].upper()}{listed[1:]}."
