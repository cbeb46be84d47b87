"""pandas in, pandas out, without importing pandas for users who have not."""

import sys
from collections.abc import Sequence
from typing import Any, Literal

from neurodyn._checks import Array


def is_labelled(value: object) -> bool:
    """Tell whether `value` is a pandas Series or DataFrame."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)


def column_names(data: Any, *, one_sample: bool = False) -> list[str] | None:
    """Return as text the columns of a DataFrame, or the labels of a Series that is `one_sample`."""
    if not is_labelled(data) or (data.ndim == 1 and not one_sample):
        return None
    return [str(each) for each in data.axes[-1]]


def match_columns(
    data: Any,
    names: Sequence[Any] | None,
    name: str,
    *,
    one_sample: bool = False,
    otherwise: Literal["keep", "select", "refuse"],
) -> Any:
    """Return `data` with its channels in the order of `names`, which are compared as text.

    It comes back as it is if it has no `column_names`, if they are in order, or if `names` is None.

    Parameters
    ----------
    otherwise : {"keep", "select", "refuse"}
        What to do if it has not just those names: keep it, to be matched by position, unless a
        known name has moved; select the named channels, or keep it if it has none of them; or
        raise ValueError.
    """
    own = column_names(data, one_sample=one_sample)
    if own is None or names is None or own == (wanted := [str(each) for each in names]):
        return data
    places = column_places(own, wanted)
    if places is not None and (len(own) == len(wanted) or otherwise == "select"):
        return data.take(places, axis=data.ndim - 1)
    known = set(wanted)
    if otherwise == "select" and known.isdisjoint(own):
        return data
    is_moved = (a != b and a in known for a, b in zip(own, wanted, strict=True))
    if otherwise == "keep" and (len(own) != len(wanted) or not any(is_moved)):
        return data
    absent = [each for each in wanted if each not in own]
    found = f"no column {absent[0]!r}" if absent else f"the columns {', '.join(own)}"
    raise ValueError(f"{name} has {found}, but needs the columns {', '.join(wanted)}.")


def column_places(own: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """Return where each of `wanted` is in `own`, or None unless each stands once in both."""
    chosen = set(wanted)
    places = {each: place for place, each in enumerate(own) if each in chosen}
    if not len(places) == len(wanted) == sum(each in chosen for each in own):
        return None
    return [places[each] for each in wanted]


def labelled_like(values: Array, template: Any, *, skip: int = 0) -> Any:
    """Give `values` the index of `template` from row `skip`, and its names where they fit.

    If `template` is not a pandas object, `values` come back as they are.
    """
    if not is_labelled(template):
        return values
    pandas = sys.modules["pandas"]
    index = template.index[skip : skip + len(values)]
    names = [template.name] if template.ndim == 1 else template.columns
    if values.ndim == 1:
        return pandas.Series(values, index, name=names[0] if len(names) == 1 else None)
    fits = template.ndim == 2 and len(names) == values.shape[1]
    return pandas.DataFrame(values, index, names if fits else None)
