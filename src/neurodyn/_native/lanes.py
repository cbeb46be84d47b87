"""A type for vectors of numbers in kernels, and the instructions on it.

``array[lanes_at(i, j)]`` reads or writes eight neighbouring float64 or complex128 entries, with no
check of bounds, and what it reads takes ``+ - * /``. LLVM maps these vectors to whatever registers
the processor has. In plain Python they are arrays, and each function's own body defines it.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from neurodyn._checks import Array
from neurodyn._native.jit import array_type

Lanes = Any
F = TypeVar("F", bound=Callable[..., Any])

LANES = 8
PANEL = 4 * LANES

_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_INTEGERS = ir.VectorType(_INT64, LANES)
_FUSED = ("contract",)
_FLAT = array_type(np.float64, 1)
_PARTS = {types.float64: 1, types.complex128: 2}


class _LanesType(types.Type):
    def __init__(self, width: int, dtype: Any) -> None:
        super().__init__(f"Lanes({width}, {dtype})")
        self.dtype, self.is_complex = dtype, dtype == types.complex128
        self.vector = ir.VectorType(ir.DoubleType(), width * (1 + self.is_complex))


class _PlaceType(types.Type):
    def __init__(self, width: int, ndim: int) -> None:
        super().__init__(f"Place({width}, {ndim})")
        self.width, self.indices = width, ir.ArrayType(_INT64, ndim)


register_model(_LanesType)(lambda owner, kind: models.PrimitiveModel(owner, kind, kind.vector))
register_model(_PlaceType)(lambda owner, kind: models.PrimitiveModel(owner, kind, kind.indices))
_LANES = _LanesType(LANES, types.float64)


def _lower(emit: Callable[..., Any], context: Any, builder: Any, call: Any, values: Any) -> Any:
    def lowered(kind: Any, value: Any) -> Any:
        if isinstance(kind, types.Array):
            return context.make_array(kind)(context, builder, value).data
        if isinstance(kind, types.Integer):
            return context.cast(builder, value, kind, types.int64)
        if isinstance(kind, types.Float):
            return _repeat(builder, value)
        return value

    emitted = emit(builder, *map(lowered, call.args, values))
    return context.get_dummy_value() if call.return_type == types.none else emitted


def _compiles_to(emit: Callable[..., Any], result: Any = _LANES) -> Callable[[F], F]:
    """Compile calls of a function to ``emit(builder, *arguments)``, in place.

    `emit` gets an array as the address of its data, and a float repeated in every lane.
    `result` is a type, or a function of the arguments' types.
    """

    def decorate(function: F) -> F:
        typer = functools.wraps(function)(
            lambda *kinds: result if isinstance(result, types.Type) else result(*kinds)
        )
        type_callable(function)(lambda _: typer)
        lower_builtin(function, types.VarArg(types.Any))(functools.partial(_lower, emit))
        return function

    return decorate


def _shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(order))(list(order)))


def _repeat(builder: Any, value: Any, count: int = LANES) -> Any:
    empty = ir.VectorType(value.type, count)(ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, value, _INT32(0)), empty, [0] * count)


def _address(builder: Any, data: Any, at: Any) -> Any:
    return builder.bitcast(builder.gep(data, [at]), _DOUBLES.as_pointer())


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    prototype = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, prototype, name)
    return builder.call(function, arguments, **options)


@_compiles_to(lambda builder, lanes: lanes)
def repeat(value: float) -> Lanes:
    """Return `value` in every lane."""
    return np.full(LANES, value)


@_compiles_to(lambda builder, data, at: builder.load(_address(builder, data, at), align=8))
def load(array: Array, at: int) -> Lanes:
    """Return a whole vector from a flat array."""
    return array[at : at + LANES].copy()


@_compiles_to(lambda builder, data, at: _repeat(builder, builder.load(builder.gep(data, [at]))))
def entry(array: Array, at: int) -> Lanes:
    """Return one entry of a flat array in every lane."""
    return np.full(LANES, array[at])


def _emit_barrier(builder: Any) -> None:
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)


@_compiles_to(_emit_barrier, types.none)
def short_loop() -> None:
    """Keep the compiler from unrolling the loop that calls this, as `store` and `load_some` do.

    On loops of a few turns, the set-up of an unrolled loop costs more than the work.
    """


def _emit_store(builder: Any, data: Any, at: Any, lanes: Any) -> None:
    _emit_barrier(builder)
    builder.store(lanes, _address(builder, data, at), align=8)


@_compiles_to(_emit_store, types.none)
def store(array: Array, at: int, lanes: Lanes) -> None:
    """Write a whole vector into a flat array."""
    array[at : at + LANES] = lanes


def _masked(builder: Any, data: Any, at: Any, count: Any) -> tuple[Any, ...]:
    _emit_barrier(builder)
    wanted = builder.icmp_signed("<", _INTEGERS(list(range(LANES))), _repeat(builder, count))
    return _address(builder, data, at), _INT32(8), wanted


def _emit_load_some(builder: Any, data: Any, at: Any, count: Any) -> Any:
    arguments = *_masked(builder, data, at, count), _DOUBLES(None)
    return _call(builder, f"llvm.masked.load.v{LANES}f64.p0", _DOUBLES, *arguments)


@_compiles_to(_emit_load_some)
def load_some(array: Array, at: int, count: int) -> Lanes:
    """Like `load`, but read only `count` entries, and give zero in the other lanes."""
    some = array[at : at + min(count, LANES)]
    return np.concatenate([some, np.zeros(LANES - len(some))])


def _emit_store_some(builder: Any, data: Any, at: Any, count: Any, lanes: Any) -> None:
    name = f"llvm.masked.store.v{LANES}f64.p0"
    _call(builder, name, ir.VoidType(), lanes, *_masked(builder, data, at, count))


@_compiles_to(_emit_store_some, types.none)
def store_some(array: Array, at: int, count: int, lanes: Lanes) -> None:
    """Like `store`, but write only `count` entries."""
    array[at : at + min(count, LANES)] = lanes[:count]


def _emit_gather(builder: Any, data: Any, indices: Any, at: Any) -> Any:
    lanes = _DOUBLES(ir.Undefined)
    for lane in range(LANES):
        index = builder.load(builder.gep(indices, [builder.add(at, _INT64(lane))]))
        value = builder.load(builder.gep(data, [builder.zext(index, _INT64)]))
        lanes = builder.insert_element(lanes, value, _INT32(lane))
    return lanes


@_compiles_to(_emit_gather)
def gather(array: Array, indices: Array, at: int) -> Lanes:
    """Return the entries of `array` that a vector's worth of `indices` point to."""
    return array[indices[at : at + LANES]]


