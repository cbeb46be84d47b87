"""Turns a kernel into less LLVM IR than Numba would, since compile time grows with its length.

Numba moves every tuple and array through the stack, and field by field through each call, and
leaves LLVM to undo that. A kernel counts no references, so here they stay plain values.
"""

import copy
from types import SimpleNamespace
from typing import Any

from llvmlite import ir as llvm
from numba.core import cgutils, ir, types
from numba.core.analysis import compute_cfg_from_blocks, must_use_alloca
from numba.core.datamodel import models
from numba.core.imputils import user_function
from numba.core.lowering import Lower
from numba.extending import register_model
from numba.np import arrayobj

_ARRAY_FIELDS = "meminfo", "parent", "nitems", "itemsize", "data", "shape", "strides"


class KernelLower(Lower):
    """Numba's lowering, without its detours through memory."""

    def setup_function(self, descriptor: Any) -> None:
        """Declare the function with whole arguments."""
        self.fndesc = _with_whole_arguments(descriptor)
        super().setup_function(self.fndesc)
        self.builder.__class__ = _Builder

    def _find_singly_assigned_variable(self) -> None:
        """Keep a variable off the stack if it is assigned once, before all of its uses."""
        blocks = self.func_ir.blocks
        dominators = compute_cfg_from_blocks(blocks).dominators()
        homes: dict[str, int] = {}
        stacked = must_use_alloca(blocks)
        for label, block in sorted(blocks.items()):  # the order in which they are lowered
            block.body = [each for each in block.body if not isinstance(each, ir.Del)]
            for statement in block.body:
                names = [each.name for each in statement.list_vars()]
                target = statement.target.name if isinstance(statement, ir.Assign) else None
                if target:
                    names.remove(target)
                above = dominators.get(label, ())
                stacked.update(name for name in names if homes.get(name) not in above)
                if target in homes:
                    stacked.add(target)
                elif target:
                    homes[target] = label
        self._singly_assigned_vars = homes.keys() - stacked
        self._blk_local_varmap: dict[str, Any] = {}

    def lower_expr(self, kind: Any, expression: Any) -> Any:
        """Read from an array without first storing its description."""
        if expression.op in ("getitem", "static_getitem"):
            index = expression.index if expression.op == "getitem" else expression.index_var
            if indexed := self._basic_index(expression.value, index):
                result = self.fndesc.calltypes[expression].return_type
                item = arrayobj._getitem_array_generic(self.context, self.builder, result, *indexed)
                return self.context.cast(self.builder, item, result, kind)
        return super().lower_expr(kind, expression)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> Any:
        """Write one element likewise."""
        context, builder = self.context, self.builder
        if indexed := self._basic_index(target, index):
            kind = indexed[0]
            place, shape, _ = arrayobj.basic_indexing(context, builder, *indexed)
            if not shape:
                item = self._cast_var(value, signature.args[2])
                item = context.cast(builder, item, signature.args[2], kind.dtype)
                return arrayobj.store_item(context, builder, kind, item, place)
        return super().lower_setitem(target, index, value, signature)

    def _basic_index(self, array: Any, index: Any) -> Any:
        """Return the types and values of ``array[index]``, if it has only integers and slices."""
        kind = self.typeof(array.name)
        if index is None or type(kind) is not types.Array or self.context.enable_boundscheck:
            return None
        index_kind = self.typeof(index.name)
        is_tuple = isinstance(index_kind, types.BaseTuple)
        kinds = tuple(index_kind) if is_tuple else (index_kind,)
        if not all(isinstance(each, types.Integer | types.SliceType) for each in kinds):
            return None
        indices = self.loadvar(index.name)
        fields = cgutils.unpack_tuple(self.builder, self.loadvar(array.name))
        view = SimpleNamespace(**dict(zip(_ARRAY_FIELDS, fields, strict=True)))
        return (
            kind,
            view,
            kinds,
            cgutils.unpack_tuple(self.builder, indices) if is_tuple else [indices],
        )


class _Builder(llvm.IRBuilder):
    """Takes each field of a value once, and straight from its source where that is known."""

    def extract_value(self, whole: Any, index: Any, name: str = "") -> Any:
        while (
            isinstance(whole, llvm.InsertValue) and len(whole.indices) == 1 and type(index) is int
        ):
            if whole.indices[0] == index:
                return whole.value
            whole = whole.aggregate
        if not (isinstance(whole, llvm.LoadInstr | llvm.ExtractValue) and type(index) is int):
            return super().extract_value(whole, index, name)
        fields = vars(whole).setdefault("fields", {})
        if index not in fields:
            length = len(self.block.instructions)
            fields[index] = _take_field(whole, index)
            self._anchor += len(self.block.instructions) - length
        return fields[index]


def _take_field(whole: Any, index: int) -> Any:
    """Emit a field right after the whole, where memory is the same and all its users see it."""
    builder = llvm.IRBuilder()
    builder.position_after(whole)
    if isinstance(whole, llvm.ExtractValue):
        return builder.extract_value(whole, index)
    place = cgutils.gep_inbounds(builder, whole.operands[0], 0, index)
    return builder.load(place, align=whole.align and 1)


def call_emitter(descriptor: Any, library: Any) -> Any:
    """Return the function that emits a call to a kernel which `KernelLower` has lowered."""
    descriptor = _with_whole_arguments(descriptor)
    stock = user_function(descriptor, [library])

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if isinstance(descriptor.restype, types.Optional) or hasattr(builder, "_in_try_block"):
            return stock(context, builder, signature, values)
        callee = context.declare_function(builder.module, descriptor)
        result = cgutils.alloca_once(builder, callee.args[0].type.pointee)
        arguments = context.get_arg_packer(descriptor.argtypes).as_arguments(builder, values)
        # The callee describes an exception where this function's own caller will look for it.
        status = builder.call(callee, [result, builder.function.args[1], *arguments])
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, status)):
            builder.ret(status)
        return context.get_returned_value(builder, descriptor.restype, builder.load(result))

    vars(call).update(vars(stock))
    return call


class _Whole(types.Type):
    """An argument that is passed as one value."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner
        super().__init__(f"whole {inner._code}")


@register_model(_Whole)
class _WholeModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Whole) -> None:
        self._inner = manager[kind.inner]
        super().__init__(manager, kind, self._inner.get_value_type())

    def as_argument(self, builder: Any, value: Any) -> Any:
        if value.type == self.be_type:
            return value
        # Like items are laid out in one way in a tuple, and in another as `*arguments`.
        return self._inner.from_argument(builder, self._inner.as_argument(builder, value))


def _with_whole_arguments(descriptor: Any) -> Any:
    changed = copy.copy(descriptor)
    changed.argtypes = tuple(
        _Whole(each) if isinstance(each, types.Array | types.BaseTuple) else each
        for each in descriptor.argtypes
    )
    return changed
