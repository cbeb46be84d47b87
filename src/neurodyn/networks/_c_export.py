"""A network with weights as one C99 file, from the engine's tables; and what all C files share."""

import abc
import itertools
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from string import Template
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn import __version__
from neurodyn._checks import Array, as_choice
from neurodyn.networks._ensemble import BLOWN_UP, OUTLIER
from neurodyn.networks._lowering import Group
from neurodyn.networks._network import Network
from neurodyn.networks._simulation import as_vector

# With the longest suffix, this stays within the 63 characters that C99 tells apart.
_LONGEST_NAME = 45

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
# What is left can neither end a comment nor form a trigraph or a line splice.
_UNSAFE_IN_COMMENTS = re.compile(r"[^A-Za-z0-9 _.,:;()\[\]%+=-]")


class RobustMean(NamedTuple):
    """How to join the outputs of several members, which a network gives one member after another.

    The rule is that of `robust_mean`. The output is ``mean * scale + offset``.
    """

    n_members: int
    offset: Array
    scale: Array


class Deployment(NamedTuple):
    """All that a C file needs. The network sees ``(value − offset) / scale`` of each signal."""

    network: Network
    weights: ArrayLike
    start: ArrayLike | None = None
    scaling: Sequence[Array] | None = None  # offset and scale of u, then of y
    clip: float = np.inf  # scaled inputs and measurements are limited to this size
    robust_mean: RobustMean | None = None


class Signals(NamedTuple):
    """What a model's users must know of its inputs and outputs."""

    input_names: Sequence[str]
    output_names: Sequence[str]
    rest_input: Sequence[float]
    direct_inputs: Sequence[int]  # those that may act on an output within the sample
    sample_time: float | None = None


def c_name(text: str) -> str:
    """Return the prefix for C identifiers that is nearest to `text`."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
    return (name if name[:1].isalpha() else f"model_{name}".rstrip("_"))[:_LONGEST_NAME]


class CFile(abc.ABC):
    """A C file whose identifiers begin with `name`, and what all such files have in common."""

    n_states: int
    n_members: int
    has_measure: bool

    def __init__(self, signals: Signals, name: str, precision: str) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name) or len(name) > _LONGEST_NAME:
            raise ValueError(
                f"name must begin with a letter and hold at most {_LONGEST_NAME} letters, digits "
                f"and underscores, but it is {name!r}."
            )
        self.signals, self.real = signals, as_choice(precision, "precision", ["double", "float"])
        self.fields: dict[str, object] = {
            "name": name,
            "NAME": name.upper(),
            "version": __version__,
            "real": self.real,
            "f": "f" if self.real == "float" else "",
            "n_inputs": len(signals.input_names),
            "n_outputs": len(signals.output_names),
        }

    @abc.abstractmethod
    def text(self) -> str:
        """Return the C code."""

    def fill(self, template: str, **parts: str) -> str:
        """Return a template with the `fields` and these parts in their places."""
        return Template(template).substitute(self.fields, **parts)

    def block(self, lines: Iterable[str]) -> str:
        """Return templates of lines as the body of a function."""
        return textwrap.indent(self.fill("\n".join(lines)), "    ")

    def whole(self, state: str, measure: str, definitions: str, notes: Sequence[str] = ()) -> str:
        """Return the file, given its state's type and the declaration of any measure function."""
        signals = self.signals
        about = [self.fill(f"Inputs: $n_inputs. Outputs: $n_outputs. States: {self.n_states}.")]
        if signals.sample_time is not None:
            about += [f"Call the step function once every {signals.sample_time:.12g} time units."]
        for symbol, names in [("u", signals.input_names), ("y", signals.output_names)]:
            about += [f"{symbol}[{channel}]: {name}" for channel, name in enumerate(names)]
        head = "\n".join(f" * {_comment(line)}" for line in [*about, *notes])
        return self.fill(_FILE, about=head, state=state, measure=measure, definitions=definitions)

    def table(self, table: str, values: Array) -> str:
        """Return the definition of an array of reals."""
        return self.array("$real", table, self.literals(values.ravel(), table))

    def array(self, kind: str, table: str, entries: list[str]) -> str:
        """Return the definition of an array."""
        # C has no empty arrays.
        body = textwrap.fill(", ".join(entries or ["0"]), 96, break_on_hyphens=False)
        head = self.fill(f"static const {kind} ${{name}}_{table}[] = ")
        return f"{head}{{\n{textwrap.indent(body, '    ')}\n}};\n"

    def literals(self, values: Array, table: str) -> list[str]:
        """Return numbers as C reads them, or raise ValueError if one is too large."""
        with np.errstate(over="ignore", under="ignore"):
            rounded = values.astype(np.float32 if self.real == "float" else np.float64)
        if not np.isfinite(rounded).all():
            raise ValueError(f"Not all of the model's {table} values fit in a {self.real}.")
        return [str(value) + str(self.fields["f"]) for value in rounded]

    def tanh(self) -> str:
        """Return the definition of ``<name>_tanh``."""
        return self.fill(_TANH)

    def robust_mean(self, count: int) -> str:
        """Return the definition of ``<name>_robust_mean``, for this many members."""
        distance, limit = self.literals(np.array([OUTLIER, BLOWN_UP]), "limit")
        return self.fill(
            _ROBUST_MEAN, n_members=str(count), outlier_distance=distance, divergence_limit=limit
        )


