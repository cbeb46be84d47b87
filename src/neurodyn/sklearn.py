"""The static online models as scikit-learn regressors, for pipelines and searches.

`partial_fit` learns rows in their order, as a `Learner` does, and the way they are split into
calls makes no difference. `fit` starts afresh, takes its scaling from all the rows, and shuffles
them, so sorted data do no harm.
"""

import abc
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from neurodyn import models
from neurodyn._checks import Array, as_count
from neurodyn._signals.scaling import standardized
from neurodyn.online import Learner, Model, Rule, rules

try:
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data
except ImportError as error:
    raise ModuleNotFoundError(
        "neurodyn.sklearn needs scikit-learn 1.6 or later: pip install 'neurodyn[sklearn]'."
    ) from error

__all__ = [
    "GrowingRegressor",
    "LinearRegressor",
    "NetworkRegressor",
    "OnlineRegressor",
    "RBFRegressor",
    "WaveletRegressor",
]

_UPDATES_WANTED, _MOST_PASSES = 4000, 10
_SEEDS = 2**31 - 1


class OnlineRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator, abc.ABC):
    """What the regressors share. A subclass stores its parameters and defines `describe`.

    Parameters
    ----------
    rule : Rule, optional
        By default, RLS that forgets nothing if the model is linear in its weights, else Kalman.
    passes : int, optional
        How often `fit` goes through the rows. By default once, but up to ten times for a small
        data set and a model that is nonlinear in its weights.
    random_state : int, RandomState or None
        Decides the order in which `fit` takes the rows, and a network's first weights.

    Attributes
    ----------
    learner_ : Learner
        The learner itself, to inspect, save or export.
    """

    rule: Rule | None
    passes: int | None
    random_state: Any

    @abc.abstractmethod
    def describe(self, n_inputs: int, n_outputs: int) -> Model:
        """Return the model for data of this shape."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from these rows alone."""
        xs, ys, flat = self._checked(X, y, reset=True)
        model, scaling, start = self.describe(xs.shape[1], ys.shape[1]), None, None
        order = check_random_state(self.random_state)
        if model.scaled:
            scaling = model.choose_scaling(xs, ys)
            rows = order.permutation(len(xs))[:_UPDATES_WANTED]
            sample = standardized(xs[rows], scaling.x_offset, scaling.x_scale)
            model = model.fitted_to(sample)
            targets = standardized(ys[rows], scaling.y_offset, scaling.y_scale)
            start = model.weights_for(sample, targets)
        # Shuffled rows are no stream, and have no faults that end.
        rule = self._rule_for(model)
        learner = Learner(model, rule, weights=start, scaling=scaling, recover=False)
        usual = 1 if model.linear else min(math.ceil(_UPDATES_WANTED / len(xs)), _MOST_PASSES)
        for _ in range(usual if self.passes is None else as_count(self.passes, "passes")):
            rows = order.permutation(len(xs))
            learner.run(xs.take(rows, axis=0), ys.take(rows, axis=0))
        self.learner_, self._flat = learner, flat
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Go on learning from these rows, in their order."""
        first = not self.__sklearn_is_fitted__()
        xs, ys, flat = self._checked(X, y, reset=first)
        if first:
            model = self.describe(xs.shape[1], ys.shape[1])
            learner = Learner(model, self._rule_for(model))
            learner.run(xs, ys)
            self.learner_, self._flat = learner, flat
        elif ys.shape[1] != (n_outputs := self.learner_.model.n_outputs):
            raise ValueError(f"y has {ys.shape[1]} columns, but {n_outputs} were learnt so far.")
        else:
            self.learner_.run(xs, ys)
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Return a prediction for each row, and learn nothing."""
        check_is_fitted(self)
        outputs = self.learner_.predict(validate_data(self, X, reset=False, dtype=np.float64))
        return outputs if self._flat else outputs.reshape(len(outputs), -1)

    def _checked(self, X: Any, y: Any, *, reset: bool) -> tuple[Array, Array, bool]:
        options = {"dtype": np.float64, "multi_output": True, "y_numeric": True}
        xs, ys = validate_data(self, X, y, reset=reset, **options)
        return xs, np.asarray(ys, np.float64).reshape(len(xs), -1), ys.ndim == 1

    def _rule_for(self, model: Model) -> Rule:
        if self.rule is not None:
            return self.rule
        return rules.RLS(forgetting=1.0) if model.linear else rules.Kalman()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "learner_")


