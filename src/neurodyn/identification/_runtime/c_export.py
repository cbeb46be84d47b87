"""A fitted model and its estimator as one C99 file, written from its members' formulas."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._data.preprocessing import Preprocessing
from neurodyn.identification._runtime import c_templates, kalman
from neurodyn.identification._runtime.export import direct_inputs, in_user_units
from neurodyn.identification._runtime.member import Member, filter_of
from neurodyn.identification._runtime.symbolic import FUNCTIONS, Graph
from neurodyn.identification._runtime.system import System
from neurodyn.networks import BLOWN_UP, CFile, Signals

_OPERATIONS = {
    **{name: f"{name}$f({{}})" for name in FUNCTIONS},
    **{name: f"{name}$f({{}}, {{}})" for name in ("atan2", "pow")},
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "neg": "-{}",
    "lt": "($real)({} < {})",
    "le": "($real)({} <= {})",
    "abs": "fabs$f({})",
    "sign": "($real)(({0} > 0) - ({0} < 0))",
    "tanh": "${{name}}_tanh({})",
    "min": "{1} < {0} ? {1} : {0}",
    "max": "{1} > {0} ? {1} : {0}",
    "where": "{} != 0 ? {} : {}",
    "finite": "isfinite({0}) ? {0} : 0",
}


class ModelFile(CFile):
    """The file of a fitted model."""

    has_measure = True

    def __init__(
        self,
        preprocessing: Preprocessing,
        members: Sequence[Member],
        sample_time: float | None,
        name: str,
        real: str,
    ) -> None:
        names, rest = (
            (preprocessing.inputs.names, preprocessing.outputs.names),
            preprocessing.rest_input,
        )
        direct = direct_inputs(preprocessing, members)
        super().__init__(Signals(*names, rest.tolist(), direct, sample_time), name, real)
        self._members, self._filter = members, filter_of(members, preprocessing)
        self.n_members, self._tables = len(members), self._filter.tables
        self.n_states = sum(each.system.n_states for each in members)
        self.n_states += int(preprocessing.delays[preprocessing.used].sum())

    def text(self) -> str:
        """Return the C code."""
        f, stepper, units = self._tables, self._filter.stepper, self._members[0].system.state_units
        numbers = {
            "SURPRISE": kalman.SURPRISE,
            "GLITCH": kalman.GLITCH,
            "NEGLIGIBLE": kalman.NEGLIGIBLE,
            "LEVEL_RATE": kalman.LEVEL_RATE,
            "BIAS_RATE": f.bias_rate,
            "ASTRAY": kalman.ASTRAY,
            "BLOWN_UP": BLOWN_UP,
            "EARLY": f.dead_time + kalman.EARLY_SAMPLES,
        }
        self.fields |= numbers | {
            "n": stepper.n_states,
            "m": stepper.n_inputs,
            "p": stepper.n_outputs,
            "size": f.size,
            "wide": f.joint.shape[1],
            "given": stepper.n_states + stepper.n_inputs,
            "found": stepper.n_states + stepper.n_outputs,
            "members": self.n_members,
            "dead_time": f.dead_time,
            "n_past": len(f.past),
            "tracks": int(f.tracks_covariance),
            "has_steps": int(f.has_steps),
        }
        notes = [f"plant[{k}]: {each}" for k, each in enumerate(units.names if units else ())]
        tables = "\n".join(self._constants())
        helpers = self.tanh() + self.robust_mean(self.n_members) + self.fill(c_templates.PRODUCT)
        definitions = self.fill(c_templates.DEFINITIONS, tables=tables + helpers + self._systems())
        state, measure = self.fill(c_templates.STATE), self.fill(c_templates.MEASURE_DECLARATION)
        return self.whole(state, measure, definitions, notes)

    def _constants(self) -> Iterator[str]:
        f = self._tables
        centre, scale = np.zeros((2, f.n_states))
        n = self._members[0].system.n_states
        centre[:n], scale[:n] = in_user_units(self._members[:1])
        reals = {
            "u_offset": f.input_scaling[0, f.channels[0]],
            "u_scale": f.input_scaling[1, f.channels[0]],
            "y_offset": f.output_scaling[0],
            "y_scale": f.output_scaling[1],
            "rest": f.past[0],
            "starts": f.starts[:, : f.size],
            "poles": f.poles[:, : f.size],
        }
        yield from (self.table(table, values) for table, values in reals.items())
        substeps = [each.system.n_substeps for each in self._members]
        for table, counts in zip(
            ("channels", "delays", "substeps"), (*f.channels, substeps), strict=True
        ):
            yield self.array("long", table, list(map(str, counts)))
        yield self.fill("#ifndef ${NAME}_WITHOUT_MEASURE\n")
        yield from (self.table("z_offset", centre), self.table("z_scale", scale))
        doubles = {name: getattr(f, name) for name in ("noise", "steps", "priors", "sensor_shares")}
        for table, values in (doubles | {"gains": f.gains[:, :, : f.size].mT}).items():
            yield self.array("double", table, list(map(repr, values.ravel().tolist())))
        yield "#endif\n"

    def _systems(self) -> str:
        """Return each member's weights and its two functions. Members of one form share code."""
        functions: dict[str, str] = {}
        tables, rows = [], []
        for number, member in enumerate(self._members):
            bodies, weights = self._bodies(member.system)
            names = [functions.setdefault(e, f"${{name}}_step{len(functions)}") for e in bodies]
            tables.append(self.table(f"weights{number}", weights))
            rows.append(self.fill(f"    {{{', '.join(names)}, ${{name}}_weights{number}}},"))
        code = [
            self.fill(c_templates.SUBSTEP, function=self.fill(name), body=body)
            for body, name in functions.items()
        ]
        return "\n".join(["", *tables, *code, self.fill(c_templates.MEMBERS, rows="\n".join(rows))])

    def _bodies(self, system: System) -> tuple[list[str], Array]:
        """Return the code of a substep, that of a substep with a derivative, and their weights."""
        graph, n, stepper = Graph(), system.n_states, self._filter.stepper
        width = stepper.n_states + stepper.n_inputs
        x, dx = graph.variables("x", 2 * width)[:width], graph.variables("x", 2 * width)[width:]
        terms = list(system.formulas(graph, x[:n], x[stepper.n_states :]))
        terms[n:n] = [graph.term(0.0)] * (stepper.n_states - n)
        weights = np.concatenate([[], *(each.ravel() for each in graph.matrices)])
        both = terms + graph.derivatives(terms, x, dx)
        return [self.block(self._statements(graph, each)) for each in (terms, both)], weights

    def _statements(self, graph: Graph, terms: Sequence[Any]) -> list[str]:
        lines: list[str] = []
        starts = np.cumsum([0, *(each.size for each in graph.matrices)])

        def assign(template: str) -> Callable[..., str]:
            def write(*arguments: str) -> str:
                lines.append(f"const $real t{len(lines)} = {template.format(*arguments)};")
                return f"t{len(lines) - 1}"

            return write

        def product(number: int, *arguments: str) -> str:
            (height, width), t = graph.matrices[number].shape, f"t{len(lines)}"
            lines.append(
                f"$real {t}[{height}];\nconst $real {t}_of[] = {{{', '.join(arguments)}}};\n"
                f"${{name}}_product(w + {starts[number]}, {height}, {width}, {t}_of, {t});"
            )
            return t

        def constant(value: float) -> str:
            if math.isfinite(value):
                return f"({self.literals(np.array([value]), 'constant')[0]})"
            return "(($real)" + {math.inf: "INFINITY)", -math.inf: "-INFINITY)"}.get(value, "NAN)")

        operations = {name: assign(template) for name, template in _OPERATIONS.items()}
        operations |= {"product": product, "constant": constant}
        operations["variable"] = lambda variable: f"x[{variable[1]}]"
        operations["entry"] = lambda row, whole: f"{whole}[{row}]"
        results = graph.replay(terms, operations)
        return lines + [f"out[{k}] = {each};" for k, each in enumerate(results)]
