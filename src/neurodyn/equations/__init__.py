"""Static matrix equations: Sylvester, Lyapunov, Stein and their generalised forms."""

from neurodyn.equations._balance import balancing
from neurodyn.equations._factor import (
    factor_generalized_sylvester,
    factor_lyapunov,
    factor_stein,
    factor_sylvester,
)
from neurodyn.equations._factorization import Factorization, Report
from neurodyn.equations._lowrank import (
    hankel_singular_values,
    solve_lyapunov_lowrank,
    solve_sylvester_lowrank,
)
from neurodyn.equations._methods import solve_stack
from neurodyn.equations._operator import Operator
from neurodyn.equations._parallel import both
from neurodyn.equations._problem import Problem
from neurodyn.equations._roth import SolutionSet, roth
from neurodyn.equations._solve import (
    solve_generalized_sylvester,
    solve_lyapunov,
    solve_stein,
    solve_sylvester,
)

__all__ = [
    "Factorization",
    "Operator",
    "Problem",
    "Report",
    "SolutionSet",
    "balancing",
    "both",
    "factor_generalized_sylvester",
    "factor_lyapunov",
    "factor_stein",
    "factor_sylvester",
    "hankel_singular_values",
    "roth",
    "solve_generalized_sylvester",
    "solve_lyapunov",
    "solve_lyapunov_lowrank",
    "solve_stack",
    "solve_stein",
    "solve_sylvester",
    "solve_sylvester_lowrank",
]