def _emit_total(builder: Any, lanes: Any) -> Any:
    if (count := lanes.type.count) > LANES:  # complex, with the two parts in turns
        parts = [_shuffle(builder, lanes, lanes, range(first, count, 2)) for first in (0, 1)]
        return cgutils.make_anonymous_struct(builder, [_emit_total(builder, p) for p in parts])
    name, double = f"llvm.vector.reduce.fadd.v{LANES}f64", ir.DoubleType()
    return _call(builder, name, double, double(-0.0), lanes, fastmath=("reassoc",))


@_compiles_to(_emit_total, lambda lanes: lanes.dtype if lanes.vector.count <= 2 * LANES else None)
def total(lanes: Lanes) -> Any:
    """Return the sum of the lanes of one vector."""
    return lanes.sum()


def _emit_if_above(builder: Any, left: Any, right: Any, chosen: Any, other: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), chosen, other)


@_compiles_to(_emit_if_above)
def if_above(left: Lanes, right: Lanes, chosen: Lanes, other: Lanes) -> Lanes:
    """Return `chosen` where ``left > right``, and `other` elsewhere, NaNs included."""
    return np.where(left > right, chosen, other)


@_compiles_to(lambda builder, lanes: _call(builder, f"llvm.rint.v{LANES}f64", _DOUBLES, lanes))
def rounded(lanes: Lanes) -> Lanes:
    """Return the nearest whole numbers."""
    return np.rint(lanes)


def _emit_power_of_two(builder: Any, exponents: Any) -> Any:
    # Adding 2**52 leaves the biased exponent in the low bits, with no conversion to integers.
    biased = builder.fadd(exponents, _DOUBLES([2.0**52 + 1023] * LANES))
    bits = builder.shl(builder.bitcast(biased, _INTEGERS), _INTEGERS([52] * LANES))
    return builder.bitcast(bits, _DOUBLES)


@_compiles_to(_emit_power_of_two)
def power_of_two(exponents: Lanes) -> Lanes:
    """Return two to the power of whole numbers between -1022 and 1023."""
    return np.exp2(exponents)


def _emit_with_first(builder: Any, lanes: Any, first: Any) -> Any:
    return _shuffle(builder, lanes, first, [LANES, *range(1, LANES)])


@_compiles_to(_emit_with_first)
def with_first(lanes: Lanes, first: float) -> Lanes:
    """Return `lanes` with `first` in place of its first entry."""
    return np.concatenate([[first], lanes[1:]])


