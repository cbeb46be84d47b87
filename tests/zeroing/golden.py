"""Reference values for the networks, and the activations that they were computed with."""

import json
from pathlib import Path

from neurodyn.zeroing import activations

GOLDEN = json.loads(Path(__file__).with_suffix(".json").read_text())
LAWS = {
    "linear": activations.Linear(),
    "bipolar_sigmoid": activations.BipolarSigmoid(xi=2),
    "power_sigmoid": activations.PowerSigmoid(p=3, xi=3),
    "power_sigmoid_xi2": activations.PowerSigmoid(p=3, xi=2),
    "sbp": activations.SignBiPower(r=0.5),
    "sbp_linear": activations.SignBiPowerLinear(r=0.5),
    "tunable": activations.Tunable(r=0.5, k1=1, k2=10, k3=1),
}
