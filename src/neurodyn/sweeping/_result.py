"""What a sweep returns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from neurodyn._checks import as_choice
from neurodyn.sweeping._grid import FAILURE, SEED, WARNING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PANELS = 4


class JobOutcome(NamedTuple):
    """What became of the job in one row. The last two are empty if all went well."""

    row: int
    results: dict[str, Any]
    warning: str = ""
    failure: str = ""


class Sweep:
    """The rows of a sweep, in the order of its grid.

    Attributes
    ----------
    table : DataFrame
        A row for each job: its settings, then its results. If any job warned or failed, the columns
        ``warning`` and ``failure`` say how; they are empty in the other rows.
    settings, results : list of str
        The names of those columns. A result that shares a setting's name ends in ``_result``.
    n_failed, n_resumed : int
        How many jobs failed, and how many rows came from the journal.
    """

    def __init__(
        self, settings: Mapping[str, list[Any]], outcomes: Sequence[JobOutcome], n_resumed: int = 0
    ) -> None:
        import pandas

        columns, self.settings = dict(settings), list(settings)
        for name in dict.fromkeys(name for each in outcomes for name in each.results):
            column = name
            while column in columns or column in (WARNING, FAILURE):
                column += "_result"
            columns[column] = [each.results.get(name) for each in outcomes]
        self.results = list(columns)[len(settings) :]
        notes = {
            WARNING: [each.warning for each in outcomes],
            FAILURE: [each.failure for each in outcomes],
        }
        self.table = pandas.DataFrame(columns | {k: some for k, some in notes.items() if any(some)})
        self.n_failed, self.n_resumed = sum(map(bool, notes[FAILURE])), n_resumed

    def troubles(self) -> Iterator[str]:
        """Yield a sentence on the jobs that warned, and one on those that failed, if any did."""
        for column, verb in ((WARNING, "warned"), (FAILURE, "failed")):
            if column in self.table:
                rows = self.table[self.table[column] != ""]
                first = ", ".join(f"{name}={rows[name].iloc[0]}" for name in self.settings)
                count = f"{len(rows):,} of {len(self.table):,}"
                yield f"{count} jobs {verb}. The first, with {first}: {rows[column].iloc[0]}"

    def summary(self) -> Any:
        """Return a DataFrame of each result's mean and standard deviation over the seeds.

        It has a row for each combination of the other settings. ``runs`` counts the jobs that did
        not fail, which are the only ones averaged.
        """
        import pandas

        names = [name for name in self.settings if name != SEED]
        keys = [self.table[name] for name in names] or [pandas.Series(0, self.table.index)]
        numbers = self._numbers()
        worked = self.table.get(FAILURE, pandas.Series("", self.table.index)) == ""
        groups = numbers.groupby(keys, sort=False, dropna=False)
        columns = {"runs": worked.groupby(keys, sort=False, dropna=False).sum()}
        for name in numbers:
            columns |= {f"{name}_mean": groups[name].mean(), f"{name}_std": groups[name].std()}
        return pandas.DataFrame(columns).reset_index(drop=not names)

    def plot(self, y: str | Sequence[str] | None = None, x: str | None = None) -> "Figure":
        """Draw results against a setting, with a line for each combination of the others.

        Over several seeds, a line is the median and its band runs from the 10th to the 90th
        percentile.

        Parameters
        ----------
        y : str or list of str, optional
            The results to draw. By default, the first four that are numbers.
        x : str, optional
            By default the setting with the most values, and one of numbers if there is one.
        """
        from neurodyn.plots import plot_sweep

        numbers = self._numbers()
        if numbers.columns.empty:
            raise ValueError("No result is a real number, so there is nothing to draw.")
        wanted = [y] if isinstance(y, str) else y or numbers.columns[:_MOST_PANELS]
        shown = [as_choice(name, "y", list(numbers)) for name in wanted]
        counts = {name: self.table[name].nunique(dropna=False) for name in self.settings}
        varied = [name for name in self.settings if name != SEED and counts[name] > 1]
        if x is None:
            x = max(
                varied or self.settings[-1:],
                key=lambda name: (self.table[name].dtype.kind in "iuf", counts[name]),
            )
        others = [name for name in varied if name != x]
        return plot_sweep(self.table[as_choice(x, "x", counts)], numbers[shown], self.table[others])

    def _numbers(self) -> Any:
        results = self.table[self.results]
        real = [
            name
            for name, column in results.items()
            if column.dtype.kind in "biuf" or set(map(type, column.dropna())) == {bool}
        ]
        return results[real].astype(float)

    def __repr__(self) -> str:
        return repr(self.table)
