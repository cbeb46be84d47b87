"""Vectors of eight numbers for kernels, and quick reading of tables.

A network's loops are a few entries long, and the compiler's own vectoriser only pays on long ones.
LLVM maps these vectors to whatever registers the processor has. In plain Python they are arrays.
"""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba.extending import lower_builtin, models, register_model, type_callable

from neurodyn._checks import Array
from neurodyn._jit import cgutils, types
from neurodyn._simd import LANES, aligned_zeros

Lanes = Any
F = TypeVar("F", bound=Callable[..., Any])

_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_INTEGERS = ir.VectorType(_INT64, LANES)


class _LanesType(types.Type):
    pass


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _DOUBLES)


_LANES = _LanesType("Lanes")


def zero_arrays(*sizes: int) -> list[Array]:
    """Return arrays of whole vectors from one allocation, each starting on a cache line."""
    whole, ends = aligned_zeros(sum(sizes)), itertools.accumulate(sizes)
    return [whole[end - size : end] for size, end in zip(sizes, ends, strict=True)]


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
    """

    def decorate(function: F) -> F:
        typer = functools.wraps(function)(lambda *_: result)
        type_callable(function)(lambda _: typer)
        lower_builtin(function, types.VarArg(types.Any))(functools.partial(_lower, emit))
        return function

    return decorate


def _repeat(builder: Any, value: Any) -> Any:
    empty = ir.VectorType(value.type, LANES)(ir.Undefined)
    single = builder.insert_element(empty, value, _INT32(0))
    return builder.shuffle_vector(single, empty, ir.VectorType(_INT32, LANES)(None))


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


def _emit_load_some(builder: Any, data: Any, at: Any, count: Any) -> Any:
    _emit_barrier(builder)
    wanted = builder.icmp_signed("<", _INTEGERS(list(range(LANES))), _repeat(builder, count))
    arguments = _address(builder, data, at), _INT32(8), wanted, _DOUBLES(None)
    return _call(builder, f"llvm.masked.load.v{LANES}f64.p0", _DOUBLES, *arguments)


@_compiles_to(_emit_load_some)
def load_some(array: Array, at: int, count: int) -> Lanes:
    """Like `load`, but read only `count` entries, and give zero in the other lanes."""
    some = array[at : at + min(count, LANES)]
    return np.concatenate([some, np.zeros(LANES - len(some))])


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
    name, double = f"llvm.vector.reduce.fadd.v{LANES}f64", ir.DoubleType()
    return _call(builder, name, double, double(-0.0), lanes, fastmath=("reassoc",))


@_compiles_to(_emit_total, types.float64)
def total(lanes: Lanes) -> float:
    """Return the sum of the lanes."""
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


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=("contract",))

    pairs = [(_LANES, _LANES), (_LANES, types.float64), (types.float64, _LANES)]
    type_callable(function)(lambda _: lambda a, b: _LANES if (a, b) in pairs else None)
    for pair in pairs:
        lower_builtin(function, *pair)(functools.partial(_lower, emit))


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def table(record: Any, rows: list[Any]) -> Array:
    """Pack NamedTuples of non-negative integers for `unpack`."""
    return np.array([tuple(row) for row in rows], [(name, np.uint32) for name in record._fields])


def unpack(records: Array, index: int) -> Any:
    """Return one row of a table as plain integers, which the compiler knows are not negative."""
    return records[index].item()


@type_callable(unpack)
def _type_unpack(_: Any) -> Any:
    return lambda records, index: types.UniTuple(types.int64, len(records.dtype.fields))


@lower_builtin(unpack, types.Array, types.Integer)
def _lower_unpack(context: Any, builder: Any, call: Any, values: Any) -> Any:
    def emit(builder: Any, data: Any, index: Any) -> Any:
        row = builder.bitcast(builder.gep(data, [index]), _INT32.as_pointer())
        fields = [builder.load(builder.gep(row, [_INT32(k)])) for k in range(len(call.return_type))]
        return cgutils.pack_array(builder, [builder.zext(field, _INT64) for field in fields])

    return _lower(emit, context, builder, call, values)
