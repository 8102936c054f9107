"""Every stream through detect, run and backfill, at three sizes, beside its paper's network, on the CPU.

python -m benchmarks.streams [SAMPLES]
"""

import tempfile
from pathlib import Path

from benchmarks import peers, workloads
from benchmarks.harness import CORES, report
from benchmarks.interfaces import Interfaces
from benchmarks.workloads import Workload
from echowatch.workers.process import tune_process


def compare(workload: Workload, peer_s: float, work: Path) -> None:
    files = workloads.write(work / workload.stream, workload.files(10 * workload.usual))
    report(f"{workload.stream}: the paper's network", f"{1000 * peer_s:.0f} ms an input")
    for count in (1, workload.usual, len(files)):
        interfaces = Interfaces(workload.stream, files[:count], work)
        for interface in (interfaces.detect, interfaces.run, interfaces.backfill):
            seconds, rest = interface()
            report(
                f"  {count} {workload.what}, {interface.__name__}",
                f"{seconds:7.2f} s {peer_s * count / seconds:6.1f}x {rest}",
            )
    report("  backfill against its stages run bare", f"{interfaces.bare() / seconds:.0%} of their speed")
    if workload.stream != "land-cover":
        report(f"  {CORES} workers against one", f"{interfaces.backfill('--workers', 1)[0] / seconds:.2f}x")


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
            seconds, rest = Interfaces("spread-f", files, Path(folder)).backfill()
            report(
                f"4000 pictures of {name}, backfill",
                f"{seconds:7.2f} s {peers.resnet50(own) * 4000 / seconds:6.1f}x {rest}",
            )


if __name__ == "__main__":
    main()
