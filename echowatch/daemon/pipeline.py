"""The path from file to findings, shared by the daemon and the one-off commands."""

import logging
import os
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from echowatch.daemon.streams import Stream
from echowatch.detectors.detector import Detector
from echowatch.engines.engine import Engine
from echowatch.errors import BadInput
from echowatch.records import Findings, Observation, Window

log = logging.getLogger(__name__)

CPU_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_size(stream: Stream, path: Path) -> None:
    if not path.is_file():
        raise BadInput("it is not a regular file" if path.exists() else "there is no such file")
    if (size := path.stat().st_size) > stream.max_file_bytes:
        raise BadInput(f"it has {size:,} bytes, over the limit of {stream.max_file_bytes:,}")


def read_file(stream: Stream, path: Path, site: str | None) -> list[Observation]:
    """Raises BadInput for anything wrong with the content, and OSError if there is no getting at it."""
    check_size(stream, path)
    if not path.stat().st_size:
        raise BadInput("the file is empty")
    try:
        return stream.read(path, site)
    except (BadInput, OSError):
        raise
    except Exception as error:
        log.debug("reading %s", path, exc_info=True)
        raise BadInput(f"the file is damaged in a way that the reader did not expect: {error!r}") from error


def cut_windows(detector: Detector[Any], observations: Iterable[Observation]) -> list[Window]:
    """The windows that these observations fall in or give context to, each with those that reach it."""
    length, context = detector.window_s, detector.context_s
    reached: dict[tuple[str, int], list[Observation]] = {}
    for each in observations:
        for index in range(int((each.start - context) // length), int((each.end + context) // length) + 1):
            reached.setdefault((each.site, index), []).append(each)
    return [Window(site, i * length, (i + 1) * length, reached[site, i]) for site, i in sorted(reached)]


def judge(detector: Detector[Any], engine: Engine, windows: Sequence[Window]) -> list[Findings]:
    """Prepare, run and interpret, with the windows' network inputs batched together."""
    findings = []
    for first in range(0, len(windows), engine.batch_size):
        prepared = [detector.prepare(window) for window in windows[first : first + engine.batch_size]]
        inputs = [array for _, arrays in prepared for array in arrays]
        outputs = engine.run(np.stack(inputs)) if inputs else {}
        rows = ({name: array[index] for name, array in outputs.items()} for index in range(len(inputs)))
        findings += [detector.interpret(state, list(islice(rows, len(arrays)))) for state, arrays in prepared]
    return findings
