"""One sample's blocks, cut from a tuple of stacked arrays inside a kernel."""

from typing import Any

from neurodyn._jit import specialize, tuple_setitem


def slices(stacks: tuple[Any, ...], sizes: tuple[int, ...], index: int) -> tuple[Any, ...]:
    """Return block `index` of each array, with blocks of `sizes` rows; a lone block is reused.

    Kernels can call this, though they cannot build a tuple in a loop themselves.
    """
    starts = [index * size * (len(stack) > size) for stack, size in zip(stacks, sizes, strict=True)]
    return tuple(a[i : i + size] for a, i, size in zip(stacks, starts, sizes, strict=True))


@specialize(slices)
def _compile_slices(stacks: Any, sizes: Any, index: Any) -> Any:
    def cut(stacks: Any, sizes: Any, index: int) -> Any:
        for i in range(len(stacks)):
            start = index * sizes[i] * (len(stacks[i]) > sizes[i])
            stacks = tuple_setitem(stacks, i, stacks[i][start : start + sizes[i]])
        return stacks

    return cut