class NetworkFile(CFile):
    """The file of a network."""

    def __init__(self, deployment: Deployment, name: str, precision: str) -> None:
        self.deployment, layout = deployment, deployment.network.layout
        self.layout, self.n_states, self.has_measure = (
            layout,
            layout.n_states,
            bool(layout.feedback),
        )
        self.n_members = deployment.robust_mean.n_members if deployment.robust_mean else 1
        m, p = layout.wiring.n_inputs, layout.wiring.n_outputs // self.n_members
        inputs = [f"u{k + 1}" for k in range(m)]
        outputs = [f"y{k + 1}" for k in range(p)]
        super().__init__(Signals(inputs, outputs, [0.0] * m, range(m)), name, precision)
        used = sorted({layout.one}.union(*(layout.slots_of(*key) for key in layout.slots)))
        # The engine pads its slots to whole vectors; a small processor has no memory for that.
        self.place = {slot: place for place, slot in enumerate(used)}
        self.fields |= {
            "index": "unsigned short" if len(used) < 2**16 else "unsigned long",
            "n_states": layout.n_states,
            "n_values": len(used),
        }

    def text(self) -> str:
        """Return the C code."""
        has_tanh = any(layer.activation == "tanh" for layer in self.layout.order)
        measure = self.fill(_MEASURE, body=self.block(self._measure()))
        definitions = self.fill(
            _DEFINITIONS,
            tables="\n".join(self._tables()),
            scale="" if self.deployment.scaling is None else self._scale(),
            tanh=self.tanh() if has_tanh else "",
            robust_mean=self.robust_mean(self.n_members) if self.deployment.robust_mean else "",
            init=self.block(self._init()),
            step=self.block(self._step()),
            measure=measure if self.has_measure else "",
        )
        declaration = self.fill(_MEASURE_DECLARATION) if self.has_measure else ""
        return self.whole(self.fill(_STATE), declaration, definitions)

    def _tables(self) -> Iterator[str]:
        layout, deployment = self.layout, self.deployment
        weights = as_vector(deployment.weights, "weights", layout.n_weights)
        matrices = [layout.matrix_of(group, weights).ravel() for group in layout.groups]
        start = as_vector(deployment.start, "start", layout.n_states)
        numbers = {"weights": np.concatenate(matrices), "start": start}
        if deployment.scaling is not None:
            names = ["u_offset", "u_scale", "y_offset", "y_scale"]
            numbers.update(zip(names, deployment.scaling, strict=True))
        if deployment.robust_mean is not None:
            numbers.update(
                y_offset=deployment.robust_mean.offset, y_scale=deployment.robust_mean.scale
            )
        for table, values in numbers.items():
            yield self.table(table, values)
        successors = [str(self.place[slot]) for slot in layout.wiring.successors.tolist()]
        yield self.array("$index", "successors", successors)

    def _scale(self) -> str:
        if np.isinf(self.deployment.clip):
            return self.fill(_SCALE, limited="scaled")
        (clip,) = self.literals(np.array([self.deployment.clip]), "clip")
        limited = f"scaled > {clip} ? {clip} : scaled < -{clip} ? -{clip} : scaled"
        return self.fill(_SCALE, limited=limited)

    def _init(self) -> Iterator[str]:
        yield "for (long i = 0; i < $n_states; ++i) v[i] = ${name}_start[i];"
        yield f"v[{self.place[self.layout.one]}] = 1;"

    def _step(self) -> Iterator[str]:
        layout, place = self.layout, self.place
        scaled_input = self._inner("u", "u", "i")
        yield f"for (long i = 0; i < $n_inputs; ++i) v[$n_states + i] = {scaled_input};"
        yield f"for (long i = {place[layout.one] + 1}; i < $n_values; ++i) v[i] = 0;"
        n_weights = 0
        for stage, layer in zip(layout.stages, layout.order, strict=True):
            yield f"\n/* Layer {_comment(layer.name)} */"
            for group in layout.groups_of(stage):
                yield from self._weigh(group, n_weights)
                n_weights += group.size * group.fan_in
            if layer.activation != "linear":
                first, formula = place[stage.slot], _FORMULAS[layer.activation]
                yield f"for (long i = {first}; i < {first + stage.size}; ++i) v[i] = {formula};"
        output = f"v[{place[layout.wiring.output_at]} + i]"
        if self.deployment.robust_mean is not None:
            output = f"${{name}}_robust_mean(&{output})"
        if self.deployment.scaling is not None or self.deployment.robust_mean is not None:
            output += " * ${name}_y_scale[i] + ${name}_y_offset[i]"
        yield "\nfor (long i = 0; i < $n_outputs; ++i) {"
        yield f"    y[i] = {output};\n    if (!isfinite(y[i])) status = 1;\n}}"
        yield "\n/* Move every delay line along, oldest value first. */"
        for slot, channel, is_residual in layout.feedback:
            if not is_residual:
                yield f"v[{place[slot]}] = v[{place[layout.output_slots[channel]]}];"
        yield "for (long i = $n_states - 1; i >= 0; --i) v[i] = v[${name}_successors[i]];"

    def _weigh(self, group: Group, weight_at: int) -> Iterator[str]:
        """Add to a group's sums, by one dot product for each run of neighbouring sources."""
        places = [self.place[slot] for slot in self.layout.sources_of(group)]
        terms = []
        for _, run in itertools.groupby(enumerate(places), lambda pair: pair[1] - pair[0]):
            (column, place), *others = run
            terms.append(f"${{name}}_dot(w + {column}, v + {place}, {1 + len(others)})")
        if terms:
            yield f"for (long i = 0; i < {group.size}; ++i) {{"
            yield f"    const $real *w = ${{name}}_weights + {weight_at} + {group.fan_in} * i;"
            yield f"    v[{self.place[group.slot]} + i] += " + "\n        + ".join(terms) + ";\n}"

    def _measure(self) -> Iterator[str]:
        layout = self.layout
        for slot, channel, is_residual in layout.feedback:
            value = self._inner("measured", "y", channel)
            if is_residual:
                value += f" - v[{self.place[layout.output_slots[channel]]}]"
            yield f"if (!isnan(measured[{channel}])) v[{layout.origins.index(slot)}] = {value};"

    def _inner(self, array: str, signal: str, index: int | str) -> str:
        """Return the expression for an entry of `array` in the network's own units."""
        if self.deployment.scaling is None:
            return f"{array}[{index}]"
        prefix = f"${{name}}_{signal}"
        return (
            f"${{name}}_scale({array}[{index}], {prefix}_offset[{index}], {prefix}_scale[{index}])"
        )


