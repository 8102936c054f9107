"""The spread-F model's verdicts on other instruments and other plots, and the accuracy of its scaled values.

python -m benchmarks.ionograms [SAMPLES]
"""

from collections import Counter

import numpy as np

from benchmarks.harness import SAMPLES, report
from echowatch.engines.bundle import SHIPPED, load_bundle
from echowatch.engines.cpu import load_cpu_engine
from echowatch.engines.engine import Engine
from echowatch.ingest.ionograms.reader import read_ionogram
from echowatch.ingest.ionograms.sounding import ScaledValues, decode
from tests.spread_f import trials
from tests.spread_f.other_plots import KINDS, other_plot

PLOTS_OF_A_KIND, SIMULATED, TEST_SEED = 10, 1000, 2027


def verdicts(engine: Engine) -> None:
    assorted = trials.assorted_verdicts(engine, SAMPLES / "more_ionograms" / "assorted")
    for (label, verdict), count in sorted(Counter(assorted.values()).items()):
        report(f"assorted: {label}, called {verdict}", str(count))
    found = [
        (kind, trials.picture_verdict(engine, other_plot(kind, (TEST_SEED, n))))
        for kind in KINDS
        for n in range(PLOTS_OF_A_KIND)
    ]
    report(f"{len(KINDS)} kinds of plot left out of training", str(dict(Counter(verdict for _, verdict in found))))
    report(
        "  given a verdict", str(dict(Counter(kind for kind, verdict in found if verdict in ("normal", "spread-f"))))
    )


def scaling(engine: Engine) -> None:
    errors = np.abs(trials.austin_errors(engine, SAMPLES / "ionograms"))
    report(f"Austin, of {len(errors)}: foF2 within 0.2 MHz, h'F within 10 km", str((errors <= (0.2, 10)).sum(axis=0)))
    raw = SAMPLES / "ionograms" / "digisonde_raw" / "MHJ45_2018330151500.RSF"
    artist = decode(read_ionogram(raw.with_suffix(".SAO"))[0].payload)
    assert isinstance(artist, ScaledValues)
    details = trials.coverage_in(engine, raw).details
    for name, value in artist.values.items():
        report(f"Millstone Hill: {name}", f"{details.get(name)}, and ARTIST's {value}")
    for form in trials.SIMULATED_FORMS:
        errors, was_heard = trials.simulated_fo_f2_errors(engine, form, TEST_SEED, SIMULATED)
        report(f"simulated, {form}: foF2 within 0.1 MHz", f"{np.mean(errors <= 0.1):.1%}")
        report(f"  of the {was_heard.sum()} with echoes that near to it", f"{np.mean(errors[was_heard] <= 0.1):.1%}")


if __name__ == "__main__":
    shipped = load_cpu_engine(load_bundle(SHIPPED / "spread-f"))
    verdicts(shipped)
    scaling(shipped)
