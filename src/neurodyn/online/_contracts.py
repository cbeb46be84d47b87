"""What a model and a rule must offer, so that any model works with any rule.

Each comes in two parts. The *description* is a frozen dataclass of settings, derived from `Model`
or `Rule`. Its ``start`` method makes the *kernel*: a NamedTuple of arrays and numbers whose methods
are compiled. Those methods neither allocate nor raise. A kernel with state also has a plain method
``memory()``, which returns views, by name, of all that lasts from one sample to the next.

These are all the members of a kernel that anything looks for. Compiled methods are described at the
functions of the same names below.

=============  ======  ==========  ===============================================================
Member         Of      Kind        Needed
=============  ======  ==========  ===============================================================
`evaluate`     model   compiled    Always
`respond`      model   compiled    To predict sooner than `evaluate` does
`advance`      model   compiled    If it has a state
`shift`        model   compiled    If it is `recurrent`
`constrain`    model   compiled    If not all weights are allowed
`observe`      model   compiled    If it keeps statistics of the targets
``inherit``    model   plain       To take settings from the kernel that a new scaling replaces
``synapses``   model   plain       For `PerSynapse`: its groups of weights, and their features
``bias``       model   field       If it is a `regression`
`update`       rule    compiled    Always
`repeat`       rule    compiled    For reuse and a posteriori outputs
`recover`      rule    compiled    If it `is_bounded`, and can start afresh
`must_split`   rule    compiled    If it `shares_covariance`
``assume``     rule    plain       To take over the covariance of a growing network's exact fit
``forgetting`` rule    field       To have a growing network discount its sums alike
``memory``     either  plain       If it has a state
=============  ======  ==========  ===============================================================
"""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import generic, specialize
from neurodyn.online._scaling import Scaling

F = TypeVar("F", bound=Callable[..., Any])


class Model(abc.ABC):
    """The description of something that predicts, with derivatives by its weights.

    Attributes
    ----------
    n_inputs, n_outputs : int
    linear : bool
        The outputs are the Jacobian times the weights, and the Jacobian is free of the weights.
    regression : bool
        The Jacobian is the inputs, each in its own unit, and then a one if the kernel's `bias` is
        True. Rules may centre and scale them.
    separable : bool
        Each output has its own consecutive, equal share of the weights, and its row of the
        Jacobian covers only that share. The cost then grows linearly with the outputs.
    shares_features : bool
        The model is separable, and all rows of its Jacobian are always the same.
    scaled : bool
        The model works on data of unit size, so a learner scales them by `choose_scaling`.
    allows_complex : bool
    recurrent : bool
        The model has a state that depends on the weights.
    clip : float
        The size at which data are cut off under a fixed scaling.
    """

    n_inputs: int
    n_outputs: int
    linear: ClassVar[bool] = False
    regression: ClassVar[bool] = False
    separable: ClassVar[bool] = False
    shares_features: ClassVar[bool] = False
    scaled: ClassVar[bool] = False
    allows_complex: ClassVar[bool] = False
    recurrent: ClassVar[bool] = False
    clip: ClassVar[float] = np.inf

    @abc.abstractmethod
    def initial_weights(self) -> Array:
        """Return a new vector of the weights to start from, the same at every call."""

    @abc.abstractmethod
    def start(self, dtype: Any) -> Any:
        """Return a kernel that has seen no sample."""

    def weight_spread(self) -> Array | None:
        """Return how far each weight may lie from its start, or None if that depends on units."""
        return np.ones(len(self.initial_weights()))

    def input_limit(self) -> float:
        """Return the size beyond which a scaled input counts as out of range."""
        return 6.0

    def target_limit(self) -> float:
        """Return the size beyond which a scaled target counts as out of range."""
        return 6.0

    def choose_scaling(self, xs: Array, ys: Array) -> Scaling:
        """Return the scaling that suits these recent samples, one to a row."""
        return Scaling.standardizing(xs, ys)

    def fitted_to(self, xs: Array) -> "Model":
        """Return the model to start again with, given the recent inputs in a new scaling."""
        return self

    def weights_for(self, xs: Array, ys: Array) -> Array | None:
        """Return weights to start from that suit these scaled samples, or None for the usual."""
        return None

    def review(self, engine: Any) -> int:
        """Change a running model's structure, and return the samples to wait, or 0 for ever."""
        return 0

    def structure(self, with_engine: Callable[..., Any]) -> Any:
        """Return what `Learner.structure` shows.

        ``with_engine(f, ...)`` calls ``f(engine, ...)`` between two samples, whole or not at all.
        """
        raise AttributeError(f"{type(self).__name__} has a fixed structure.")


