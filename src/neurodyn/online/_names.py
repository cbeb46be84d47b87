"""The order of a learner's pandas columns, so that the same names in another order still fit."""

from collections.abc import Iterable, Sequence
from typing import Any

from neurodyn._checks import Array
from neurodyn._labels import is_labelled, reordered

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


def names_in(values: Any, *, one_sample: bool) -> Names:
    """Return the columns of a DataFrame, or the labels of a Series that is `one_sample`."""
    if not is_labelled(values) or (values.ndim == 1 and not one_sample):
        return None
    return [str(each) for each in values.axes[-1]]


def arranged(values: Any, names: Names, *, one_sample: bool) -> Any:
    """Put pandas channels in the order of `names`, if they have just those names."""
    if names is None or (own := names_in(values, one_sample=one_sample)) is None:
        return values
    ordered = reordered(values, own, names)
    return values if ordered is None else ordered


def ordered_like(results: Array, targets: Any, names: Names, *, one_sample: bool) -> Array:
    """Undo `arranged` for results, so that each lies where its target was given."""
    own = names_in(targets, one_sample=one_sample)
    if not (names and own) or arranged(targets, names, one_sample=one_sample) is targets:
        return results
    return results[..., [names.index(name) for name in own]]
