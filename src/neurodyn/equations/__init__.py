"""Static matrix equations: Sylvester, Lyapunov, Stein and their generalised forms."""

from neurodyn.equations._balance import balancing
from neurodyn.equations._default import solve_stack
from neurodyn.equations._factorization import Factorization, Report
from neurodyn.equations._operator import Operator
from neurodyn.equations._parallel import both
from neurodyn.equations._solve import solve_lyapunov, solve_stein, solve_sylvester

__all__ = [
    "Factorization",
    "Operator",
    "Report",
    "balancing",
    "both",
    "solve_lyapunov",
    "solve_stack",
    "solve_stein",
    "solve_sylvester",
]
