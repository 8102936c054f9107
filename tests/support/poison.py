"""Files that crash or hang whichever process opens them, as a bug in a native library would."""

import os
import sys

HOOK = """
import ctypes, resource, sys

def strike(name):
    if "_segfault" in name:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    if "_hang" in name:
        ctypes.PyDLL(None).sleep(3600)
"""
ON_OPEN = """
sys.addaudithook(lambda event, arguments: event == "open" and strike(str(arguments[0]).rpartition("/")[2]))
"""
IN_DETECTOR = """
from echowatch.detectors.spread_f.detector import SpreadFDetector as Detector

prepare, faults = Detector.prepare, {"CR45H": "_segfault", "HA46G": "_hang"}
Detector.prepare = lambda self, window: strike(faults.get(window.site, "")) or prepare(self, window)
"""
STAND_IN_GPU = """
import os, pytest, tensorrt_rtx
from tests.support.stand_in_gpu import StandInGpu

gpu = StandInGpu(tensorrt_rtx, pytest.MonkeyPatch())
check = gpu._check
gpu._check = lambda: (os.path.exists({lost!r}) and gpu.lose_context(for_good=True)) or check()
"""


def starting_with(folder, program):
    """A PYTHONPATH under which every process runs this first."""
    (folder / "hook").mkdir()
    (folder / "hook/sitecustomize.py").write_text(program)
    return os.pathsep.join([str(folder / "hook"), *sys.path])


def poisoned(folder):
    """Opening a file with _segfault or _hang in its name does that."""
    return starting_with(folder, HOOK + ON_OPEN)


def poisoned_detector(folder):
    """The detector crashes on an ionogram from the station CR45H, and hangs on one from HA46G."""
    return starting_with(folder, HOOK + IN_DETECTOR)


def with_stand_in_gpu(folder):
    """A process that uses the GPU while there is a file `lost` in the folder loses it for good."""
    return starting_with(folder, STAND_IN_GPU.format(lost=str(folder / "lost")))
