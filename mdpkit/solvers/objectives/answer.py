"""What solving a problem gives, before it is put in the user's terms."""

from typing import NamedTuple

from mdpkit.core.types import Floats, Ints
from mdpkit.solvers.objectives.bias import RelativeValues
from mdpkit.solvers.problem import Bounds


class Answer(NamedTuple):
    """By state, `values` are within `errors` of the optimum, and of what `policy` earns."""

    values: Floats
    errors: Floats
    policy: Ints
    bias: Floats | RelativeValues | None = None
    iterates: tuple[Bounds, ...] = ()
