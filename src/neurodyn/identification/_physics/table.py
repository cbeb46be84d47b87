"""A graph as tables, and the one kernel that runs them, so that a new model compiles nothing.

The first table holds operations on numbers. The second carries derivatives forward, as rows in
which each vector lane is one unknown.
"""

import collections
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import driver, kernel, subroutine
from neurodyn._native.lanes import LANES, if_above, load, repeat, short_loop, store, store_some
from neurodyn._native.tables import table, unpack
from neurodyn._native.vectors import aligned_zeros, padded
from neurodyn.identification._runtime.symbolic import Graph, Term

_NAMES = (
    "add_product sub_product mul add sub div neg where min max abs finite finite_div lt le sign "
    "floor sqrt pow exp log sin cos tan sinh cosh tanh asin acos atan atan2"
)
_CODES = {name: code for code, name in enumerate(_NAMES.split())}
(
    ADD_PRODUCT, SUB_PRODUCT, MUL, ADD, SUB, DIV, NEG, WHERE, MIN, MAX, ABS, FINITE, FINITE_DIV, LT,
    LE, SIGN, FLOOR, SQRT, POW, EXP, LOG, SIN, COS, TAN, SINH, COSH, TANH, ASIN, ACOS, ATAN,
    ATAN2,
) = _CODES.values()  # fmt: skip
# The square of a derivative that has died away. Subnormal numbers are slow on some processors.
_NEGLIGIBLE = 1e-200


class _Operation(NamedTuple):
    code: int
    to: int
    a: int
    b: int
    c: int


class _Sum(NamedTuple):
    """A row of derivatives as three rows, each times a value."""

    to: int
    factor_a: int
    a: int
    factor_b: int
    b: int
    factor_c: int
    c: int


class _Result(NamedTuple):
    slot: int
    row: int


class Table(NamedTuple):
    """A calculation of the next state and the outputs.

    Values and rows begin with those of the leaves, and the leaves with the state. Operations and
    sums come in four parts: those that never vary, those that the outputs and the next state share,
    those of the outputs alone, and those of the next state alone.
    """

    operations: Array
    sums: Array
    results: Array  # the next state, and then the outputs
    values: Array  # the numbers, with room for all else
    n_rows: int
    n_states: int
    operation_ends: tuple[int, ...]
    sum_ends: tuple[int, ...]

    def new_rows(self, width: int, seeds: slice = slice(0), slopes: Array | float = 1.0) -> Array:
        """Return room for derivatives by `width` unknowns. The leaves `seeds` are the first."""
        rows = aligned_zeros((self.n_rows, padded(width)))
        np.fill_diagonal(rows[seeds], slopes)
        return rows


def lower(
    varying: Sequence[Term],
    fixed: Sequence[Term],
    following: Sequence[Term],
    outputs: Sequence[Term],
    variables: Sequence[Term],
) -> Table:
    """Return the tables of the `following` state and the `outputs`, and of their derivatives.

    The leaves are those that are `varying` from sample to sample, and then those that are `fixed`.
    No output may be a part of the following state, since a later substep would overwrite it.
    """
    graph, leaves = varying[0].graph, [each.index for each in (*varying, *fixed)]
    zero, one, n = graph.term(0.0).index, graph.term(1.0).index, len(following)
    results = [each.index for each in (*following, *outputs)]
    forms = _chain_rule(graph, [*following, *outputs], variables) if variables else {}
    varies = set(leaves[: len(varying)])
    for index, node in enumerate(graph.nodes):
        if not varies.isdisjoint(node.arguments):
            varies.add(index)

    def instruction(index: int) -> tuple[str, tuple[int, ...]]:
        """Fuse the commonest pairs of operations, which saves the interpreter a turn."""
        name, arguments, _ = graph.nodes[index]
        inner, its_arguments, _ = graph.nodes[arguments[0] if arguments else index]
        if name == "where" and inner in ("lt", "le") and arguments[1:] == (one, zero):
            return inner, its_arguments
        if name == "finite" and inner == "div":
            return "finite_div", its_arguments
        pairs = {"add": [arguments, arguments[::-1]], "sub": [arguments]}.get(name, [])
        for other, product in pairs:
            if product in varies and graph.nodes[product].operation == "mul":
                return f"{name}_product", (*graph.nodes[product].arguments, other)
        return name, arguments

    def needed(wanted: list[int]) -> tuple[set[int], set[int]]:
        """Return the nodes whose values, and those whose rows, these results rest on."""
        with_rows = _closure(wanted, lambda index: forms.get(index, ())) & forms.keys()
        factors = [each.index for index in with_rows for each in forms[index].values()]
        return _closure(wanted + factors, lambda index: instruction(index)[1]), with_rows

    def in_parts(of_step: set[int], of_outputs: set[int]) -> list[list[int]]:
        step, own = of_step & varies, of_outputs & varies
        parts = (of_step | of_outputs) - varies, step & own, own - step, step - own
        return [sorted(e for e in part if graph.nodes[e].arguments) for part in parts]

    (step_values, step_rows), (own_values, own_rows) = needed(results[:n]), needed(results[n:])
    all_values, all_rows = step_values | own_values, step_rows | own_rows
    slots = {e: k for k, e in enumerate(dict.fromkeys([*leaves, zero, one, *sorted(all_values)]))}
    rows = {e: k for k, e in enumerate(dict.fromkeys([*leaves, zero, *sorted(all_rows)]))}
    operations: list[_Operation] = []
    sums: list[_Sum] = []
    operation_ends, sum_ends, blank = [0], [0], (slots[zero], rows[zero])
    for calculated, summed in zip(
        in_parts(step_values, own_values), in_parts(step_rows, own_rows), strict=True
    ):
        for index in calculated:
            name, arguments = instruction(index)
            a, b, c, *_ = *map(slots.__getitem__, arguments), 0, 0
            operations.append(_Operation(_CODES[name], slots[index], a, b, c))
        for index in summed:
            terms = [(slots[factor.index], rows[source]) for source, factor in forms[index].items()]
            while terms:
                first, second, third, *_ = *terms[:3], blank, blank
                sums.append(_Sum(rows[index], *first, *second, *third))
                terms = [(slots[one], rows[index]), *terms[3:]] if terms[3:] else []
        operation_ends.append(len(operations))
        sum_ends.append(len(sums))
    return Table(
        table(_Operation, operations),
        table(_Sum, sums),
        table(_Result, [_Result(slots[each], rows.get(each, rows[zero])) for each in results]),
        np.array([Term(graph, each).constant or 0.0 for each in slots]),
        len(rows),
        n,
        tuple(operation_ends),
        tuple(sum_ends),
    )


