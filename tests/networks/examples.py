"""One network of each architecture, with data, and an independent interpreter of descriptions."""

import numpy as np

from neurodyn import networks as nn
from neurodyn.networks import Input, Layer, Link, Measured, Network, Residual

FUNCTIONS = {
    "linear": lambda v: v,
    "tanh": np.tanh,
    "logistic": lambda v: 1 / (1 + np.exp(-v)),
    "relu": lambda v: np.where(v.real > 0, v, 0),
    "square": lambda v: v * v,
}


def tangled():
    """Use every feature of descriptions at once, with layers listed out of order."""
    layers = [
        Layer("y", 2, "tanh"),
        Input("a", 2),
        Layer("p", 9, "logistic"),
        Residual("error"),
        Layer("q", 3, "square", bias=False),
        Input("b", 1),
        Layer("r", 3, "relu"),
        Measured("truth"),
        Layer("unused", 2),
    ]
    links = [
        Link("p", "y"),
        Link("q", "y", [0, 2]),
        Link("a", "p", [0, 3], mask=np.arange(18).reshape(9, 2) % 3 > 0),
        Link("b", "r", 1),
        Link("r", "q", mask="diagonal"),
        Link("r", "r", [2, 1], mask="diagonal"),
        Link("y", "p", 2),
        Link("error", "r", [1, 2]),
        Link("truth", "p", 1),
        Link("a", "q", 1, fixed=[[0.1, 0.0], [0.0, 0.0], [0.2, -0.3]]),
        Link("y", "y", 1, fixed=0.3),
        Link("p", "unused"),
    ]
    return Network(layers, links)


NETWORKS = {
    "mlp": nn.mlp(3, [4, 5], 2, output_activation="logistic"),
    "mlp with bypass": nn.mlp(3, 4, bypass=True),
    "narx": nn.narx(2, 3, 2, input_delays=[0, 2], output_delays=[1, 3]),
    "one-step narx": nn.narx(1, 3, free_run=False),
    "narma": nn.narma(3, 2, 3),
    "recurrent perceptron": nn.recurrent_perceptron(4, 2, activation="logistic"),
    "elman": nn.elman(2, 5, 2),
    "jordan": nn.jordan(1, 4, 2),
    "williams-zipser": nn.williams_zipser(1, 3, n_lags=4),
    "forced williams-zipser": nn.williams_zipser(1, 3).teacher_forced(),
    "activation feedback": nn.activation_feedback_neuron(3, 2),
    "output feedback": nn.output_feedback_neuron(3, 2),
    "fir synapses": nn.lrgf(2, 3, n_taps=3, n_feedback=0),
    "iir synapses": nn.lrgf(2, 5, n_feedback=2),
    "lrgf, activation": nn.lrgf(1, 7, feedback="activation", n_feedback=2),
    "lrgf, output": nn.lrgf(1, 7, 2, feedback="output"),
    "iir neuron": nn.nonlinear_iir(3, 2),
    "parallel iir": nn.nonlinear_iir(3, 2, form="parallel"),
    "state space": nn.state_space(2, 3, 9, 2),
    "strictly causal": nn.state_space(1, 2, 3, feedthrough=False, n_readout=2),
    "linear state space": nn.state_space(1, 5, 0),
    "tangled": tangled(),
}


class Case:
    """A network with weights, a start state, inputs, and targets of which some are missing."""

    def __init__(self, network, n_samples=14):
        random = np.random.default_rng(1)
        self.network = network
        self.weights = network.initial_weights() + 0.05 * random.normal(size=network.n_weights)
        self.start = 0.3 * random.normal(size=network.n_states)
        self.u = random.normal(size=(n_samples, network.n_inputs))
        self.y = random.normal(size=(n_samples, network.n_outputs))
        self.y[[3, 4, 9], 0] = np.nan
        self.importance = random.uniform(0.5, 2.0, self.y.shape)
        self.point = np.concatenate([self.weights, self.start])

    def interpret(self, points, u=None):
        """Run the description for each row of (weights, start), in any number type."""
        u = self.u if u is None else u
        return interpret(self.network, *np.split(points, [len(self.weights)], axis=1), u, self.y)

    def complex_step(self):
        """Return the Jacobians of the outputs and of the final state, exact to rounding."""
        outputs, state = self.interpret(self.point + 1e-30j * np.eye(len(self.point)))
        return np.moveaxis(outputs.imag, 0, -1) * 1e30, state.imag.T * 1e30


def interpret(network, weights, starts, u, measured):
    """Follow the description link by link, for a batch of weight vectors and start states."""
    sizes = {part.name: getattr(part, "size", network.n_outputs) for part in network.layers}
    history, places = {}, {}
    for link in network.links:
        for delay in range(1, max(link.delays, default=0) + 1):
            places[link.source, delay] = network.state_index(link.source, delay)
            history[link.source, -delay] = starts[:, places[link.source, delay]]
    padded = np.column_stack([weights, np.zeros(len(weights))])

    def matrix(link, delay):
        if link.fixed is None:
            return padded[:, network.index(link.source, link.target, delay)]
        return link.fixed * np.eye(sizes[link.target]) if link.is_diagonal else np.array(link.fixed)

    matrices = [
        (link, delay, matrix(link, delay)) for link in network.links for delay in link.delays
    ]
    parts = {part.name: part for part in network.layers}

    def value(name, k):
        if (name, k) not in history:
            history[name, k] = np.zeros((len(weights), sizes[name])) + compute(parts[name], k)
        return history[name, k]

    def compute(part, k):
        if isinstance(part, Input):
            before = network.layers[: network.layers.index(part)]
            first = sum(each.size for each in before if isinstance(each, Input))
            return u[..., k, first : first + part.size]
        if isinstance(part, Layer):
            total = padded[:, network.bias_index(part.name)] if part.bias else 0.0
            for link, delay, entries in matrices:
                if link.target == part.name:
                    total = total + (entries @ value(link.source, k - delay)[..., None])[..., 0]
            return FUNCTIONS[part.activation](total)
        output = value(network.output, k)
        truth = np.where(np.isnan(measured[k]), output, measured[k])
        return truth if isinstance(part, Measured) else truth - output

    outputs = np.stack([value(network.output, k) for k in range(len(measured))], axis=1)
    state = np.zeros(starts.shape, outputs.dtype)
    for (name, delay), where in places.items():
        state[:, where] = value(name, len(measured) - delay)
    return outputs, state
