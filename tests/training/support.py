"""Small datasets, and the commands run in this process, which spares each a start of torch."""

from datetime import timedelta
from functools import cache
from itertools import islice

import numpy as np
from typer.testing import CliRunner

from echowatch.cli.main import app
from echowatch.training.datasets.store import Sample
from echowatch.training.spread_f.simulated import simulated_example
from tests.spread_f import files
from tests.support.files import write

LABELS = {"S": "spread-f", "N": "normal", "U": "unsure"}
DAY_MINUTES = timedelta(1) // timedelta(minutes=1)


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def labelled_folder(folder, marks, cadence=DAY_MINUTES):
    """Returns each name's label."""
    write(folder, night := files.night(marks, cadence=cadence))
    return dict(zip(night, map(LABELS.get, marks), strict=True))


@cache
def soundings(count=24):
    """Simulated, two a night."""
    examples = islice((e for index in range(2 * count) if (e := simulated_example((11, index))).label), count)
    return [
        Sample(f"sounding {index}", f"SIM night {index // 2}", {"input": np.array(e.arrays()[0])}, e.label)
        for index, e in enumerate(examples)
    ]
