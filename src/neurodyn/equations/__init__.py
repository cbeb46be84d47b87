"""Static matrix equations: Sylvester, Lyapunov, Stein and their generalised forms."""

from typing import TYPE_CHECKING

from neurodyn._lazy import lazy_names

if TYPE_CHECKING:
    from neurodyn.equations._factor import (
        factor_generalized_sylvester as factor_generalized_sylvester,
    )
    from neurodyn.equations._factor import factor_lyapunov as factor_lyapunov
    from neurodyn.equations._factor import factor_stein as factor_stein
    from neurodyn.equations._factor import factor_sylvester as factor_sylvester
    from neurodyn.equations._factorization import Factorization as Factorization
    from neurodyn.equations._factorization import Report as Report
    from neurodyn.equations._lowrank import hankel_singular_values as hankel_singular_values
    from neurodyn.equations._lowrank import solve_lyapunov_lowrank as solve_lyapunov_lowrank
    from neurodyn.equations._lowrank import solve_sylvester_lowrank as solve_sylvester_lowrank
    from neurodyn.equations._methods import solve_stack as solve_stack
    from neurodyn.equations._operator import Operator as Operator
    from neurodyn.equations._problem import Problem as Problem
    from neurodyn.equations._roth import SolutionSet as SolutionSet
    from neurodyn.equations._roth import roth as roth
    from neurodyn.equations._solve import solve_generalized_sylvester as solve_generalized_sylvester
    from neurodyn.equations._solve import solve_lyapunov as solve_lyapunov
    from neurodyn.equations._solve import solve_stein as solve_stein
    from neurodyn.equations._solve import solve_sylvester as solve_sylvester
else:
    __getattr__, __dir__, __all__ = lazy_names(
        globals(),
        public={
            "._factor": (
                "factor_generalized_sylvester factor_lyapunov factor_stein factor_sylvester"
            ),
            "._factorization": "Factorization Report",
            "._lowrank": ("hankel_singular_values solve_lyapunov_lowrank solve_sylvester_lowrank"),
            "._methods": "solve_stack",
            "._operator": "Operator",
            "._problem": "Problem",
            "._roth": "SolutionSet roth",
            "._solve": ("solve_generalized_sylvester solve_lyapunov solve_stein solve_sylvester"),
        },
    )
