"""Modified policy iteration with momentum, for as long as its policies' sweeps converge quickly."""

import numpy as np

from mdpkit.core.types import Floats
from mdpkit.solvers.accuracy import Tolerance
from mdpkit.solvers.job import Job
from mdpkit.solvers.methods.offer import Offer
from mdpkit.solvers.methods.pace import Pace
from mdpkit.solvers.methods.value_iteration import Iteration, most_sweeps
from mdpkit.solvers.problem import Problem

_QUICK_ROUNDS, _QUICK_SWEEPS = 60, 600
"""About what it would cost to order the states and solve equations."""

_PROBE, _LEAST_MIXING = 6, 0.05
"""A few sweeps, and the log of what each gains beyond the discount in a chain that mixes."""

_STRIDE = 4
"""Sweeps between two leaps. An even number hides the swing of a chain that alternates."""

_SLOW = 0.3
"""The log of a sweep's gain below which a leap, which costs about one sweep, pays."""

_LEAST_GAIN = 0.1
"""The share of the variance of a sweep's changes that a leap must promise to cancel."""

_SAMPLE = 2_000


def quick_mixing(
    problem: Problem, values: Floats | None, slack: Tolerance, job: Job, *, probing: bool
) -> Offer:
    """When `probing`, it stops at once if the first sweeps gain little beyond the discount."""
    iteration = _Impatient(problem, values, slack, job)
    iteration.probing = probing
    offer = iteration.run(most_sweeps(problem), lambda pace: pace.rounds > _QUICK_ROUNDS)
    if offer.settled:
        job.using("modified-policy-iteration")
    return offer


class _Impatient(Iteration):
    probing = False
    _last: tuple[Floats, Floats] | None = None
    """The values before the last leap, and what their sweep changed in the sample."""

    def tend(self, chain: Problem, pace: Pace, is_last: bool) -> bool:
        if is_last:
            return pace.rounds_left <= _QUICK_SWEEPS
        if self.probing and pace.rounds == _PROBE:
            self.probing = False
            return pace.fall > 1 - chain.discount + _LEAST_MIXING
        if pace.rounds % _STRIDE == 0 and pace.fall < _SLOW:
            self.values = self._leap()
        return True

    def _leap(self) -> Floats:
        """The point on the line through the last values and these, at which a sweep changes a
        sample of states most alike."""
        values = self.values
        sample = slice(None, None, 1 + 2 * (len(values) // (2 * _SAMPLE)))
        changes = values[sample] - self.previous[sample]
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