def _comment(text: str) -> str:
    return _UNSAFE_IN_COMMENTS.sub("_", text)[:200]


# The fixed parts of the file, as templates.

_FORMULAS = {
    "tanh": "${name}_tanh(v[i])",
    "logistic": "1 / (1 + exp$f(-v[i]))",
    "relu": "v[i] < 0 ? 0 : v[i]",
    "square": "v[i] * v[i]",
}

_FILE = """\
/* $name: a model exported by neurodyn $version. C99, with no allocation; link with -lm.
 *
$about
 *
 * Compile this file, or include it in one of yours. For the declarations alone, define
 * ${NAME}_DECLARATIONS_ONLY before including it.
 */
#ifndef ${NAME}_DECLARED
#define ${NAME}_DECLARED

#ifdef __cplusplus
extern "C" {
#endif

#define ${NAME}_N_INPUTS $n_inputs
#define ${NAME}_N_OUTPUTS $n_outputs

$state

/* Put the model in its start state. Call this first. */
void ${name}_init(${name}_state *state);

/* Take one sample of the inputs u and write the outputs y. Returns 0, or 1 if an output is not
 * finite. */
int ${name}_step(${name}_state *state, const $real *u, $real *y);
$measure
#ifdef __cplusplus
}
#endif

#endif

#ifndef ${NAME}_DECLARATIONS_ONLY

#include <math.h>

$definitions
#endif
"""

