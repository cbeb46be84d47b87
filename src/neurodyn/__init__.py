"""Neural dynamics for things that change with time.

Names load on first use, so that importing the package costs nothing and a program pays only for
the parts that it calls.
"""

from typing import TYPE_CHECKING

from neurodyn._lazy import lazy_names

__version__ = "0.2.0"

if TYPE_CHECKING:
    from neurodyn import applications as applications
    from neurodyn import equations as equations
    from neurodyn import forecasting as forecasting
    from neurodyn import identification as identification
    from neurodyn import io as io
    from neurodyn import models as models
    from neurodyn import networks as networks
    from neurodyn import online as online
    from neurodyn import sweeping as sweeping
    from neurodyn import tracking as tracking
    from neurodyn import zeroing as zeroing
    from neurodyn.equations import solve_discrete_riccati as solve_discrete_riccati
    from neurodyn.equations import solve_lyapunov as solve_lyapunov
    from neurodyn.equations import solve_riccati as solve_riccati
    from neurodyn.equations import solve_stein as solve_stein
    from neurodyn.equations import solve_sylvester as solve_sylvester
    from neurodyn.equations import solve_sylvester_lowrank as solve_sylvester_lowrank
    from neurodyn.errors import AccuracyWarning as AccuracyWarning
    from neurodyn.errors import DivergenceError as DivergenceError
    from neurodyn.errors import InfeasibleError as InfeasibleError
    from neurodyn.errors import NonConvexError as NonConvexError
    from neurodyn.errors import SingularEquationError as SingularEquationError
    from neurodyn.errors import SingularityWarning as SingularityWarning
    from neurodyn.errors import UnboundedError as UnboundedError
    from neurodyn.errors import UnsolvableError as UnsolvableError
    from neurodyn.forecasting import Forecaster as Forecaster
    from neurodyn.identification import ODE as ODE
    from neurodyn.identification import identify as identify
    from neurodyn.io import load as load
    from neurodyn.io import save as save
    from neurodyn.online import Learner as Learner
    from neurodyn.online import rules as rules
    from neurodyn.sweeping import sweep as sweep
    from neurodyn.tracking import DiscreteRiccatiTracker as DiscreteRiccatiTracker
    from neurodyn.tracking import EquationTracker as EquationTracker
    from neurodyn.tracking import Fleet as Fleet
    from neurodyn.tracking import GeneralizedSylvesterTracker as GeneralizedSylvesterTracker
    from neurodyn.tracking import InverseTracker as InverseTracker
    from neurodyn.tracking import LinearSystemTracker as LinearSystemTracker
    from neurodyn.tracking import LyapunovTracker as LyapunovTracker
    from neurodyn.tracking import PseudoInverseTracker as PseudoInverseTracker
    from neurodyn.tracking import QPTracker as QPTracker
    from neurodyn.tracking import RiccatiTracker as RiccatiTracker
    from neurodyn.tracking import SquareRootTracker as SquareRootTracker
    from neurodyn.tracking import SteinTracker as SteinTracker
    from neurodyn.tracking import SylvesterTracker as SylvesterTracker
    from neurodyn.tracking import simulation as simulation
    from neurodyn.zeroing import activations as activations
else:
    __getattr__, __dir__, __all__ = lazy_names(
        globals(),
        public={
            ".": (
                "applications equations forecasting identification io models "
                "networks online sweeping tracking zeroing"
            ),
            ".equations": (
                "solve_discrete_riccati solve_lyapunov solve_riccati solve_stein solve_sylvester "
                "solve_sylvester_lowrank"
            ),
            ".errors": (
                "AccuracyWarning DivergenceError InfeasibleError NonConvexError "
                "SingularEquationError SingularityWarning UnboundedError UnsolvableError"
            ),
            ".forecasting": "Forecaster",
            ".identification": "identify ODE",
            ".io": "load save",
            ".online": "Learner rules",
            ".sweeping": "sweep",
            ".tracking": (
                "DiscreteRiccatiTracker EquationTracker Fleet "
                "GeneralizedSylvesterTracker InverseTracker LinearSystemTracker "
                "LyapunovTracker PseudoInverseTracker QPTracker RiccatiTracker "
                "SquareRootTracker SteinTracker SylvesterTracker simulation"
            ),
            ".zeroing": "activations",
        },
    )
