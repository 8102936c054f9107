"""Run the demo's daemon on the GPU and on the CPU, and compare what their catalogues hold."""

import sqlite3
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path


def summary(home: Path) -> tuple[set[str], Counter[str]]:
    with closing(sqlite3.connect(home / "catalog.db")) as db:
        runtimes = {runtime for (runtime,) in db.execute("SELECT runtime FROM engines")}
        return runtimes, Counter(
            kind for (kind,) in db.execute("SELECT kind FROM events WHERE state IN ('open', 'closed')")
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        homes = {backend: Path(folder, backend) for backend in ("tensorrt", "cpu")}
        demos = [
            subprocess.Popen(
                [sys.executable, "-m", "echowatch", "demo", "--home", home, "--backend", backend],
                stdout=subprocess.DEVNULL,
            )
            for backend, home in homes.items()
        ]
        if any([demo.wait() for demo in demos]):  # noqa: C419 - both must be waited for
            sys.exit("FAIL  a demo did not finish")
        for home in homes.values():
            print("ok   ", *summary(home))


if __name__ == "__main__":
    main()
