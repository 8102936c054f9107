"""The checks of `echowatch doctor` on the GPU: which extra suits this machine, and what it still lacks."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

from echowatch.streams.stream_settings import FAIL, NOTE, OK, Check

# The oldest driver for each version of CUDA, newest first.
DRIVERS = {13: 580, 12: 535}
OLDEST_CARD = 7.5  # Turing's compute capability
EXTRAS = {
    "gpu": ("tensorrt-cu13", 13),
    "gpu-cu12": ("tensorrt-cu12", 12),
    "gpu-rtx": ("tensorrt-rtx-cu13", 13),
    "gpu-rtx-cu12": ("tensorrt-rtx-cu12", 12),
}
TOOLKIT, UVM_DEVICE = Path("/usr/local/cuda/bin"), Path("/dev/nvidia-uvm")


class Card(NamedTuple):
    """The first GPU, as nvidia-smi describes it."""

    name: str
    driver: str
    capability: float

    @property
    def cuda(self) -> int | None:
        """The newest version of CUDA that its driver runs."""
        return next((cuda for cuda, oldest in DRIVERS.items() if int(self.driver.split(".")[0]) >= oldest), None)


def check_gpu() -> Iterator[Check]:
    """Describe the card and its driver, and say what to install for them."""
    if not (card := _first_card()):
        yield Check(NOTE, "GPU", "nvidia-smi shows no card: a GPU needs NVIDIA's driver, version 535 or later")
        return
    found = f"{card.name} with driver {card.driver}"
    if card.capability < OLDEST_CARD:
        yield Check(NOTE, "GPU", f'{found} is older than Turing, which TensorRT needs: set backend = "cpu"')
    elif not card.cuda:
        yield Check(NOTE, "GPU", f"{found}: TensorRT needs driver {min(DRIVERS.values())} or later")
    else:
        yield _check_extra(found, card.cuda)
        yield from _check_pycuda(card.cuda)
        if not UVM_DEVICE.exists():
            yield Check(NOTE, "GPU device", f"{UVM_DEVICE} is missing: install and start echowatch-gpu.service")


def _check_extra(found: str, cuda: int) -> Check:
    suitable = next(extra for extra, (_, needs) in EXTRAS.items() if needs == cuda)
    installed = [(extra, package, needs) for extra, (package, needs) in EXTRAS.items() if _is_installed(package)]
    if not installed:
        return Check(NOTE, "GPU", f'{found}: install echowatch with its "{suitable}" extra')
    extra, package, needs = installed[0]
    if needs > cuda:
        advice = f'remove the packages of {package}, and install the "{suitable}" extra'
        return Check(FAIL, "GPU", f'{found}, but the "{extra}" extra needs driver {DRIVERS[needs]}: {advice}')
    return Check(OK, "GPU", f'{found} suits the "{extra}" extra, which is installed')


def _check_pycuda(cuda: int) -> Iterator[Check]:
    if _is_installed("pycuda"):
        return
    if not (nvcc := shutil.which("nvcc")):
        advice = f"put {TOOLKIT} on PATH" if (TOOLKIT / "nvcc").exists() else f"install the CUDA {cuda} toolkit"
        yield Check(NOTE, "CUDA toolkit", f"pip needs nvcc to build PyCUDA: {advice}")
    elif not any(
        (each.parents[1] / "include/curand.h").exists() for each in (Path(nvcc), Path(nvcc).resolve(), TOOLKIT / "nvcc")
    ):
        yield Check(NOTE, "CUDA toolkit", "pip needs cuRAND to build PyCUDA: install the whole toolkit, not only nvcc")


def _first_card() -> Card | None:
    command = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError, ValueError, IndexError):
        listing = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True).stdout
        name, driver, capability = listing.splitlines()[0].rsplit(", ", 2)
        return Card(name, driver, float(capability))
    return None


def _is_installed(package: str) -> bool:
    try:
        return bool(version(package))
    except PackageNotFoundError:
        return False
