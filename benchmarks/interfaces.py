"""Timing the same files through each command that users call."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks import bare, harness
from benchmarks.harness import CORES, watching_memory
from tests.land_cover.scenes import terrain
from tests.support.daemon import COMMAND

STAGES = ("read", "judge", "commit")


class Interfaces:
    def __init__(self, stream: str, files: Sequence[Path], work: Path) -> None:
        self.stream, self.files, self._work = stream, files, Path(tempfile.mkdtemp(dir=work))
        self.terrain = terrain(self._work)
        self.settings = (
            f'backend = "cpu"\n[streams.land-cover.terrain]\ndem = "{self.terrain.dem}"\ngeoid = "{self.terrain.geoid}"'
        )

    def staged(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self._work))
        for file in self.files:
            os.link(file, folder / file.name)
        return folder

    def detect(self) -> tuple[float, str]:
        ground = ("--dem", self.terrain.dem, "--geoid", self.terrain.geoid) if self.stream == "land-cover" else ()
        seconds, peak_mb, _ = command("detect", self.stream, self.staged(), "--json", "--backend", "cpu", *ground)
        return seconds, f"{peak_mb:5.0f} MB"

    def run(self) -> tuple[float, str]:
        with harness.daemon(self.settings) as daemon, watching_memory(daemon.process.pid) as peak:
            seconds = harness.time_backlog(daemon, self.stream, self.staged())
            stages = {stage: daemon.metric("stage_seconds_sum", stream=self.stream, stage=stage) for stage in STAGES}
        return seconds, f"{max(peak):5.0f} MB  {shares(stages)}"

    def backfill(self, *options: object, engines: Path | None = None) -> tuple[float, str]:
        home = Path(tempfile.mkdtemp(dir=self._work))
        (home / "echowatch.toml").write_text(self.settings)
        if engines:
            (home / "engines").symlink_to(engines)
        seconds, peak_mb, printed = command("backfill", self.stream, self.staged(), "--home", home, "--json", *options)
        assert json.loads(printed)["done"] == len(self.files)
        return seconds, f"{peak_mb:5.0f} MB  {shares(json.loads(printed)['seconds'])}"

    def bare(self) -> float:
        """The stages one after another, with the files shared out among a process for each core."""
        size = -(-len(self.files) // CORES)
        parts = [(self.stream, self.files[at : at + size], self.terrain) for at in range(0, len(self.files), size)]
        with ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
            return max(pool.map(bare.seconds, *zip(*parts, strict=True)))


def command(*arguments: object) -> tuple[float, float, str]:
    """Seconds from start to exit, the peak memory of all its processes, and what it printed."""
    started = time.perf_counter()
    process = subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    with watching_memory(process.pid) as peak:
        printed = process.communicate()[0]
        seconds = time.perf_counter() - started
    assert process.returncode == 0
    return seconds, max(peak), printed


def shares(seconds: dict[str, float]) -> str:
    return ", ".join(f"{stage} {seconds[stage] / sum(seconds[each] for each in STAGES):.0%}" for stage in STAGES)