_STATE = """\
/* One running copy of the network. The first $n_states values are its state. */
typedef struct {
    $real values[$n_values];
} ${name}_state;"""

_MEASURE_DECLARATION = """
/* After a step, feed back the outputs that were measured for that sample. Without this call, or
 * where a measurement is NaN, the network runs on its own outputs. */
void ${name}_measure(${name}_state *state, const $real *measured);
"""

_DEFINITIONS = """\
$tables$scale$tanh$robust_mean
static inline $real ${name}_dot(const $real *a, const $real *b, long n)
{
    $real sum = a[0] * b[0];
    for (long j = 1; j < n; ++j) sum += a[j] * b[j];
    return sum;
}

void ${name}_init(${name}_state *state)
{
    $real *const v = state->values;
    for (long i = 0; i < $n_values; ++i) v[i] = 0;
$init
}

int ${name}_step(${name}_state *state, const $real *u, $real *y)
{
    $real *const v = state->values;
    int status = 0;

$step
    return status;
}
$measure"""

_SCALE = """
/* Bring a signal to the network's own units. A scale of zero marks a constant channel. */
static $real ${name}_scale($real value, $real offset, $real scale)
{
    const $real scaled = scale > 0 ? (value - offset) / scale : 0;
    return $limited;
}
"""

_TANH = """
/* One exponential is several times quicker than the library's tanh, but loses digits near zero. */
static inline $real ${name}_tanh($real x)
{
    $real decay;
    if (32 * fabs$f(x) < 1) return tanh$f(x);
    decay = exp$f(-2 * fabs$f(x));
    return copysign$f((1 - decay) / (1 + decay), x);
}
"""

_ROBUST_MEAN = """
/* The mean of the members' values of one output, unspoilt by a minority that diverges. A value
 * that has diverged is left out, and an outlier gives way to the median of the rest. */
static $real ${name}_robust_mean(const $real *values)
{
    $real kept[$n_members], median, sum = 0;
    int count = 0;
    for (int member = 0; member < $n_members; ++member) {
        const $real value = values[member * $n_outputs];
        int place = count;
        if (!(fabs$f(value) < $divergence_limit)) continue;
        for (++count; place > 0 && kept[place - 1] > value; --place)
            kept[place] = kept[place - 1];
        kept[place] = value;
    }
    if (2 * count <= $n_members) return ($real)NAN;
    median = (kept[(count - 1) / 2] + kept[count / 2]) / 2;
    for (int i = 0; i < count; ++i)
        sum += fabs$f(kept[i] - median) > $outlier_distance ? median : kept[i];
    return sum / ($real)count;
}
"""

_MEASURE = """
void ${name}_measure(${name}_state *state, const $real *measured)
{
    $real *const v = state->values;
$body
}
"""
