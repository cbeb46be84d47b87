"""Every constant that steers the search: one set for long records, and one for short."""

import dataclasses
from collections.abc import Sequence

from neurodyn.identification._data.records import Record
from neurodyn.identification._data.splits import LONGEST_RUN, Split

_MOST_SAMPLES_OF_A_SHORT_RECORD = 3000


@dataclasses.dataclass(frozen=True)
class Policy:
    """The settings of a search. The defaults are those for long records.

    Errors are root mean squares of standardised outputs, and work is in nominal seconds of one
    core. A *ratio* compares two validation errors, unless its comment says otherwise.
    """

    # The data
    segment_length: int = 2048
    n_folds: int = 1
    n_parts: int = 5
    first_samples: int = 6000
    sample_growth: float = 2.5
    most_samples: int = 40_000  # while candidates compete; the winners get all

    # The allowance of work, and the shares of it, or of a time budget, by which each stage ends
    base_work: float = 24.0
    work_per_sample: float = 6e-4
    runs_in_allowance: int = 30
    most_run_work: float = 3.0
    idle_work: float = 20.0  # with no progress, which ends the search
    linear_share: float = 0.15
    search_share: float = 0.6
    final_share: float = 0.8

    # One training run
    tolerance: float = 2e-4
    linear_patience: int = 3
    patience: int = 10  # new units and states take some iterations to make themselves felt
    start_decay: float = 0.1
    start_samples: int = 64  # the least from which a starting state is estimated
    start_samples_per_state: int = 8
    shortest_horizon: int = 32
    horizon_per_state: int = 12
    most_short_segments: int = 48

    # Linear models
    exact: float = 1e-7  # an error that ends the search
    order_groups: tuple[tuple[int, ...], ...] = (
        (1, 2, 3),
        (4, 5, 6),
        (8, 10),
        (14, 20, 28),
        (40, 56),
    )
    probe_orders: tuple[int, ...] = (8, 20, 48)
    order_reach: int = 8  # beyond a group, towards the order that the singular values suggest
    order_ratio: float = 0.97  # that justifies a higher order
    samples_per_parameter: int = 8
    probe_iterations: int = 2
    rough_iterations: int = 4
    linear_iterations: int = 20
    linear_work: float = 0.5  # the most for one run
    slow_decay: float = 11.2  # time constants in a segment, below which horizons are grown

    # New candidates
    first_units: int = 8
    fewest_new_units: int = 4
    old_units_per_new: int = 3
    most_units: int = 40
    gentle: float = 0.3  # the sharpness of nearly polynomial units
    first_decay: float = 1.0
    decay_step: float = 5.0
    overfitted: float = 1.15  # validation error over training error
    simple_ratio: float = 0.92  # these two choose the linear models that networks start from
    best_ratio: float = 0.995
    rival_ratio: float = 3.0  # within which another lineage is trained further
    always_restart: bool = False

    # Choosing among them
    iterations: int = 30
    more_data_iterations: int = 12
    more_data_rivals: int = 2
    idle_rounds: int = 2
    progress_ratio: float = 0.98
    size_ratio: float = 0.995  # that justifies more parameters
    close_ratio: float = 2.0  # within which a candidate gets more data, or may join the ensemble
    clearly_better: float = 0.9  # a network's training error over the linear model's

    # Training on all the data
    fewest_iterations: int = 3
    final_iterations: int = 40
    baseline_iterations: int = 5
    work_at_risk: float = 10.0  # from an interruption
    converged: float = 0.999  # a training error over the one before
    loss_of_stability: float = 2.0

    # The ensemble
    most_candidates: int = 3
    noticeable: float = 0.005  # a relative change in the ensemble's error
    whitening_samples: int = 250_000
    observer_samples: int = 4000

    def split(self, records: Sequence[Record]) -> Split:
        """Return the division of these records with which a search begins."""
        return Split(records, self.segment_length, self.n_folds, self.n_parts)


LONG = Policy()
# Validation errors are rough here, and where a run ends depends much on where it began.
SHORT = Policy(
    n_folds=4,
    n_parts=4,
    base_work=14.0,
    first_decay=30.0,
    always_restart=True,
    idle_rounds=3,
    size_ratio=0.85,
    final_iterations=12,  # with nothing left to validate on, more could overfit unseen
    most_candidates=6,
    noticeable=0.1,
)


def policy_for(n_samples: int, memory: float) -> Policy:
    """Return the policy that suits this much data, of a plant with this slowest time constant."""
    policy = SHORT if n_samples <= _MOST_SAMPLES_OF_A_SHORT_RECORD else LONG
    # A segment's free start would absorb any response that is as slow as the segment is long.
    length = min(max(policy.segment_length, policy.slow_decay * memory), LONGEST_RUN)
    return dataclasses.replace(policy, segment_length=int(length))
