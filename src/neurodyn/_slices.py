"""One sample's blocks, cut from a tuple of stacked arrays inside a kernel."""

from typing import Any

from neurodyn._jit import specialize, tuple_setitem


def slices(stacks: tuple[Any, ...], models: tuple[Any, ...], index: int) -> tuple[Any, ...]:
    """Return block `index` of each array, with blocks as tall as `models`; a lone block is reused.

    Kernels can call this, though they cannot build a tuple in a loop themselves.
    """
    sizes = [len(model) for model in models]
    starts = [index * size * (len(stack) > size) for stack, size in zip(stacks, sizes, strict=True)]
    return tuple(a[i : i + size] for a, i, size in zip(stacks, starts, sizes, strict=True))


@specialize(slices)
def _compile_slices(stacks: Any, models: Any, index: Any) -> Any:
    def cut(stacks: Any, models: Any, index: int) -> Any:
        for i in range(len(stacks)):
            size = len(models[i])
            start = index * size * (len(stacks[i]) > size)
            stacks = tuple_setitem(stacks, i, stacks[i][start : start + size])
        return stacks

    return cut
