"""Everything that an expression can do: nothing else is within a problem file's reach.

A value is a matrix, or a stack of them on a leading axis of times. A number is a 1 x 1 matrix.
"""

import ast
import math
from collections.abc import Callable

import numpy as np

from neurodyn._checks import Array
from neurodyn._memory import check_fits


def is_number(value: Array) -> bool:
    """Say whether a value is 1 x 1."""
    return value.shape[-2:] == (1, 1)


def size(value: Array) -> str:
    """Describe the size of a value."""
    return f"{value.shape[-2]} x {value.shape[-1]}"


def blocks(rows: list[list[Array]]) -> Array:
    """Join numbers or matrices into one matrix."""
    parts = [part for row in rows for part in row]
    heights = [{part.shape[-2] for part in row} for row in rows]
    widths = {sum(part.shape[-1] for part in row) for row in rows}
    if any(len(each) != 1 for each in [*heights, widths]):
        raise ValueError("its rows do not line up")
    shape = sum(max(each) for each in heights), max(widths)
    joined, top = np.empty(_reserve(*shape, *parts) + shape, np.result_type(*parts)), 0
    for row in rows:
        left = 0
        for part in row:
            joined[..., top : top + part.shape[-2], left : left + part.shape[-1]] = part
            left += part.shape[-1]
        top += row[0].shape[-2]
    return joined


def _reserve(rows: int, columns: int, *operands: Array) -> tuple[int, ...]:
    """Refuse a result that would not fit in memory, and return its leading shape."""
    leading = max((operand.shape[:-2] for operand in operands), default=())
    check_fits(64.0 * math.prod(leading) * rows * columns, f"a {rows} x {columns} matrix", "")
    return leading


def _entrywise(function: Callable[..., Array], count: int = 1) -> Callable[..., Array]:
    def apply(*values: Array) -> Array:
        if len(values) != count:  # one more would be taken as NumPy's output argument
            raise TypeError
        if len({value.shape[-2:] for value in values} - {(1, 1)}) > 1:
            raise ValueError(f"the sizes {' and '.join(map(size, values))} differ")
        result = function(*values)
        return result.astype(np.float64) if result.dtype.kind == "b" else result

    return apply


def _multiply(left: Array, right: Array) -> Array:
    # MATLAB and NumPy disagree on this sign, so either meaning would silently mislead someone.
    if not (is_number(left) or is_number(right)):
        raise ValueError("* is for numbers; between matrices write A @ B, or hadamard(A, B)")
    return left * right


def _divide(left: Array, right: Array) -> Array:
    if not is_number(right):
        raise ValueError("/ divides by a number; for a matrix write inv(A) or solve(A, B)")
    return left / right


def _power(base: Array, exponent: Array) -> Array:
    if not (is_number(base) and is_number(exponent)):
        raise ValueError("a power is for numbers; for a matrix write A @ A, or pow(A, 2) by entry")
    return base**exponent


def _product(left: Array, right: Array) -> Array:
    if left.shape[-1] != right.shape[-2]:
        raise ValueError(f"a {size(left)} matrix cannot multiply a {size(right)} one")
    _reserve(left.shape[-2], right.shape[-1], left, right)
    return left @ right


def _kron(left: Array, right: Array) -> Array:
    shape = left.shape[-2] * right.shape[-2], left.shape[-1] * right.shape[-1]
    leading = _reserve(*shape, left, right)
    return (left[..., :, None, :, None] * right[..., None, :, None, :]).reshape(*leading, *shape)


def _filled(make: Callable[[int, int], Array]) -> Callable[..., Array]:
    def build(rows: Array, columns: Array | None = None) -> Array:
        counts = [rows, rows if columns is None else columns]
        if not all(
            n.shape == (1, 1) and n.dtype.kind == "f" and n >= 1 and n % 1 == 0 for n in counts
        ):
            raise ValueError("a size must be a constant whole number above 0")
        height, width = (int(n.item()) for n in counts)
        _reserve(height, width)
        return make(height, width)

    return build


def _diagonal(first: Array, *others: Array) -> Array:
    column = blocks([[each] for each in (first, *others)])
    if column.shape[-1] != 1:
        raise ValueError("diag takes numbers or a column")
    _reserve(column.shape[-2], column.shape[-2], column)
    return column * np.eye(column.shape[-2])


def _square(matrix: Array) -> Array:
    if matrix.shape[-1] != matrix.shape[-2]:
        raise ValueError(f"a {size(matrix)} matrix is not square")
    return matrix


def _solve(matrix: Array, right: Array) -> Array:
    if _square(matrix).shape[-1] != right.shape[-2]:
        raise ValueError(f"the sizes {size(matrix)} and {size(right)} do not make a linear system")
    return np.linalg.solve(matrix, right)


def _exponential(matrix: Array) -> Array:
    from scipy.linalg import expm

    return expm(_square(matrix))


def _ordered(function: Callable[..., Array]) -> Callable[..., Array]:
    def apply(left: Array, right: Array) -> Array:
        if "c" in (left.dtype.kind, right.dtype.kind):
            raise ValueError("complex numbers have no order")
        return function(left, right)

    return _entrywise(apply, 2)


_SAME_NAME = "sin cos tan sinh cosh tanh exp log log10 sqrt abs sign floor ceil real imag conj"
FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: _entrywise(getattr(np, name)) for name in _SAME_NAME.split()},
    **{name: _entrywise(getattr(np, name)) for name in ("asin", "acos", "atan")},
    "atan2": _ordered(np.atan2),
    "min": _ordered(np.minimum),
    "max": _ordered(np.maximum),
    "pow": _entrywise(np.power, 2),
    "hadamard": _entrywise(np.multiply, 2),
    "where": _entrywise(np.where, 3),
    "eye": _filled(np.eye),
    "zeros": _filled(lambda *shape: np.zeros(shape)),
    "ones": _filled(lambda *shape: np.ones(shape)),
    "diag": _diagonal,
    "kron": _kron,
    "trace": lambda matrix: np.linalg.trace(_square(matrix))[..., None, None],
    "inv": lambda matrix: np.linalg.inv(_square(matrix)),
    "solve": _solve,
    "expm": _exponential,
}
OPERATORS: dict[type[ast.AST], Callable[..., Array]] = {
    ast.Add: _entrywise(np.add, 2),
    ast.Sub: _entrywise(np.subtract, 2),
    ast.Mult: _multiply,
    ast.Div: _divide,
    ast.Mod: _ordered(np.mod),
    ast.Pow: _power,
    ast.MatMult: _product,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    ast.Lt: _ordered(np.less),
    ast.LtE: _ordered(np.less_equal),
    ast.Gt: _ordered(np.greater),
    ast.GtE: _ordered(np.greater_equal),
}
TRANSPOSES: dict[str, Callable[[Array], Array]] = {
    "T": lambda matrix: matrix.mT,
    "H": lambda matrix: matrix.mT.conj(),
}
