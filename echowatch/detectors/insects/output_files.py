"""One input's heatmap and instances on common axes, written as CF netCDF, as VPTS CSV and as a quick-look."""

from collections.abc import Sequence
from math import inf
from pathlib import Path

import numpy as np

from echowatch.detectors import netcdf
from echowatch.detectors.insects.heatmap import Heatmap, window_heatmap
from echowatch.detectors.insects.instances import KINDS
from echowatch.detectors.insects.quicklook import Outline, write_quicklook
from echowatch.detectors.insects.tracker import InstanceTracker
from echowatch.detectors.insects.vpts import write_vpts
from echowatch.detectors.masks import decode_mask
from echowatch.detectors.stretches import was_judged
from echowatch.records import Findings, Window


def write_output_files(judged: Sequence[tuple[Window, Findings]], stem: Path) -> None:
    heatmap, outlines = assemble(judged)
    site, coverage = judged[0][0].site, [look for _, findings in judged for look in findings.coverage]
    usable = was_judged(heatmap.start, heatmap.end, coverage)
    kind, instance = np.zeros((2, *heatmap.values.shape), np.int32)
    # Layers go on top, where they overlap a take-off or a landing.
    for number, outline in sorted(enumerate(outlines, 1), key=lambda pair: -KINDS.index(pair[1].kind)):
        cells = outline.scans[:, None], np.arange(len(heatmap.instrument.heights))
        kind[cells] = np.where(outline.mask, KINDS.index(outline.kind) + 1, kind[cells])
        instance[cells] = np.where(outline.mask, number, instance[cells])
    variables = {
        **netcdf.axes(heatmap.start, heatmap.end, usable, heatmap.instrument.heights, "height"),
        "mask": netcdf.flags(netcdf.GRID, kind, "kind of insect event", "none layer take_off landing"),
        "instance": netcdf.Variable(
            netcdf.GRID, instance, {"long_name": "position of the event in the report, from 1"}
        ),
        "presence" if heatmap.instrument.presence else "count": netcdf.quantity(
            heatmap.values, "insects in the cell", "1"
        ),
    }
    netcdf.write_netcdf(stem, f"Insects at {site}", variables)
    write_vpts(heatmap, usable, site, stem)
    write_quicklook(heatmap, usable, outlines, site, None if usable.any() else coverage[0].reason, stem)


def assemble(judged: Sequence[tuple[Window, Findings]]) -> tuple[Heatmap, list[Outline]]:
    """For the windows of one input, which has one instrument. The outlines are in the order of its report."""
    own = [whole.between(window.start, window.end) for window, _ in judged if (whole := window_heatmap(window))]
    arrays = (np.concatenate([getattr(part, name) for part in own]) for name in ("start", "end", "rain", "values"))
    heatmap = Heatmap(own[0].instrument, *arrays)
    parts = [part for _, findings in judged for part in findings.detections]
    outlines = []
    for event in InstanceTracker().join(parts, [], inf):
        stored = [decode_mask(parts[index].mask or b"") for index in event.members]
        scans = np.searchsorted(heatmap.start, np.concatenate([each.start for each in stored]))
        outlines.append(
            Outline(event.summary.kind, event.summary.score, scans, np.concatenate([each.mask for each in stored]))
        )
    return heatmap, outlines
