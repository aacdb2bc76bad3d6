"""Carrying on in the direction in which the sweeps of a slowly mixing chain creep."""

import numpy as np

from mdpkit.core.types import Floats
from mdpkit.solvers.methods.pace import Pace

_STRIDE = 4
"""Sweeps between two steps. An even number hides the swing of a chain that alternates."""

_SLOW = 0.3
"""The log of a sweep's gain below which a step, which costs about one sweep, pays."""

_LEAST_GAIN = 0.1
"""The share of the changes' variance that a step must promise to cancel."""

_SAMPLE = 2_000


class Momentum:
    def __init__(self) -> None:
        self._last: tuple[Floats, Floats] | None = None

    @staticmethod
    def is_due(pace: Pace) -> bool:
        return pace.rounds % _STRIDE == 0 and pace.fall < _SLOW

    def step(self, values: Floats, previous: Floats) -> Floats:
        """The point on the line through these `values` and the last ones at which a sweep changes
        a sample of states most alike. A sweep has just made `values` from `previous`."""
        sample = slice(None, None, 1 + 2 * (len(values) // (2 * _SAMPLE)))
        changes = values[sample] - previous[sample]
        changes -= changes.mean()
        last, self._last = self._last, (values, changes)
        turn = changes - (last[1] if last else changes)
        along, length = changes @ turn, turn @ turn
        if not (last and along**2 > _LEAST_GAIN * length * (changes @ changes)):
            return values.copy()
        ahead: Floats = np.subtract(values, last[0], out=last[0])
        ahead *= -along / length
        ahead += values
        return ahead
