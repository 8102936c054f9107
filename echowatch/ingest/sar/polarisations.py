"""Finding VV and VH among the bands of analysis-ready GeoTIFFs."""

import numpy as np

from echowatch.errors import BadInput
from echowatch.ingest.sar.bands import Band, Channel
from echowatch.ingest.sar.names import polarisations_in, renamed

INCIDENCE_DEGREES = (15, 55)
# VV is usually 4 to 15 dB above VH. Over calm water both may be noise, and about equal.
MIN_RATIO_DB = 2
# Amplitude that is taken for power has half its decibels, so its VH is too bright, or too close to VV.
MAX_VH_DB, LAND_VH_DB, MIN_LAND_RATIO_DB = -11.5, -16, 4


def in_two_files(first: list[Band], second: list[Band]) -> tuple[Channel, Channel]:
    """Return VV and VH from the files that are named for them."""
    for bands, wanted in ((first, "VV"), (second, "VH")):
        if len(bands) != 1:
            raise BadInput(f"{bands[0].file} has {len(bands)} bands, and a file of a pair must have one date's band")
        if polarisations_in(bands[0].description) not in ([], [wanted]):
            raise BadInput(f"{bands[0].file} is named for {wanted}, but its band is {bands[0].description[:40]!r}")
    return _checked(Channel(first[0]), Channel(second[0]))


def in_one_file(bands: list[Band]) -> tuple[Channel, Channel]:
    """Return VV and VH by the bands' names. Of two bands without names, the stronger is VV."""
    mentioned = [polarisations_in(band.description) for band in bands]
    in_name = polarisations_in(bands[0].file) + ["HH"] * ("_1SDH_" in bands[0].file)
    known = {each for own in mentioned for each in own} or set(in_name)
    if known and not known & {"VV", "VH"}:
        raise BadInput(f"its polarisation is {'/'.join(sorted(known))}, not VV/VH")
    if len(bands) == 1 and in_name in (["VV"], ["VH"]):
        partner = renamed(bands[0].file, "VH" if in_name == ["VV"] else "VV")
        raise BadInput(f"it holds only {in_name[0]}, and {partner} is not beside it")
    if len(bands) == 1:
        raise BadInput(
            "it has one band: VV and VH must be two bands, or two files whose names differ only in VV and VH"
        )
    if not any(mentioned):
        return _by_strength(bands)
    vv, vh = ([band for band, own in zip(bands, mentioned, strict=True) if own == [each]] for each in ("VV", "VH"))
    if (len(vv), len(vh)) != (1, 1):
        raise BadInput(f"it has {len(vv)} VV and {len(vh)} VH bands: give a file with one of each, from one pass")
    return _checked(Channel(vv[0]), Channel(vh[0]))


def _by_strength(bands: list[Band]) -> tuple[Channel, Channel]:
    candidates = [band for band in bands if not _is_angle(band)] if len(bands) == 3 else bands
    if len(candidates) != 2:
        raise BadInput(f"none of its {len(bands)} bands is named VV or VH: name them, or keep only those two")
    vv, vh = sorted(map(Channel, candidates), key=lambda channel: -channel.median_db)
    if vv.median_db - vh.median_db < MIN_RATIO_DB:
        raise BadInput("its bands have no names, and are too alike to tell which is VV and which is VH: name them")
    return _checked(vv, vh)


def _is_angle(band: Band) -> bool:
    values = band.sample()
    return bool(len(values) and INCIDENCE_DEGREES[0] < np.median(values) < INCIDENCE_DEGREES[1])


def _checked(vv: Channel, vh: Channel) -> tuple[Channel, Channel]:
    ratio_db = vv.median_db - vh.median_db
    if len(vv.sample) and np.array_equal(vv.sample, vh.sample):
        raise BadInput("its VV and VH have the same values")
    if vv.radiometry != vh.radiometry:
        raise BadInput(f"its VV is {vv.radiometry}, but its VH is {vh.radiometry}")
    if ratio_db < -MIN_RATIO_DB:
        raise BadInput(f"its VH is {-ratio_db:.0f} dB stronger than its VV: their names seem to be swapped")
    if vh.is_assumed and (vh.median_db > MAX_VH_DB or (vh.median_db > LAND_VH_DB and ratio_db < MIN_LAND_RATIO_DB)):
        raise BadInput('its values may be amplitude or power: put "amplitude" or "power" in its name')
    return vv, vh
