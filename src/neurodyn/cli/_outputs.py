"""The files that a command will write: checked before its work, so that none of that is lost."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from neurodyn import io

Given = str | Path | None


def check_outputs(
    inputs: Sequence[Any],
    *,
    tables: Sequence[Given] = (),
    figures: Sequence[Given] = (),
    others: Sequence[Given] = (),
    save: Given = None,
    resume: Given = None,
) -> None:
    """Raise unless each can be written, and replaces no input. Only `save` may be `resume`."""
    io.check_outputs([*tables, *figures, *others, save], inputs=inputs)
    io.check_outputs([*tables, *figures, *others], inputs=[resume])
    for path in tables:
        io.check_table_path(path)
    for path in filter(None, figures):
        from neurodyn.plots.canvas import check_figure_path

        check_figure_path(path)


def save_figure(figure: Any, path: str | Path) -> None:
    """Do as `canvas` does. Only a command that draws should wait for Matplotlib to load."""
    from neurodyn.plots import canvas

    canvas.save_figure(figure, path)
