"""A whole stream that the package does not know: readings of a thermometer, in which it finds hot spells.

`python -m tests.support.tiny_stream ...` is the echowatch command with this stream added.
"""

import os
import struct
from datetime import datetime
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from echowatch.core.records import Coverage, Detection, Findings, Observation, TrackedEvent
from echowatch.detectors.plot import new_figure, save_quicklook
from echowatch.engines.bundle import write_bundle
from echowatch.errors import BadInput
from echowatch.streams.stream import Resources, Stream
from echowatch.streams.stream_settings import SiteSettings, StreamSettings

KIND = "hot-spell"


def write_model(folder):
    """The probability of a hot spell is the logistic function of the temperature."""
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 1]) for name in ("input", "hot")]
    graph = helper.make_graph([helper.make_node("Sigmoid", ["input"], ["hot"])], "heat", ends[:1], ends[1:])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8).SerializeToString()
    card, probes = {"stream": "heat", "name": "sigmoid", "max_batch": 4}, np.zeros((1, 1), np.float32)
    write_bundle(folder, model, card, probes, {"hot": probes + 0.5})


def read_temperature(path, site):
    try:
        when, degrees = path.read_text().split()
        time = datetime.fromisoformat(when).timestamp()
    except ValueError as error:
        raise BadInput("it is not a time and a temperature") from error
    return [Observation(site.code or "ROOF", time, time, struct.pack("f", float(degrees) + (site.input or 0)))]


def is_note(name):
    return name.endswith(".md")


def temperatures(windows):
    return [(each.start, *struct.unpack("f", each.payload)) for window in windows for each in window.observations]


def draw(site, windows):
    figure, (axes,) = new_figure(site, "", (400, 200))
    axes.plot(*zip(*temperatures(windows), strict=True))
    return figure


class HeatDetector:
    version, window_s, context_s, kinds, outcomes, no_data_reason = 1, 60, 0, (KIND,), (KIND, "cool"), "it is empty"

    def prepare(self, window):
        readings = sorted(temperatures([window]))
        return [time for time, _ in readings], [np.float32([degrees]) for _, degrees in readings]

    def interpret(self, times, outputs):
        scores = {time: round(output["hot"].item(), 3) for time, output in zip(times, outputs, strict=True)}
        coverage = [Coverage(t, t, KIND if p > 0.5 else "cool", True, p > 0.5, 600) for t, p in scores.items()]
        return Findings(coverage, [Detection(KIND, t, t, p) for t, p in scores.items() if p > 0.5])

    def describe(self, coverage):
        return {"readings": len(coverage)}

    def write_outputs(self, results, stem):
        save_quicklook(draw(results[0][0].site, [window for window, _ in results]), stem)


class HeatTracker:
    gap_s, competes = 0.0, False

    def join(self, detections, coverage, newest):
        return [TrackedEvent(each, [index], False) for index, each in enumerate(detections)]


class HeatViewer:
    margin_s, labels, has_masks = 0, {}, False

    def draw(self, span):
        return draw(span.site, span.windows)

    def variables(self, span):
        return {}


class ThermometerSettings(SiteSettings):
    correction: float = 0

    def reader_settings(self):
        return self.correction


class HeatSettings(StreamSettings):
    sites: dict[str, ThermometerSettings] = {}  # noqa: RUF012


if __name__ == "__main__":
    from echowatch.cli.main import main
    from echowatch.streams.registry import STREAMS

    STREAMS["heat"] = Stream(
        name="heat",
        read=read_temperature,
        max_file_bytes=100,
        is_by_product=is_note,
        detector=HeatDetector(),
        tracker=HeatTracker(),
        viewer=HeatViewer(),
        default_model=Path(os.environ["HEAT_MODEL"]),
        settings=HeatSettings,
        resources=Resources(batch_size=2, live_workers=1),
    )
    main()