class LinearRegressor(OnlineRegressor):
    """`neurodyn.models.Linear`: with the default rule, least squares on all the rows so far.

    Examples
    --------
    >>> x = np.arange(20.0)[:, None]
    >>> y = 2 * x[:, 0] + 5
    >>> line = LinearRegressor().partial_fit(x[:10], y[:10]).partial_fit(x[10:], y[10:])
    >>> line.coef_.round(8), round(line.intercept_, 8)
    (array([2.]), 5.0)
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        rule: Rule | None = None,
        passes: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.rule, self.passes, self.random_state = rule, passes, random_state

    def describe(self, n_inputs: int, n_outputs: int) -> Model:
        """Return the model for data of this shape."""
        return models.Linear(n_inputs, bias=self.fit_intercept, n_outputs=n_outputs)

    @property
    def coef_(self) -> Array:
        """The weight of each feature; a row for each target if `y` had columns."""
        weights = self._weights()[:, : self.n_features_in_]
        return weights[0] if self._flat else weights

    @property
    def intercept_(self) -> Any:
        """The constant term of each target."""
        bias = self._weights()[:, self.n_features_in_ :].sum(axis=1)
        return float(bias[0]) if self._flat else bias

    def _weights(self) -> Array:
        check_is_fitted(self)
        return self.learner_.weights.reshape(self.learner_.model.n_outputs, -1)


class WaveletRegressor(OnlineRegressor):
    """`neurodyn.models.WaveletNeuron`, a sum of one learnt function for each feature.

    With `double`, it is the `DoubleWaveletNeuron`, which learns a function of that sum too.
    """

    def __init__(
        self,
        n_wavelets: int = 20,
        *,
        layout: str = "grid",
        double: bool = False,
        rule: Rule | None = None,
        passes: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_wavelets, self.layout, self.double = n_wavelets, layout, double
        self.rule, self.passes, self.random_state = rule, passes, random_state

    def describe(self, n_inputs: int, n_outputs: int) -> Model:
        """Return the model for data of this shape."""
        kind = models.DoubleWaveletNeuron if self.double else models.WaveletNeuron
        return kind(n_inputs, self.n_wavelets, layout=self.layout, n_outputs=n_outputs)


class RBFRegressor(OnlineRegressor):
    """`neurodyn.models.RBF`, Gaussian bells at centres that k-means places."""

    def __init__(
        self,
        n_centres: int = 50,
        *,
        width: float | None = None,
        rule: Rule | None = None,
        passes: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_centres, self.width = n_centres, width
        self.rule, self.passes, self.random_state = rule, passes, random_state

    def describe(self, n_inputs: int, n_outputs: int) -> Model:
        """Return the model for data of this shape."""
        return models.RBF(n_inputs, self.n_centres, width=self.width, n_outputs=n_outputs)


class GrowingRegressor(OnlineRegressor):
    """`neurodyn.models.GrowingNetwork`; ``learner_.structure`` shows the nodes that it chose."""

    def __init__(
        self,
        order: int = 8,
        *,
        basis: str = "legendre",
        product_order: int = 0,
        ridge: float = 1e-3,
        rule: Rule | None = None,
        passes: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.order, self.basis, self.product_order, self.ridge = order, basis, product_order, ridge
        self.rule, self.passes, self.random_state = rule, passes, random_state

    def describe(self, n_inputs: int, n_outputs: int) -> Model:
        """Return the model for data of this shape."""
        return models.GrowingNetwork(
            n_inputs,
            basis=self.basis,
            order=self.order,
            product_order=self.product_order,
            ridge=self.ridge,
            n_outputs=n_outputs,
        )


class NetworkRegressor(OnlineRegressor):
    """`neurodyn.networks.mlp`, a small layered network, by default with a linear bypass."""

    def __init__(
        self,
        hidden: Sequence[int] = (12,),
        *,
        activation: str = "tanh",
        bypass: bool = True,
        rule: Rule | None = None,
        passes: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.hidden, self.activation, self.bypass = hidden, activation, bypass
        self.rule, self.passes, self.random_state = rule, passes, random_state

    def describe(self, n_inputs: int, n_outputs: int) -> Model:
        """Return the model for data of this shape."""
        from neurodyn.networks import mlp

        seed = int(check_random_state(self.random_state).randint(_SEEDS))
        settings: dict[str, Any] = {"bypass": self.bypass, "activation": self.activation}
        return mlp(n_inputs, self.hidden, n_outputs, seed=seed, **settings)
