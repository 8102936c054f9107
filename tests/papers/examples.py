"""Simulated recordings as samples."""

from datetime import UTC, datetime

import numpy as np

from echowatch.detectors.insects.heatmap import COLUMN_S, COLUMNS, ROW_EDGES_M, ROW_M, ROWS, Heatmap, network_input
from echowatch.detectors.insects.instances import KINDS
from echowatch.detectors.pmse import scene
from echowatch.simulate.eiscat.mesosphere import Layer
from echowatch.training.datasets.store import TRAIN, UNLABELLED, Sample
from echowatch.training.pmse.labelled import LabelledPiece
from tests.pmse.runs import sky


def pmse_piece(gates=56):
    layers = [Layer(5, 50, 87, 2.5, 12.2), Layer(30, 90, 82, 2.5, 12.2)]
    return LabelledPiece(datetime(2021, 7, 1, tzinfo=UTC), 0, sky(layers, scene.COLUMNS, gates))


def pmse_samples(piece, split=TRAIN):
    altitude_km, density, pmse = piece.picture
    planes = scene.network_input(density, altitude_km)
    mask = np.full(planes.shape[1:], UNLABELLED, np.uint8)
    mask[: len(pmse)] = pmse
    return [Sample(split, split, {"input": planes, "mask": mask}, split=split)]


def night_sample(recording, origin):
    ends, told_of_rain = recording.start + recording.scan_s, recording.rain & recording.instrument.presence
    planes = network_input(Heatmap(recording.instrument, recording.start, ends, told_of_rain, recording.values), origin)
    times, heights = origin + COLUMN_S * (np.arange(COLUMNS) + 0.5), ROW_EDGES_M[:-1, None] + ROW_M / 2
    scan = np.searchsorted(ends, times).clip(max=len(ends) - 1)
    masks = [
        (heights >= bottom[scan]) & (heights <= top[scan]) & (planes[1] > 0) for _, bottom, top in recording.truths
    ]
    arrays = {
        "input": planes,
        "masks": np.array(masks, bool).reshape(-1, ROWS, COLUMNS),
        "kinds": np.array([KINDS.index(kind) for kind, _, _ in recording.truths], int),
        "labelled": np.ones(COLUMNS, bool),
    }
    return Sample(str(origin), str(origin), arrays, split=TRAIN)
