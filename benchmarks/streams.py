"""Every stream through detect, run and backfill, at three sizes, beside its paper's network, on the CPU.

python -m benchmarks.streams [SAMPLES]
"""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks import bare, harness, peers, workloads
from benchmarks.harness import CORES, report, watching_memory
from benchmarks.workloads import Workload
from echowatch.workers.process import tune_process
from tests.land_cover.scenes import terrain
from tests.support.daemon import COMMAND

STAGES = ("read", "judge", "commit")


class EngineInfo:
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

    def backfill(self, *options: object) -> tuple[float, str]:
        home = Path(tempfile.mkdtemp(dir=self._work))
        (home / "echowatch.toml").write_text(self.settings)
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


def compare(workload: Workload, peer_s: float, work: Path) -> None:
    files = workloads.write(work / workload.stream, workload.files(10 * workload.usual))
    report(f"{workload.stream}: the paper's network", f"{1000 * peer_s:.0f} ms an input")
    for count in (1, workload.usual, len(files)):
        trial = EngineInfo(workload.stream, files[:count], work)
        for interface in (trial.detect, trial.run, trial.backfill):
            seconds, rest = interface()
            report(
                f"  {count} {workload.what}, {interface.__name__}",
                f"{seconds:7.2f} s {peer_s * count / seconds:6.1f}x {rest}",
            )
    report("  backfill against its stages run bare", f"{trial.bare() / seconds:.0%} of their speed")
    if workload.stream != "land-cover":
        report(f"  {CORES} workers against one", f"{trial.backfill('--workers', 1)[0] / seconds:.2f}x")


def main() -> None:
    tune_process()  # for the bare stages' processes, which load NumPy before they can ask
    report("cores, for both sides", str(CORES))
    sets = workloads.picture_sets()
    pictures = workloads.mixed(sets)
    paper_s = (
        lambda: peers.resnet50(pictures),
        peers.unet_plus_plus,
        peers.mask_r_cnn,
        lambda: peers.hrnet(workloads.SCENE_SIDE),
    )
    with tempfile.TemporaryDirectory() as folder:
        for workload, peer in zip(workloads.workloads(pictures), paper_s, strict=True):
            compare(workload, peer(), Path(folder))
        for name, own in sets.items():
            files = workloads.write(Path(folder, name), workloads.soundings(own, 4000))
            seconds, rest = EngineInfo("spread-f", files, Path(folder)).backfill()
            report(
                f"4000 pictures of {name}, backfill",
                f"{seconds:7.2f} s {peers.resnet50(own) * 4000 / seconds:6.1f}x {rest}",
            )


if __name__ == "__main__":
    main()
