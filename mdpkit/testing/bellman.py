"""The Bellman operator as a textbook writes it. It shares no arithmetic with the solvers."""

from __future__ import annotations

import numpy as np

from mdpkit.core.mdp import MDP
from mdpkit.core.objectives import Average, Reach
from mdpkit.core.rows import owners
from mdpkit.core.types import Floats, Ints, Mask


class Bellman:
    """Values are in the model's own sense. A `fixed` state keeps its entry of `prizes`.

    Under `Average` it is the operator of the gains, to which a single step adds nothing.
    """

    def __init__(self, mdp: MDP) -> None:
        objective = mdp.objective
        target = objective.target if isinstance(objective, Reach) else np.zeros(mdp.n_states, bool)
        self.mdp = mdp
        self.sign = objective.sign
        self.discount: float = getattr(objective, "discount", 1.0)
        self.rewards = mdp.rewards * (not isinstance(objective, Reach | Average))
        self.fixed: Mask = mdp.terminal | target
        self.prizes = target.astype(float)

    def q(self, values: Floats) -> Floats:
        """By pair. To risk the worst infinity is worth that, whatever else may happen."""
        q = self.rewards + self.discount * (self.mdp.transitions @ values)
        return np.where(np.isnan(q), -self.sign * np.inf, q)

    def backup(self, values: Floats) -> Floats:
        return np.where(self.fixed, self.prizes, self._best(self.q(values)))

    def greedy(self, values: Floats) -> Ints:
        """The first best action of each state."""
        q, offsets = self.q(values), self.mdp.offsets
        best = np.flatnonzero(q == self._best(q)[owners(offsets)])
        return best[best.searchsorted(offsets[:-1])] - offsets[:-1]

    def spread(self, errors: Floats) -> Floats:
        """By state: how far a backup can move if each value moves by its entry of `errors`."""
        return np.maximum.reduceat(self.mdp.transitions @ errors, self.mdp.offsets[:-1])

    def _best(self, q: Floats) -> Floats:
        return self.sign * np.maximum.reduceat(self.sign * q, self.mdp.offsets[:-1])
