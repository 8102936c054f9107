"""Judging files without a catalogue, for `echowatch detect`."""

import logging
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from importlib.util import find_spec
from itertools import islice
from math import inf
from pathlib import Path
from typing import NamedTuple

from echowatch.core.host import CPU_COUNT
from echowatch.core.records import Details, Findings, Window
from echowatch.detectors.detector import UNUSABLE
from echowatch.detectors.windows import all_findings, cut_windows, detect_windows
from echowatch.engines.choice import Backend
from echowatch.errors import BadInput, EchowatchError
from echowatch.ingest.reading import InputFiles, Site
from echowatch.ingest.sources.folder import walk_files
from echowatch.pipeline.executor import GPU_PROCESSES
from echowatch.pipeline.infer import WorkerContext
from echowatch.pipeline.read import read_file, unreadable
from echowatch.streams.stream import Stream
from echowatch.workers.pool import ForkServer, ProcessPool, WorkerLost

log = logging.getLogger(__name__)

MAX_CHUNK = 8

Job = tuple[InputFiles, Path | None]
"""An input, and the stem of its output files if any are wanted."""


class _Read(NamedTuple):
    windows: list[Window]
    rejection: str | None = None
    note: str | None = None


def find_inputs(stream: Stream, paths: Sequence[Path]) -> list[InputFiles]:
    """Folders stand for the files below them. One that cannot be listed becomes an input, to be reported."""
    files: list[Path] = []

    def unlisted(error: OSError) -> None:
        files.append(Path(error.filename))

    for path in paths:
        if path.is_dir():
            files.extend(filter(stream.wants, walk_files(path, unlisted)))
        else:
            files.append(path)
    return stream.group_files(files, set(paths))


def detect_inputs(
    kit: WorkerContext, inputs: Sequence[InputFiles], out: Path | None, hang_s: float
) -> Iterator[Details]:
    """One report per input, in order. Chunks of inputs go through child processes, a few at a time."""
    stream, jobs = kit.stream, list(zip(inputs, _output_stems(inputs, out), strict=True))
    may_use_gpu = kit.backend != Backend.CPU and find_spec("pycuda")
    width = min(CPU_COUNT, stream.resources.job_workers, GPU_PROCESSES if may_use_gpu else CPU_COUNT)
    size = min(MAX_CHUNK, stream.resources.batch_size, -(-len(jobs) // width))

    def reports(chunk: Sequence[Job], future: Future[list[Details]]) -> list[Details]:
        """If an input breaks the detector or its process, find which one it is and reject that alone."""
        try:
            return future.result()
        except (EchowatchError, OSError):
            raise
        except Exception as error:
            if len(chunk) > 1:
                return [report for job in chunk for report in reports([job], children.submit(_detect_chunk, [job]))]
            reason = f"its reader {error}" if isinstance(error, WorkerLost) else f"it could not be judged: {error}"
            return [_report(stream, chunk[0][0].path, _Read([], reason), [])]

    running: deque[tuple[Sequence[Job], Future[list[Details]]]] = deque()
    with (
        closing(ForkServer(by_forking=True)) as fork_server,
        closing(ProcessPool(fork_server, width, kit, hang_s)) as children,
    ):
        for chunk in (jobs[first : first + size] for first in range(0, len(jobs), size)):
            running.append((chunk, children.submit(_detect_chunk, chunk)))
            if len(running) > 2 * width:
                yield from reports(*running.popleft())
        for each in running:
            yield from reports(*each)


def _detect_chunk(kit: WorkerContext, jobs: Sequence[Job]) -> list[Details]:
    engine = kit.engine()
    stream = kit.stream.with_engine(kit.engine)
    readings = [_read(stream, kit.sites[""], files) for files, _ in jobs]
    findings = iter(detect_windows(stream.detector, engine, [w for read in readings for w in read.windows]))
    reports = []
    for (files, stem), read in zip(jobs, readings, strict=True):
        pairs = zip(read.windows, islice(findings, len(read.windows)), strict=True)
        judged = [(window, found) for window, found in pairs if found.coverage]
        reports.append(_report(stream, files.path, read, judged))
        if stem and judged:
            stream.detector.write_outputs(judged, stem)
    return reports


def _read(stream: Stream, site: Site, files: InputFiles) -> _Read:
    """One bad file among several rejects the input by name, but the rest are still judged."""
    observations, rejection, note = [], None, None
    for path in files.files:
        try:
            found, note = read_file(stream, path, site)
            observations += found
        except (BadInput, OSError) as error:
            cause = unreadable(error) if isinstance(error, OSError) else str(error)
            rejection = rejection or (cause if path == files.path else f"{path.name}: {cause}")
    windows = cut_windows(stream.detector, observations)
    if not (windows and files.companions):
        return _Read(windows, rejection, note)
    own = {(window.site, window.start) for window in windows}
    for path in files.companions:
        try:
            observations += read_file(stream, path, Site(observations[0].site)).observations
        except (BadInput, OSError) as error:
            log.warning("%s is left out: %s", path, error)
    windows = cut_windows(stream.detector, observations)
    return _Read([window for window in windows if (window.site, window.start) in own], rejection, note)


def _report(stream: Stream, path: Path, read: _Read, judged: Sequence[tuple[Window, Findings]]) -> Details:
    coverage, found = all_findings(judged)
    detections = [event.summary.as_record() for event in stream.tracker.join(found, coverage, inf)]
    if judged and not judged[0][0].observations[0].dated:
        detections = [detection | {"start": None, "end": None} for detection in detections]
    usable = any(look.outcome != UNUSABLE for look in coverage)
    why_not = coverage[0].reason if coverage else stream.detector.no_data_reason
    return {
        "path": str(path),
        "status": "ok" if usable else UNUSABLE,
        "reason": read.note if usable else why_not,
        "site": judged[0][0].site if judged else None,
        **stream.detector.describe(coverage),
        "detections": detections,
        **({"status": "rejected", "reason": read.rejection} if read.rejection else {}),
    }


def _output_stems(inputs: Sequence[InputFiles], out: Path | None) -> Iterator[Path | None]:
    """Inputs that share a stem are numbered, so that none overwrites another's output."""
    seen: Counter[str] = Counter()
    for each in inputs:
        stem = (
            each.path.absolute().stem if each.path in each.files or each.path.is_file() else each.path.absolute().name
        )
        seen[stem] += 1
        yield out and out / (stem if seen[stem] == 1 else f"{stem}~{seen[stem]}")
