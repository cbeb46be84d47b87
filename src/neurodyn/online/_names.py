"""The order of a learner's pandas columns, so that the same names in another order still fit."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from neurodyn._signals.labels import is_labelled, reordered

Names = list[str] | None


def as_names(names: Sequence[str] | None, name: str, count: int) -> Names:
    """Return a user's names for `count` channels."""
    if names is None:
        return None
    if isinstance(names, set | frozenset) or not isinstance(names, Iterable):
        raise TypeError(f"{name} must be a list of names, not {names!r}.")
    listed = [names] if isinstance(names, str) else [str(each) for each in names]
    if len(listed) != count:
        raise ValueError(f"{name} has {len(listed)} names, but the model needs {count}.")
    if len(set(listed)) < count:
        raise ValueError(f"{name} must all differ, but are {listed}.")
    return listed


class Order(NamedTuple):
    """The names of the inputs and of the outputs, once known."""

    inputs: Names
    outputs: Names

    def noting(self, x: Any, y: Any, *, one_sample: bool) -> "Order":
        """Return the order with any names that it lacks taken from these data."""
        return Order(
            self.inputs or _names_in(x, one_sample), self.outputs or _names_in(y, one_sample)
        )

    def arranged(self, x: Any, y: Any, *, one_sample: bool) -> tuple[Any, Any]:
        """Put pandas channels in this order, if they have just these names."""
        return (
            _moved(x, _names_in(x, one_sample), self.inputs),
            _moved(y, _names_in(y, one_sample), self.outputs),
        )

    def as_given(self, results: Any, y: Any, *, one_sample: bool) -> Any:
        """Undo `arranged` for results, so that each lies where its target was given."""
        return _moved(results, self.outputs, _names_in(y, one_sample))


def _names_in(values: Any, one_sample: bool) -> Names:
    """Return the columns of a DataFrame, or the labels of a Series that is `one_sample`."""
    if not is_labelled(values) or (values.ndim == 1 and not one_sample):
        return None
    return [str(each) for each in values.axes[-1]]


def _moved(values: Any, own: Names, wanted: Names) -> Any:
    ordered = reordered(values, own, wanted) if own and wanted else None
    return values if ordered is None else ordered
