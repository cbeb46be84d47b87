"""The kinds of model that the search can try, one in each file."""

from neurodyn.identification._structures.block import BLOCK
from neurodyn.identification._structures.linear import LINEAR
from neurodyn.identification._structures.narx import NARX
from neurodyn.identification._structures.state_space import STATE_SPACE

STRUCTURES = {each.name: each for each in (LINEAR, STATE_SPACE, NARX, BLOCK)}
