"""Users' files: tables, matrices, problem files and saved state.

Names load on first use, because a command's start-up time should not pay for formats that it does
not touch.
"""

from typing import TYPE_CHECKING

from neurodyn._lazy import lazy_names

if TYPE_CHECKING:
    from neurodyn.io.c_export import export_c as export_c
    from neurodyn.io.matrices import check_matrix_path as check_matrix_path
    from neurodyn.io.matrices import pick as pick
    from neurodyn.io.matrices import read_matrices as read_matrices
    from neurodyn.io.matrices import read_matrix as read_matrix
    from neurodyn.io.matrices import write_matrices as write_matrices
    from neurodyn.io.paths import check_outputs as check_outputs
    from neurodyn.io.problems import read_problem as read_problem
    from neurodyn.io.reading import read_chunks as read_chunks
    from neurodyn.io.reading import read_table as read_table
    from neurodyn.io.saving import load as load
    from neurodyn.io.saving import save as save
    from neurodyn.io.stacks import read_stack_chunks as read_stack_chunks
    from neurodyn.io.stacks import read_stacks as read_stacks
    from neurodyn.io.stacks import stack_columns as stack_columns
    from neurodyn.io.stacks import write_stacks as write_stacks
    from neurodyn.io.table import Table as Table
    from neurodyn.io.timeline import Timeline as Timeline
    from neurodyn.io.writing import check_table_path as check_table_path
    from neurodyn.io.writing import table_writer as table_writer
    from neurodyn.io.writing import write_table as write_table
else:
    __getattr__, __dir__, __all__ = lazy_names(globals())
