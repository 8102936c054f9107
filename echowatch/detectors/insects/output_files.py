"""One input's heatmap and instances on common axes, written as CF netCDF, as VPTS CSV and as a quick-look."""

from collections.abc import Sequence
from math import inf
from pathlib import Path
from statistics import mode

import numpy as np

from echowatch.core.records import Coverage, Findings, Window
from echowatch.detectors import netcdf
from echowatch.detectors.insects.heatmap import Heatmap, window_heatmap
from echowatch.detectors.insects.instances import KINDS
from echowatch.detectors.insects.quicklook import Outline, draw_heatmap
from echowatch.detectors.insects.tracker import InstanceTracker
from echowatch.detectors.insects.vpts import write_vpts
from echowatch.detectors.masks import decode_mask
from echowatch.detectors.plot import save_quicklook
from echowatch.detectors.stretches import records_between, usable_records
from echowatch.detectors.windows import all_findings


def write_output_files(judged: Sequence[tuple[Window, Findings]], stem: Path) -> None:
    heatmap, outlines = assemble(judged)
    site, coverage = judged[0][0].site, all_findings(judged).coverage
    netcdf.write_netcdf(stem, f"Insects at {site}", netcdf_variables(heatmap, outlines, coverage))
    write_vpts(heatmap, usable_records(heatmap.start, heatmap.end, coverage), site, stem)
    save_quicklook(draw_heatmap(heatmap, outlines, site, coverage, with_enhanced=True), stem)


def netcdf_variables(
    heatmap: Heatmap, outlines: Sequence[Outline], coverage: Sequence[Coverage]
) -> dict[str, netcdf.Variable]:
    usable = usable_records(heatmap.start, heatmap.end, coverage)
    kind, instance = np.zeros((2, *heatmap.values.shape), np.int32)
    # Layers go on top, where they overlap a take-off or a landing.
    for number, outline in sorted(enumerate(outlines, 1), key=lambda pair: -KINDS.index(pair[1].kind)):
        cells = outline.scans[:, None], np.arange(len(heatmap.instrument.heights))
        kind[cells] = np.where(outline.mask, KINDS.index(outline.kind) + 1, kind[cells])
        instance[cells] = np.where(outline.mask, number, instance[cells])
    return {
        **netcdf.axes(heatmap.start, heatmap.end, usable, heatmap.instrument.heights, "height"),
        "mask": netcdf.flags(netcdf.GRID, kind, "kind of insect event", "none layer take_off landing"),
        "instance": netcdf.Variable(
            netcdf.GRID, instance, {"long_name": "position of the event in the report, from 1"}
        ),
        "presence" if heatmap.instrument.presence else "count": netcdf.quantity(
            heatmap.values, "insects in the cell", "1"
        ),
    }


def joined_heatmap(windows: Sequence[Window], first: float = -inf, last: float = inf) -> Heatmap:
    """Should the radar's rows have changed meanwhile, the windows with the commonest are taken."""
    own = [whole.between(window.start, window.end) for window in windows if (whole := window_heatmap(window))]
    rows = mode(part.instrument.heights_m for part in own)
    own = [part for part in own if part.instrument.heights_m == rows]
    arrays = [np.concatenate([getattr(part, name) for part in own]) for name in ("start", "end", "rain", "values")]
    chosen = records_between(arrays[0], arrays[1], first, last)
    return Heatmap(own[0].instrument, *(array[chosen] for array in arrays))


def assemble(judged: Sequence[tuple[Window, Findings]]) -> tuple[Heatmap, list[Outline]]:
    """For the windows of one input, which has one instrument. The outlines are in the order of its report."""
    heatmap = joined_heatmap([window for window, _ in judged])
    parts = all_findings(judged).detections
    outlines = []
    for event in InstanceTracker().join(parts, [], inf):
        stored = [decode_mask(parts[index].mask or b"") for index in event.members]
        scans = np.searchsorted(heatmap.start, np.concatenate([each.start for each in stored]))
        outlines.append(
            Outline(event.summary.kind, event.summary.score, scans, np.concatenate([each.mask for each in stored]))
        )
    return heatmap, outlines
