"""Architectures whose feedback stays within a neuron or a synapse.

Their cost a sample, RTRL included, grows in proportion to the number of units. In all of them
`n_taps` counts the input's samples, the present one included, and `n_feedback` the delays fed back.
"""

import numpy as np

from neurodyn._checks import as_choice, as_count
from neurodyn.networks._catalogue import latest, past
from neurodyn.networks._network import Network
from neurodyn.networks._parts import Input, Layer, Link, Part


def output_feedback_neuron(
    n_taps: int,
    n_feedback: int,
    *,
    n_inputs: int = 1,
    bias: bool = False,
    activation: str = "tanh",
    seed: int = 0,
) -> Network:
    """Describe ``y(k) = Φ(Σ b_i x(k−i) + Σ a_j y(k−j))``. The weights are b, a and the bias.

    Examples
    --------
    >>> output_feedback_neuron(3, 2).n_weights
    5
    """
    layers = [_input(n_inputs), Layer("y", 1, activation, bias)]
    links = [Link("x", "y", latest(n_taps, "n_taps")), _loop("y", n_feedback)]
    return Network(layers, links, "y", seed)


def activation_feedback_neuron(
    n_taps: int,
    n_feedback: int,
    *,
    n_inputs: int = 1,
    bias: bool = False,
    activation: str = "tanh",
    seed: int = 0,
) -> Network:
    """Describe ``v(k) = Σ b_i x(k−i) + Σ a_j v(k−j)``, ``y(k) = Φ(v(k))``.

    The weights are b, a and the bias. Online learning keeps the filter stable.

    Examples
    --------
    >>> activation_feedback_neuron(3, 2).n_weights
    5
    """
    layers = [_input(n_inputs), Layer("v", 1, "linear", bias), Layer("y", 1, activation, False)]
    links = [
        Link("x", "v", latest(n_taps, "n_taps")),
        _loop("v", n_feedback, stable=True),
        Link("v", "y", fixed=1.0),
    ]
    return Network(layers, links, "y", seed)


def recurrent_perceptron(
    n_lags: int, n_feedback: int, *, activation: str = "tanh", seed: int = 0
) -> Network:
    """Describe the NARMA perceptron ``y(k) = Φ(w · [s(k−1..k−n_lags), y(k−1..k−n_feedback), 1])``.

    Its input is the latest sample s(k−1) and its target the next, s(k).

    Examples
    --------
    >>> recurrent_perceptron(4, 2).n_weights
    7
    """
    n_taps = as_count(n_lags, "n_lags")
    return output_feedback_neuron(n_taps, n_feedback, bias=True, activation=activation, seed=seed)


def nonlinear_iir(
    n_taps: int,
    n_feedback: int,
    *,
    form: str = "neuron",
    n_inputs: int = 1,
    activation: str = "tanh",
    seed: int = 0,
) -> Network:
    """Describe a nonlinear IIR filter.

    The form "neuron" is the output-feedback neuron with a bias. The form "parallel" adds two
    branches, ``y = linear + v · nonlinear``: a linear IIR filter, and such a neuron.

    Examples
    --------
    >>> nonlinear_iir(3, 2, form="parallel").n_weights
    12
    """
    if as_choice(form, "form", ["neuron", "parallel"]) == "neuron":
        return output_feedback_neuron(
            n_taps, n_feedback, n_inputs=n_inputs, bias=True, activation=activation, seed=seed
        )
    layers = [
        _input(n_inputs),
        Layer("linear", 1, "linear", bias=False),
        Layer("nonlinear", 1, activation),
        Layer("y", 1, "linear", bias=False),
    ]
    links = [Link("x", branch, latest(n_taps, "n_taps")) for branch in ["linear", "nonlinear"]]
    links += [_loop("linear", n_feedback, stable=True), _loop("nonlinear", n_feedback)]
    links += [Link("linear", "y", fixed=1.0), Link("nonlinear", "y")]
    return Network(layers, links, "y", seed)


def lrgf(
    n_inputs: int,
    n_hidden: int,
    n_outputs: int = 1,
    *,
    n_taps: int = 2,
    n_feedback: int = 1,
    feedback: str = "synapse",
    activation: str = "tanh",
    seed: int = 0,
) -> Network:
    """Describe a locally recurrent, globally feedforward network with a linear output layer.

    Each hidden unit is ``Φ(Σ_i H_i x_i + H_fb hidden + bias)``. With ``n_feedback=0`` all its
    synapses are FIR filters. Otherwise `feedback` says where the loops lie:

    - "synapse": each H_i is an IIR filter with its own poles. Layers "synapses1", ... hold
      those of each input.
    - "activation": the synapses are FIR, and each unit feeds back its sum, layer "v".
    - "output": the synapses are FIR, and each unit feeds back its output.

    Online learning keeps the IIR filters stable.

    Examples
    --------
    >>> lrgf(1, 4, n_taps=3, n_feedback=1, feedback="output").n_weights
    25
    """
    as_choice(feedback, "feedback", ["synapse", "activation", "output"])
    n_hidden, taps = as_count(n_hidden, "n_hidden"), latest(n_taps, "n_taps")
    layers: list[Part] = [_input(n_inputs)]
    if feedback == "synapse":
        links = []
        for channel in range(n_inputs):
            name = f"synapses{channel + 1}"
            layers.append(Layer(name, n_hidden, "linear", bias=False))
            only_this_input = np.tile(np.arange(n_inputs) == channel, (n_hidden, 1))
            links += [
                Link("x", name, taps, mask=only_this_input),
                _loop(name, n_feedback, stable=True),
                Link(name, "hidden", fixed=1.0),
            ]
    elif feedback == "activation":
        layers.append(Layer("v", n_hidden, "linear"))
        links = [
            Link("x", "v", taps),
            _loop("v", n_feedback, stable=True),
            Link("v", "hidden", fixed=1.0),
        ]
    else:
        links = [Link("x", "hidden", taps), _loop("hidden", n_feedback)]
    layers.append(Layer("hidden", n_hidden, activation, bias=feedback != "activation"))
    layers.append(Layer("y", as_count(n_outputs, "n_outputs"), "linear"))
    return Network(layers, [*links, Link("hidden", "y")], "y", seed)


def _input(n_inputs: int) -> Input:
    return Input("x", as_count(n_inputs, "n_inputs"))


def _loop(layer: str, n_feedback: int, *, stable: bool = False) -> Link:
    return Link(layer, layer, past(n_feedback, "n_feedback"), mask="diagonal", stable=stable)
