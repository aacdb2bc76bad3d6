"""This module has the textbook's Bellman operator, which shares only `P @ v` with the solvers."""

from __future__ import annotations

import numpy as np

from mdpkit.core.mdp import MDP
from mdpkit.core.rows import owners
from mdpkit.core.types import Floats, Ints, Mask


class Bellman:
    """The Bellman optimality operator of a model, on values in the model's own sense.

    A state in `ends` keeps its entry of `terminal_values`. Under `Average` it is the operator of
    the gains, to which a single step adds nothing.
    """

    def __init__(self, mdp: MDP) -> None:
        objective = mdp.objective
        self.mdp = mdp
        self.sign = objective.sign
        self.discount = objective.discount
        self.rewards = mdp.rewards * (not (objective.is_probability or objective.is_average))
        self.ends: Mask = mdp.ends
        self.terminal_values: Floats = np.zeros(mdp.n_states)
        if objective.is_probability:
            self.terminal_values[objective.target] = 1.0
        # Under `arrival`, an episode that ends outside the target never arrives.
        if objective.never is not None:
            self.terminal_values[mdp.terminal & ~objective.target] = objective.never

    def q(self, values: Floats) -> Floats:
        """Return each pair's value. To risk the worst infinity is worth that, whatever else."""
        operator, is_finite = self.mdp.operator, np.isfinite(values)
        q = self.rewards + self.discount * operator.expect(np.where(is_finite, values, 0.0))
        for infinity in () if is_finite.all() else (self.sign * np.inf, -self.sign * np.inf):
            q[operator.entering(values == infinity)] = infinity
        return q

    def backup(self, values: Floats) -> Floats:
        """Return the values after one application of the operator."""
        return np.where(self.ends, self.terminal_values, self._best(self.q(values)))

    def greedy(self, values: Floats) -> Ints:
        """Return the first best action of each state."""
        q, offsets = self.q(values), self.mdp.offsets
        best = np.flatnonzero(q == self._best(q)[owners(offsets)])
        return best[best.searchsorted(offsets[:-1])] - offsets[:-1]

    def propagated(self, errors: Floats) -> Floats:
        """Return how far each backup can move if each value moves by its entry of `errors`."""
        return np.maximum.reduceat(self.mdp.operator.expect(errors), self.mdp.offsets[:-1])

    def _best(self, q: Floats) -> Floats:
        return self.sign * np.maximum.reduceat(self.sign * q, self.mdp.offsets[:-1])
