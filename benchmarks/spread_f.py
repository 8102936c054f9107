"""Spread-F on the CPU, beside the paper's pipeline. Run as `python -m benchmarks.spread_f [SAMPLES]`."""

import io
import tempfile
import time
from datetime import UTC, datetime, timedelta
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
import torchvision
from PIL import Image

from benchmarks import harness
from benchmarks.harness import report
from echowatch.simulate.ionograms.feed import sounding_picture

COUNT = 3000


def picture_sets() -> dict[str, list[bytes]]:
    sets = {"simulated 700x600": [sounding_picture(("range", None)[seed % 2], seed) for seed in range(40)]}
    for name in ("austin_didbase", "sao_luis_digisonde", "chillan_ips42"):
        if paths := sorted((harness.SAMPLES / "ionograms" / name).glob("*")):
            sets[name] = [path.read_bytes() for path in paths]
    return sets


def as_soundings(pictures: list[bytes], count: int, year: int) -> dict[str, bytes]:
    times = (datetime(year, 1, 1, tzinfo=UTC) + timedelta(minutes=15 * index) for index in range(count))
    return {f"JI91J_{time:%Y%j%H%M%S}_IO.PNG": picture for time, picture in zip(times, cycle(pictures))}


def paper_rate(pictures: list[bytes]) -> float:
    """Decode, resize to 300x300, ResNet-50 with the paper's head: the best of two batch sizes and layouts."""
    network = torchvision.models.resnet50().eval()
    network.fc = torch.nn.Sequential(torch.nn.Linear(2048, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 1))
    chosen = list(as_soundings(pictures, 8, 2000).values())

    def run(size: int, layout: torch.memory_format) -> None:
        for first in range(0, len(chosen), size):
            images = [
                Image.open(io.BytesIO(data)).convert("RGB").resize((300, 300)) for data in chosen[first : first + size]
            ]
            network((torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255).contiguous(memory_format=layout))

    times = []
    with torch.inference_mode():
        for layout in (torch.contiguous_format, torch.channels_last):
            network.to(memory_format=layout)
            times += [harness.seconds(lambda size=size, layout=layout: run(size, layout)) for size in (1, 8)]
    return len(chosen) / min(times)


def throughput(name: str, pictures: list[bytes]) -> None:
    paper, files = paper_rate(pictures), as_soundings(pictures, COUNT, 2001)
    report(f"{name}: the paper's pipeline, model loaded", f"{paper:.1f} pictures/s")
    with tempfile.TemporaryDirectory() as folder:
        for file_name, content in files.items():
            Path(folder, file_name).write_bytes(content)
        rate = COUNT / harness.time_detect("spread-f", Path(folder))
    report(f"{name}: detect, start to exit", f"{rate:.0f} pictures/s, {rate / paper:.1f}x")
    with harness.daemon() as daemon:
        rate = COUNT / harness.time_backlog(daemon, "spread-f", files)
    report(f"{name}: run, inbox to catalogue", f"{rate:.0f} pictures/s, {rate / paper:.1f}x")


def responsiveness(pictures: list[bytes]) -> None:
    started = time.perf_counter()
    with harness.daemon() as daemon:
        report("ready, in a new home", f"{time.perf_counter() - started:.2f} s")
        report("resident when idle, at the start", harness.resident_mb(daemon))
        harness.time_backlog(daemon, "spread-f", as_soundings(pictures, COUNT, 2001))
        times = harness.latencies_ms(daemon, "spread-f", as_soundings(pictures, 200, 2002).items())
        report("file closed to row visible", harness.percentiles(times))
        report(f"resident when idle, after {COUNT + 200} pictures", harness.resident_mb(daemon))
        report(
            "detect, one picture, start to exit",
            f"{harness.time_detect('spread-f', next(daemon.home.inbox('spread-f').glob('*.PNG'))):.2f} s",
        )


def main() -> None:
    report("cores, for both sides", str(harness.CORES))
    sets = picture_sets()
    responsiveness(sets["simulated 700x600"])
    for name, pictures in sets.items():
        throughput(name, pictures)


if __name__ == "__main__":
    main()
