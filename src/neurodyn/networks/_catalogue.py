"""The architectures by name. Each is only a description.

Every function also takes the `activation` of its nonlinear units and the `seed` of its start
weights. Online learning keeps each linear feedback path stable.

Where feedback stays within a neuron or a synapse, `n_taps` counts the input's samples, the present
one included, and `n_feedback` the delays fed back. The cost of such a network, RTRL included, grows
in proportion to its units.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from neurodyn._checks import as_choice, as_count, as_real
from neurodyn.networks._description import Input, Layer, Link, Measured, Part, Residual
from neurodyn.networks._network import Network


def mlp(
    n_inputs: int,
    hidden: int | Iterable[int] = (12,),
    n_outputs: int = 1,
    *,
    bypass: bool = False,
    activation: str = "tanh",
    output_activation: str = "linear",
    seed: int = 0,
) -> Network:
    """Describe a layered feedforward network with the layers "x", "hidden1", ... and "y".

    `hidden` gives the size of each hidden layer. `bypass` adds a linear path from "x" to "y".

    Examples
    --------
    >>> mlp(10, [20, 20], 3).n_weights
    703
    """
    sizes = hidden if isinstance(hidden, Iterable) else [hidden]
    layers: list[Part] = [Input("x", as_count(n_inputs, "n_inputs"))]
    for depth, size in enumerate(sizes, 1):
        layers.append(Layer(f"hidden{depth}", as_count(size, "hidden"), activation))
    layers.append(Layer("y", as_count(n_outputs, "n_outputs"), output_activation))
    links = [Link(source.name, target.name) for source, target in itertools.pairwise(layers)]
    if bypass and len(links) > 1:
        links.append(Link("x", "y"))
    return Network(layers, links, "y", seed)


def narx(
    n_inputs: int,
    n_hidden: int,
    n_outputs: int = 1,
    *,
    input_delays: Sequence[int] = (1, 2),
    output_delays: Sequence[int] = (1, 2),
    free_run: bool = True,
    bypass: bool = True,
    activation: str = "tanh",
    seed: int = 0,
) -> Network:
    """Describe ``y(k) = N(u(k − input_delays), y(k − output_delays))``.

    N has one hidden layer and, with `bypass`, a linear path. In a free run the past outputs are the
    network's own; otherwise they are the measured ones, and it predicts one step ahead. The two
    forms share their weights' layout. The layers are "u", "hidden", "y" and, for one step,
    "measured y".

    Examples
    --------
    >>> narx(1, 5, bypass=False).n_weights
    31
    """
    fed_back = "y" if free_run else "measured y"
    layers = _three_layers("u", n_inputs, n_hidden, n_outputs, activation)
    links = _tapped_links({"u": input_delays, fed_back: output_delays}, bypass)
    return Network(layers if free_run else [*layers, Measured(fed_back)], links, "y", seed)


def narma(
    n_lags: int,
    n_errors: int,
    n_hidden: int,
    *,
    n_channels: int = 1,
    bypass: bool = True,
    activation: str = "tanh",
    seed: int = 0,
) -> Network:
    """Describe the predictor ``ŝ(k) = N(s(k−1..k−n_lags), ê(k−1..k−n_errors))``, ``ê = s − ŝ``.

    Its input is the latest sample s(k−1) and its target the next, s(k). N is as in `narx`. The
    layers are "x", "hidden", "y" and "error".

    Examples
    --------
    >>> narma(4, 2, 0).n_weights
    7
    """
    taps = {"x": _latest(n_lags, "n_lags"), "error": _past(n_errors, "n_errors")}
    n_channels = as_count(n_channels, "n_channels")
    layers = [*_three_layers("x", n_channels, n_hidden, n_channels, activation), Residual("error")]
    return Network(layers, _tapped_links(taps, bypass), "y", seed)


def elman(
    n_inputs: int, n_hidden: int, n_outputs: int = 1, *, activation: str = "tanh", seed: int = 0
) -> Network:
    """Describe ``hidden(k) = Φ(U x(k) + W hidden(k−1) + b)``, ``y(k) = V hidden(k) + c``.

    Examples
    --------
    >>> elman(n_inputs=1, n_hidden=4).n_weights
    29
    """
    layers = _three_layers("x", n_inputs, as_count(n_hidden, "n_hidden"), n_outputs, activation)
    links = [Link("x", "hidden"), Link("hidden", "hidden", 1), Link("hidden", "y")]
    return Network(layers, links, "y", seed)


def jordan(
    n_inputs: int,
    n_hidden: int,
    n_outputs: int = 1,
    *,
    decay: float = 0.5,
    activation: str = "tanh",
    seed: int = 0,
) -> Network:
    """Describe ``hidden(k) = Φ(U x(k) + W context(k) + b)``, ``y(k) = V hidden(k) + c``.

    The context is a fading sum of past outputs, ``context(k) = decay · context(k−1) + y(k−1)``.

    Examples
    --------
    >>> jordan(n_inputs=1, n_hidden=4).n_weights
    17
    """
    layers = _three_layers("x", n_inputs, as_count(n_hidden, "n_hidden"), n_outputs, activation)
    links = [
        Link("context", "context", 1, fixed=as_real(decay, "decay", at_least=0, below=1)),
        Link("y", "context", 1, fixed=1.0),
        Link("x", "hidden"),
        Link("context", "hidden"),
        Link("hidden", "y"),
    ]
    return Network([*layers, Layer("context", n_outputs, "linear", bias=False)], links, "y", seed)


def williams_zipser(
    n_inputs: int,
    n_units: int,
    n_outputs: int = 1,
    *,
    n_lags: int = 1,
    activation: str = "tanh",
    seed: int = 0,
) -> Network:
    """Describe a fully recurrent layer, ``v(k) = Φ(W [x(k..k−n_lags+1); v(k−1); 1])``.

    The first `n_outputs` units are the outputs, "y"; the others are "hidden". The weight vector is
    W, row by row. To predict a series, give the latest sample as x and the next as the target.

    Examples
    --------
    >>> williams_zipser(1, 3, n_lags=4).n_weights
    24
    """
    n_outputs = as_count(n_outputs, "n_outputs")
    n_hidden = as_count(n_units, "n_units", at_least=n_outputs) - n_outputs
    layers = [
        Input("x", as_count(n_inputs, "n_inputs", at_least=0)),
        Layer("y", n_outputs, activation),
        Layer("hidden", n_hidden, activation),
    ]
    taps = {"x": _latest(n_lags, "n_lags"), "y": [1], "hidden": [1]}
    links = [Link(source, target, taps[source]) for target in ["y", "hidden"] for source in taps]
    return Network(layers, links, "y", seed)


def state_space(
    n_inputs: int,
    n_states: int,
    n_hidden: int,
    n_outputs: int = 1,
    *,
    feedthrough: bool = True,
    n_readout: int = 0,
    activation: str = "tanh",
    seed: int = 0,
) -> Network:
    """Describe the canonical network ``[z⁺; y] = M [z; u; 1] + V Φ(W [z; u; 1])``.

    The layers are "u", "hidden", "z", "readout" and "y", and the state vector is z. Without
    `feedthrough`, y reads neither u nor the hidden units, which see u. `n_readout` further units
    lie between z and y alone. With no units of either kind, the model is linear.

    Examples
    --------
    >>> network = state_space(1, 2, 10)
    >>> network.n_weights, network.index("z", "z").shape
    (82, (2, 2))
    """
    u, hidden, y = _three_layers("u", n_inputs, n_hidden, n_outputs, activation)
    z = Layer("z", as_count(n_states, "n_states", at_least=0), "linear")
    readout = Layer("readout", as_count(n_readout, "n_readout", at_least=0), activation)
    links = [
        Link("z", target, 1, stable=target == "z") for target in ["hidden", "z", "readout", "y"]
    ]
    links += [Link("u", "hidden"), Link("u", "z"), Link("hidden", "z")]
    if feedthrough:
        links += [Link("u", "y"), Link("hidden", "y")]
    return Network([u, hidden, z, readout, y], [*links, Link("readout", "y")], "y", seed)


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
    links = [Link("x", "y", _latest(n_taps, "n_taps")), _loop("y", n_feedback)]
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
        Link("x", "v", _latest(n_taps, "n_taps")),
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
    links = [Link("x", branch, _latest(n_taps, "n_taps")) for branch in ["linear", "nonlinear"]]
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
    n_hidden, taps = as_count(n_hidden, "n_hidden"), _latest(n_taps, "n_taps")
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


def _latest(count: int, name: str) -> range:
    """Return the delays of the latest `count` samples, the present one included."""
    return range(as_count(count, name))


def _past(count: int, name: str) -> range:
    """Return the delays of the last `count` samples before the present one."""
    return range(1, as_count(count, name, at_least=0) + 1)


def _three_layers(
    input_name: str, n_inputs: int, n_hidden: int, n_outputs: int, activation: str
) -> tuple[Input, Layer, Layer]:
    return (
        Input(input_name, as_count(n_inputs, "n_inputs", at_least=0)),
        Layer("hidden", as_count(n_hidden, "n_hidden", at_least=0), activation),
        Layer("y", as_count(n_outputs, "n_outputs"), "linear"),
    )


def _tapped_links(taps: Mapping[str, Sequence[int]], bypass: bool) -> list[Link]:
    targets = ["hidden", "y"] if bypass else ["hidden"]
    links = [
        Link(source, target, taps[source], stable=target == "y" and source in ("y", "error"))
        for target in targets
        for source in taps
    ]
    return [*links, Link("hidden", "y")]


def _input(n_inputs: int) -> Input:
    return Input("x", as_count(n_inputs, "n_inputs"))


def _loop(layer: str, n_feedback: int, *, stable: bool = False) -> Link:
    return Link(layer, layer, _past(n_feedback, "n_feedback"), mask="diagonal", stable=stable)
