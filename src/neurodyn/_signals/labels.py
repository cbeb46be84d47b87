"""pandas in, pandas out, without importing pandas for users who have not."""

import sys
from typing import Any

from neurodyn._checks import Array


def is_labelled(value: object) -> bool:
    """Tell whether `value` is a pandas Series or DataFrame."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)


def reordered(data: Any, own: list[Any], names: list[Any]) -> Any:
    """Return a pandas row or table, whose channels are called `own`, in the order of `names`.

    If those are not the same names, each once, return None.
    """
    if own == names:
        return data
    places = {name: place for place, name in enumerate(own)}
    if places.keys() != set(names) or not len(places) == len(own) == len(names):
        return None
    return data.take([places[name] for name in names], axis=data.ndim - 1)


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