def _closure(nodes: Iterable[int], sources: Callable[[int], Iterable[int]]) -> set[int]:
    found, pending = set(), list(nodes)
    while pending:
        if (index := pending.pop()) not in found:
            found.add(index)
            pending += sources(index)
    return found


def _chain_rule(
    graph: Graph, results: Sequence[Term], variables: Sequence[Term]
) -> dict[int, dict[int, Term]]:
    """Return the derivatives of the results, each as a factor on those of some earlier nodes.

    Such a node is a variable, or has an entry of its own. The chain is multiplied through wherever
    that costs less than a row.
    """
    one, nodes = graph.term(1.0), graph.needed_for(results)
    uses = collections.Counter(each for index in nodes for each in graph.nodes[index].arguments)
    forms, kept = {each.index: {each.index: one} for each in variables}, {}
    for index in nodes:
        name, arguments, _ = graph.nodes[index]
        for position, argument in enumerate(arguments):
            if argument not in forms or (slope := graph.slope(index, position)).constant == 0:
                continue
            if len(forms[argument]) > 1 and not (slope.constant == 1 and uses[argument] == 1):
                kept[argument], forms[argument] = forms[argument], {argument: one}
            form = forms.setdefault(index, {})
            for source, factor in forms[argument].items():
                # The branch that is not taken may be NaN, which a slope of zero would keep.
                is_branch = name == "where" and factor.constant is None
                if factor is one or slope.index == one.index:
                    term = slope if factor is one else factor
                else:
                    term = graph.call("where", slope, factor, 0.0) if is_branch else slope * factor
                form[source] = form[source] + term if source in form else term
    return {e.index: forms[e.index] for e in results if e.index in forms} | kept


@subroutine
def _calculate(operations: Array, first: int, stop: int, values: Array) -> None:
    for index in range(first, stop):
        code, to, i, j, k = unpack(operations, index)
        a, b = values[i], values[j]
        if code == ADD_PRODUCT:
            values[to] = values[k] + a * b
        elif code == SUB_PRODUCT:
            values[to] = values[k] - a * b
        elif code == MUL:
            values[to] = a * b
        elif code == ADD:
            values[to] = a + b
        elif code == SUB:
            values[to] = a - b
        elif code == DIV:
            values[to] = a / b
        elif code == NEG:
            values[to] = -a
        elif code == WHERE:
            values[to] = b if a != 0 else values[k]
        elif code == MIN:
            values[to] = b if b < a else a
        elif code == MAX:
            values[to] = b if b > a else a
        elif code == ABS:
            values[to] = abs(a)
        elif code == FINITE:
            values[to] = _finite(a)
        elif code == FINITE_DIV:
            values[to] = _finite(a / b)
        elif code == LT:
            values[to] = a < b
        elif code == LE:
            values[to] = a <= b
        elif code == SIGN:
            values[to] = np.sign(a)
        elif code == FLOOR:
            values[to] = np.floor(a)
        elif code == SQRT:
            values[to] = np.sqrt(a)
        elif code == POW:
            values[to] = a**b
        elif code == EXP:
            values[to] = np.exp(a)
        elif code == LOG:
            values[to] = np.log(a)
        elif code == SIN:
            values[to] = np.sin(a)
        elif code == COS:
            values[to] = np.cos(a)
        elif code == TAN:
            values[to] = np.tan(a)
        elif code == SINH:
            values[to] = np.sinh(a)
        elif code == COSH:
            values[to] = np.cosh(a)
        elif code == TANH:
            values[to] = np.tanh(a)
        elif code == ASIN:
            values[to] = np.arcsin(a)
        elif code == ACOS:
            values[to] = np.arccos(a)
        elif code == ATAN:
            values[to] = np.arctan(a)
        else:
            values[to] = np.arctan2(a, b)


