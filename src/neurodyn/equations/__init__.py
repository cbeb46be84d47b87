"""Static matrix equations: Sylvester, Lyapunov, Stein, Riccati and their generalised forms."""

from typing import TYPE_CHECKING

from neurodyn._lazy import lazy_names

if TYPE_CHECKING:
    from neurodyn.equations._api import factor_generalized_sylvester as factor_generalized_sylvester
    from neurodyn.equations._api import factor_lyapunov as factor_lyapunov
    from neurodyn.equations._api import factor_stein as factor_stein
    from neurodyn.equations._api import factor_sylvester as factor_sylvester
    from neurodyn.equations._api import solve_generalized_sylvester as solve_generalized_sylvester
    from neurodyn.equations._api import solve_lyapunov as solve_lyapunov
    from neurodyn.equations._api import solve_stack as solve_stack
    from neurodyn.equations._api import solve_stein as solve_stein
    from neurodyn.equations._api import solve_sylvester as solve_sylvester
    from neurodyn.equations._dense import riccati as riccati
    from neurodyn.equations._dense.doubling import Doubling as Doubling
    from neurodyn.equations._dense.doubling import double as double
    from neurodyn.equations._dense.doubling import new_doubling as new_doubling
    from neurodyn.equations._factorization import Factorization as Factorization
    from neurodyn.equations._factorization import Report as Report
    from neurodyn.equations._lowrank import hankel_singular_values as hankel_singular_values
    from neurodyn.equations._lowrank import lyapunov_with_residual as lyapunov_with_residual
    from neurodyn.equations._lowrank import solve_lyapunov_lowrank as solve_lyapunov_lowrank
    from neurodyn.equations._lowrank import solve_sylvester_lowrank as solve_sylvester_lowrank
    from neurodyn.equations._lowrank import sylvester_with_residual as sylvester_with_residual
    from neurodyn.equations._operator import Operator as Operator
    from neurodyn.equations._reduction import ReducedModel as ReducedModel
    from neurodyn.equations._reduction import balanced_truncation as balanced_truncation
    from neurodyn.equations._reduction import split_modes as split_modes
    from neurodyn.equations._riccati import discrete_riccati_gain as discrete_riccati_gain
    from neurodyn.equations._riccati import riccati_gain as riccati_gain
    from neurodyn.equations._riccati import solve_discrete_riccati as solve_discrete_riccati
    from neurodyn.equations._riccati import solve_riccati as solve_riccati
    from neurodyn.equations._roth import SolutionSet as SolutionSet
    from neurodyn.equations._roth import roth as roth
else:
    __getattr__, __dir__, __all__ = lazy_names(
        globals(),
        public={
            "._api": (
                "factor_generalized_sylvester factor_lyapunov factor_stein factor_sylvester "
                "solve_generalized_sylvester solve_lyapunov solve_stein solve_sylvester"
            ),
            "._factorization": "Factorization Report",
            "._lowrank": "hankel_singular_values solve_lyapunov_lowrank solve_sylvester_lowrank",
            "._reduction": "ReducedModel balanced_truncation",
            "._riccati": "discrete_riccati_gain riccati_gain solve_discrete_riccati solve_riccati",
            "._roth": "SolutionSet roth",
        },
        shared={
            "._api": "solve_stack",
            "._dense": "riccati",
            "._dense.doubling": "Doubling double new_doubling",
            "._lowrank": "lyapunov_with_residual sylvester_with_residual",
            "._operator": "Operator",
            "._reduction": "split_modes",
        },
    )