class Layout(NamedTuple):
    """What a rule is told of the weights that it will update.

    They form `n_blocks` independent blocks of `width` weights, and each block serves `n_rows`
    outputs. There is one block unless the model is separable. A rule that `shares_covariance` may
    instead get one `shared` block: its rows are all equal, and each has `width` weights of its own.
    """

    n_blocks: int
    n_rows: int
    width: int
    dtype: Any
    start: Array  # the first weights, in rows of `width`
    spread: Array | None  # `Model.weight_spread`, likewise
    linear: bool
    recurrent: bool
    model: Any  # the model's kernel
    raw_columns: bool  # it is a regression on data of any size and offset
    shared: bool = False


class Rule(abc.ABC):
    """The description of a way to move weights.

    Attributes
    ----------
    remedy : str
        What a user is told to try when learning diverges.
    """

    remedy: ClassVar[str] = "Lower the rule's step size."

    @abc.abstractmethod
    def start(self, layout: Layout) -> Any:
        """Return a kernel that has seen no sample."""

    def is_bounded(self) -> bool:
        """Tell whether the rule is sure not to diverge on a model that is linear in its weights."""
        return False

    def is_self_tuning(self) -> bool:
        """Tell whether the rule takes its pace from the data, and so is no published formula.

        A learner may then go back on what a fault in the data has taught it.
        """
        return False

    def shares_covariance(self) -> bool:
        """Tell whether outputs with the same features can form one `Layout.shared` block."""
        return False


def optional(stub: F) -> F:
    """Like `generic`, but do nothing and return False where the class lacks the method."""

    def nothing(*arguments: Any) -> bool:
        return False

    def choose(part: Any, *rest: Any) -> Any:
        return getattr(getattr(part, "instance_class", None), stub.__name__, nothing)

    specialize(stub)(choose)
    return stub


def call_if_present(part: object, method: str, *arguments: Any) -> Any:
    """Do in plain Python what an `optional` stub does when compiled."""
    return hasattr(part, method) and getattr(part, method)(*arguments)


@generic
def evaluate(model: Any, weights: Array, x: Array, outputs: Array, jacobian: Array) -> None:
    """Fill all of `outputs` and of `jacobian`, one row for each output, and commit nothing."""
    model.evaluate(weights, x, outputs, jacobian)


@optional
def respond(model: Any, weights: Array, x: Array, outputs: Array, jacobian: Array) -> bool:
    """Fill only `outputs`, if that is quicker than `evaluate`, and return True."""
    return call_if_present(model, "respond", weights, x, outputs, jacobian)


@optional
def advance(model: Any, x: Array, targets: Array, outputs: Array) -> None:
    """Commit the last evaluation, once for each sample. A missing target is NaN."""
    call_if_present(model, "advance", x, targets, outputs)


@optional
def constrain(model: Any, weights: Array) -> None:
    """Bring weights that were just updated back into their allowed set."""
    call_if_present(model, "constrain", weights)


@optional
def observe(model: Any, targets: Array) -> None:
    """Take note of the targets of the last evaluation, when they are about to be learnt."""
    call_if_present(model, "observe", targets)


@optional
def shift(model: Any, change: Array) -> None:
    """Move the state by its derivatives times this change of the weights."""
    call_if_present(model, "shift", change)


@generic
def update(rule: Any, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
    """Move one block of weights to reduce `errors`, which are target minus output.

    A missing target has zero for its error and its row. The rule may overwrite `errors`.
    """
    rule.update(block, weights, jacobian, errors)


@generic
def repeat(rule: Any, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
    """Step again on the same sample, in proportion to `errors`, leaving the rule's memory alone."""
    rule.repeat(block, weights, jacobian, errors)


@optional
def recover(rule: Any, excess: float) -> bool:
    """Tell whether to start afresh, an output having `excess` times the largest target's power.

    A bounded rule gets there only if its first inputs were so faint that it fitted noise.
    """
    return call_if_present(rule, "recover", excess)


@optional
def must_split(rule: Any, targets: Array) -> bool:
    """Tell whether the outputs of a shared block need a block each before they learn these."""
    return call_if_present(rule, "must_split", targets)
