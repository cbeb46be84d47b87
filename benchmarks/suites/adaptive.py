"""The adaptive controller on random plants."""

import numpy as np

from benchmarks import random_loops
from benchmarks.harness import table

# None of these seeds was used to develop the controller.
DRAWS = {"Ordinary": (range(3000, 3300), False), "Harsh": (range(4000, 4100), True)}


def rows():
    for title, (seeds, harsh) in DRAWS.items():
        outcomes = [random_loops.run(seed, harsh) for seed in seeds]
        others = [each for each in outcomes if not each.settled]
        yield (
            title,
            len(outcomes),
            f"{1 - len(others) / len(outcomes):.1%}",
            ", ".join(sorted(each.status for each in others)),
            sum(not each.flagged for each in others),
            sum(not each.within_limits for each in outcomes),
            f"{np.mean([each.false_health for each in outcomes]):.2%}",
        )


def sections():
    yield table(
        "Random plants",
        "Orders 1 to 4 with noise, dead time, quantising, outages, loads and changes of gain or "
        "sign. Harsh ones may also be unstable, lack limits, or have a faulty sensor. Settled is "
        "within 5% of the last step, and half a sensor step, for the last tenth of the run. The "
        "target for ordinary plants is 98%, with no other `in_control` at its worst sample. "
        "False health is the time `in_control` with a large error that is not shrinking.",
        ["Draw", "Plants", "Settled", "The others", "Not flagged", "Broke a limit", "False health"],
        rows(),
    )