def _emit_folded(builder: Any, lanes: Any) -> Any:
    while (count := lanes.type.count) > LANES:
        halves = range(count // 2), range(count // 2, count)
        lanes = builder.fadd(*(_shuffle(builder, lanes, lanes, half) for half in halves))
    return lanes


@_compiles_to(_emit_folded)
def folded(panel: Lanes) -> Lanes:
    """Return the sum of the vectors in a panel."""
    return panel.reshape(-1, LANES).sum(axis=0)


def _emit_transposed(builder: Any, square: Any) -> Any:
    rows = cgutils.unpack_tuple(builder, square)
    for bit in (1, 2, 4):
        low = [lane - bit + LANES if lane & bit else lane for lane in range(LANES)]
        high = [lane + bit for lane in low]
        rows = [
            _shuffle(builder, rows[i & ~bit], rows[i | bit], high if i & bit else low)
            for i in range(LANES)
        ]
    return cgutils.pack_array(builder, rows)


@_compiles_to(_emit_transposed, types.UniTuple(_LANES, LANES))
def transposed(rows: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
    """Return the columns of the square with these eight rows."""
    return tuple(np.transpose(rows))


def _define_place(width: int) -> Callable[..., Any]:
    def place(*first: int) -> Any:
        return *first[:-1], first[-1] + np.arange(width)

    emit = functools.partial(_lower, lambda builder, *first: cgutils.pack_array(builder, first))
    type_callable(place)(lambda _: lambda i, j=None: _PlaceType(width, 1 if j is None else 2))
    lower_builtin(place, types.VarArg(types.Integer))(emit)
    return place


lanes_at = _define_place(LANES)
"""Return the index of the vector that starts at an entry and runs along a contiguous last axis."""
panel_at = _define_place(PANEL)
"""Like `lanes_at`, for four vectors that are treated as one."""


def _lanes_in(array: Any, place: Any) -> Any:
    if isinstance(place, _PlaceType) and array.dtype in (types.float64, types.complex128):
        return _LanesType(place.width, array.dtype)
    return None


def _locate(context: Any, builder: Any, call: Any, values: Any) -> Any:
    array = context.make_array(call.args[0])(context, builder, values[0])
    indices = cgutils.unpack_tuple(builder, values[1])
    first = cgutils.get_item_pointer(context, builder, call.args[0], array, indices)
    return builder.bitcast(first, _lanes_in(*call.args[:2]).vector.as_pointer())


@lower_builtin(operator.getitem, types.Array, _PlaceType)
def _lower_read(context: Any, builder: Any, call: Any, values: Any) -> Any:
    return builder.load(_locate(context, builder, call, values), align=8)


@lower_builtin(operator.setitem, types.Array, _PlaceType, _LanesType)
def _lower_write(context: Any, builder: Any, call: Any, values: Any) -> Any:
    builder.store(values[2], _locate(context, builder, call, values), align=8)
    return context.get_dummy_value()


type_callable(operator.getitem)(lambda _: _lanes_in)
type_callable(operator.setitem)(
    lambda _: lambda array, place, lanes: types.none if _lanes_in(array, place) == lanes else None
)


def _multiply_complex(builder: Any, factor: Any, lanes: Any) -> Any:
    count = lanes.type.count
    real, imaginary = (
        _shuffle(builder, factor, factor, [lane & -2 | k for lane in range(count)])
        if factor.type == lanes.type
        else _repeat(builder, builder.extract_value(factor, k), count)
        for k in (0, 1)
    )
    swapped = _shuffle(builder, lanes, lanes, [lane ^ 1 for lane in range(count)])
    signed = builder.fmul(imaginary, lanes.type([-1.0, 1.0] * (count // 2)))
    terms = builder.fmul(signed, swapped, flags=_FUSED), builder.fmul(real, lanes, flags=_FUSED)
    return builder.fadd(*terms, flags=_FUSED)


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    def result(left: Any, right: Any) -> Any:
        lanes, other = (right, left) if isinstance(right, _LanesType) else (left, right)
        if not isinstance(lanes, _LanesType):
            return None
        if lanes.is_complex:  # no quotients, and a number only as the first factor
            scales = instruction == "fmul" and isinstance(left, types.Number)
            return lanes if scales or (left == right and instruction != "fdiv") else None
        return lanes if left == right or isinstance(other, types.Float | types.Integer) else None

    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        if isinstance(call.args[0], types.Complex):
            factor = context.cast(builder, values[0], call.args[0], types.complex128)
            return _multiply_complex(builder, factor, values[1])
        if instruction == "fmul" and call.args[0] == call.args[1] and call.return_type.is_complex:
            return _multiply_complex(builder, *values)
        count = call.return_type.vector.count
        operands = [
            value
            if kind == call.return_type
            else _repeat(builder, context.cast(builder, value, kind, types.float64), count)
            for kind, value in zip(call.args, values, strict=True)
        ]
        return getattr(builder, instruction)(*operands, flags=_FUSED)

    type_callable(function)(lambda _: result)
    for pair in (_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType):
        lower_builtin(function, *pair)(lower)


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def reals(array: Array) -> Array:
    """Return a flat float64 view of a C-ordered float64 or complex128 array.

    So one loop serves real and complex arrays of any shape.
    """
    return array.reshape(-1).view(np.float64)


type_callable(reals)(
    lambda _: lambda array: _FLAT if array.dtype in _PARTS and array.layout == "C" else None
)


@lower_builtin(reals, types.Array)
def _emit_view(context: Any, builder: Any, call: Any, values: Any) -> Any:
    given = context.make_array(call.args[0])(context, builder, values[0])
    view, step = context.make_array(_FLAT)(context, builder), cgutils.intp_t(8)
    context.populate_array(
        view,
        data=builder.bitcast(given.data, view.data.type),
        shape=[builder.mul(given.nitems, cgutils.intp_t(_PARTS[call.args[0].dtype]))],
        strides=[step],
        itemsize=step,
        meminfo=None,
    )
    return view._getvalue()
