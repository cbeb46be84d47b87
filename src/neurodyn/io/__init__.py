"""Users' files: tables, matrices, problem files and saved state.

Names load on first use, because a command's start-up time should not pay for formats that it does
not touch.
"""

from typing import TYPE_CHECKING

from neurodyn._lazy import lazy_names

if TYPE_CHECKING:
    from neurodyn.io._equations import StaticProblem as StaticProblem
    from neurodyn.io._export import c_file_of as c_file_of
    from neurodyn.io._export import default_name as default_name
    from neurodyn.io._export import export_c as export_c
    from neurodyn.io._export import export_mat as export_mat
    from neurodyn.io._fmu import export_fmu as export_fmu
    from neurodyn.io._paths import STANDARD_STREAM as STANDARD_STREAM
    from neurodyn.io._paths import FilePath as FilePath
    from neurodyn.io._paths import check_outputs as check_outputs
    from neurodyn.io._paths import check_suffix as check_suffix
    from neurodyn.io._paths import check_writable as check_writable
    from neurodyn.io._paths import replacing as replacing
    from neurodyn.io._paths import split_part as split_part
    from neurodyn.io._saving.archive import load as load
    from neurodyn.io._saving.archive import save as save
    from neurodyn.io._tables.matrices import check_matrix_path as check_matrix_path
    from neurodyn.io._tables.matrices import pick as pick
    from neurodyn.io._tables.matrices import read_matrices as read_matrices
    from neurodyn.io._tables.matrices import read_matrix as read_matrix
    from neurodyn.io._tables.matrices import read_stack_chunks as read_stack_chunks
    from neurodyn.io._tables.matrices import read_stacks as read_stacks
    from neurodyn.io._tables.matrices import stack_columns as stack_columns
    from neurodyn.io._tables.matrices import write_matrices as write_matrices
    from neurodyn.io._tables.matrices import write_stacks as write_stacks
    from neurodyn.io._tables.names import distinct as distinct
    from neurodyn.io._tables.reading import read_chunks as read_chunks
    from neurodyn.io._tables.reading import read_table as read_table
    from neurodyn.io._tables.series import ForecastReader as ForecastReader
    from neurodyn.io._tables.series import SeriesReader as SeriesReader
    from neurodyn.io._tables.series import choose_columns as choose_columns
    from neurodyn.io._tables.series import named_roles as named_roles
    from neurodyn.io._tables.series import read_recording as read_recording
    from neurodyn.io._tables.table import Table as Table
    from neurodyn.io._tables.table import Timeline as Timeline
    from neurodyn.io._tables.write import DELIMITERS as DELIMITERS
    from neurodyn.io._tables.write import check_table_path as check_table_path
    from neurodyn.io._tables.write import table_writer as table_writer
    from neurodyn.io._tables.write import write_table as write_table
    from neurodyn.io._toml import read_ode as read_ode
    from neurodyn.io.problems import read_problem as read_problem
else:
    __getattr__, __dir__, __all__ = lazy_names(
        globals(),
        public={
            "._export": "export_c export_mat",
            "._fmu": "export_fmu",
            "._tables.matrices": "read_matrices read_matrix read_stack_chunks read_stacks "
            "write_matrices write_stacks",
            "._tables.reading": "read_chunks read_table",
            "._saving.archive": "load save",
            "._tables.table": "Table Timeline",
            "._tables.write": "table_writer write_table",
            "._toml": "read_ode",
            ".problems": "read_problem",
        },
        shared={
            "._equations": "StaticProblem",
            "._export": "c_file_of default_name",
            "._tables.names": "distinct",
            "._paths": "check_outputs check_suffix check_writable FilePath replacing "
            "STANDARD_STREAM split_part",
            "._tables.matrices": "check_matrix_path pick stack_columns",
            "._tables.series": "choose_columns ForecastReader named_roles read_recording "
            "SeriesReader",
            "._tables.write": "check_table_path DELIMITERS",
        },
    )
