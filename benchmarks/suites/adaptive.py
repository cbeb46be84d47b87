"""The adaptive controller on random plants."""

from benchmarks import random_loops
from benchmarks.harness import table

SEEDS = range(2000, 2300)  # none of which was used to develop the controller


def rows():
    runs = [(random_loops.draw(seed), random_loops.run(seed)) for seed in SEEDS]
    for event in [*random_loops.EVENTS, "all"]:
        outcomes = [outcome for rig, outcome in runs if event in (rig.event, "all")]
        others = [each for each in outcomes if not each.settled]
        yield (
            event,
            len(outcomes),
            f"{1 - len(others) / len(outcomes):.1%}",
            ", ".join(each.status for each in others),
            sum(not each.flagged for each in others),
            sum(not each.within_limits for each in outcomes),
        )


def sections():
    yield table(
        "Random plants",
        "Orders 1 to 4 with noise, dead time and quantising, given only input limits. Settled "
        "is within 5% of the last step, and half a sensor step, for the last tenth of the run. The "
        "target is 98%, with no other run saying `settled` at its worst sample.",
        ["Event", "Plants", "Settled", "Status of the others", "Not flagged", "Broke a limit"],
        rows(),
    )
