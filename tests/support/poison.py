"""Files that crash or hang whichever process opens them, as a bug in a native library would."""

import os
import sys

HOOK = """
import ctypes, resource, sys

def on_event(event, arguments):
    name = str(arguments[0]).rpartition("/")[2] if event == "open" else ""
    if "_segfault" in name:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    if "_hang" in name:
        ctypes.PyDLL(None).sleep(3600)

sys.addaudithook(on_event)
"""


def poisoned(folder):
    """A PYTHONPATH under which opening a file with _segfault or _hang in its name does that."""
    (folder / "poison").mkdir()
    (folder / "poison/sitecustomize.py").write_text(HOOK)
    return os.pathsep.join([str(folder / "poison"), *sys.path])