@kernel
def _finite(value: float) -> float:
    return value if abs(value) < np.inf else 0.0


@subroutine
def _differentiate(
    sums: Array, first: int, stop: int, values: Array, rows: Array, width: int
) -> None:
    for index in range(first, stop):
        to, i, a, j, b, k, c = unpack(sums, index)
        p, q, r, at = values[i], values[j], values[k], 0
        if np.isnan(0 * (p + q + r)):  # a branch that is not taken may have no slope
            short_loop()
            p, q, r = _finite(p), _finite(q), _finite(r)
        while True:
            some = p * load(rows, a * width + at) + q * load(rows, b * width + at)
            store(rows, to * width + at, some + r * load(rows, c * width + at))
            if (at := at + LANES) == width:
                break


@kernel
def _evaluate(table: Table, after: int, last: int, values: Array, rows: Array, width: int) -> None:
    """Do the parts that come after one, up to the last."""
    _calculate(table.operations, table.operation_ends[after], table.operation_ends[last], values)
    if width:
        _differentiate(table.sums, table.sum_ends[after], table.sum_ends[last], values, rows, width)


@kernel
def prepare(table: Table, values: Array, rows: Array, width: int) -> None:
    """Calculate what depends on the parameters alone. `rows` is flat, and `width` is padded."""
    _evaluate(table, 0, 1, values, rows, width)


@kernel
def restart_rows(n_states: int, rows: Array, width: int) -> None:
    """Make the present state the first unknowns."""
    for state in range(n_states if width else 0):
        for at in range(0, width, LANES):
            store(rows, state * width + at, repeat(0.0))
        rows[state * width + state] = 1.0


@kernel
def advance(table: Table, substeps: int, values: Array, rows: Array, width: int) -> None:
    """Calculate the outputs, and then move the state and its rows on by any `substeps`."""
    _evaluate(table, 1, 4 if substeps else 3, values, rows, width)
    for substep in range(substeps):
        if substep:
            _evaluate(table, 1, 2, values, rows, width)
            _evaluate(table, 3, 4, values, rows, width)
        for state in range(table.n_states):
            short_loop()
            slot, row = unpack(table.results, state)
            values[state] = values[slot]
            for at in range(0, width, LANES):
                slopes = load(rows, row * width + at)
                store(rows, state * width + at, if_above(_NEGLIGIBLE, slopes * slopes, 0.0, slopes))


@kernel
def read_outputs(table: Table, values: Array, outputs: Array) -> None:
    """Copy the outputs of the last sample."""
    for output in range(len(outputs)):
        short_loop()
        outputs[output] = values[unpack(table.results, table.n_states + output)[0]]


@kernel
def read_slopes(table: Table, rows: Array, width: int, jacobian: Array, first: int) -> None:
    """Copy the derivatives of the results from the `first` on: the state's, and the outputs'."""
    for result in range(len(jacobian)):
        row, count = unpack(table.results, first + result)[1], jacobian.shape[1]
        for at in range(0, count, LANES):
            store_some(jacobian[result], at, count - at, load(rows, row * width + at))


@driver
def run(
    table: Table,
    substeps: int,
    values: Array,
    rows: Array,
    starts: Array,
    bounds: Array,
    u: Array,
    results: tuple[Array, Array, Array],
) -> None:
    """Run each segment of `u`, whose columns are the leaves after the state, from its start.

    The rows of a start are those of the identity. Without `starts`, the state and its rows go on
    as they are. The results are the outputs, and unless empty, the states and the Jacobian.
    """
    n, width, (outputs, states, jacobian) = table.n_states, len(rows) // table.n_rows, results
    prepare(table, values, rows, width)
    for segment in range(len(bounds) - 1):
        for state in range(n if len(starts) else 0):
            values[state] = starts[segment, state]
        restart_rows(n if len(starts) else 0, rows, width)
        for k in range(bounds[segment], bounds[segment + 1]):
            for state in range(n if len(states) else 0):
                short_loop()
                states[k, state] = values[state]
            for channel in range(u.shape[1]):
                short_loop()
                values[n + channel] = u[k, channel]
            advance(table, substeps, values, rows, width)
            read_outputs(table, values, outputs[k])
            if len(jacobian):
                read_slopes(table, rows, width, jacobian[k], n)
