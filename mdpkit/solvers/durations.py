"""Steps of unequal duration, made equal by uniformization (Puterman, sections 11.3 to 11.5).

A step of the new model is shorter than any of the old. It makes the old step's move with some
probability, and else stays where it is. Each Bellman residual is then a positive multiple of the
old one, so the values and the optimal actions are the same.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from mdpkit.core.mdp import MDP
from mdpkit.core.policy import Policy
from mdpkit.core.rows import EPSILON, LEAST_PROBABILITY
from mdpkit.core.stages import csr
from mdpkit.core.transitions import FlatTransitions, Transitions
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.errors import SolveError
from mdpkit.solvers.operators.base import Operator
from mdpkit.solvers.operators.factored import ProductOperator
from mdpkit.solvers.operators.flat import FlatOperator

_MOST_MOVING = 15 / 16
"""Every step may stay, so that the probability of staying is not lost in rounding."""


@dataclass(frozen=True, eq=False)
class Uniformization:
    """By pair, the probability of `moving` by `transitions`, and the `scale` of the reward.

    `error` bounds the relative error of the new probabilities and rewards. Under `average`, a new
    step lasts `step` units of time.
    """

    transitions: Transitions
    moving: Floats
    scale: Floats
    discount: float
    error: float
    step: float = 1.0

    def weighing(self, policy: Policy) -> Policy:
        """Return the policy of the new model. It draws again at each step, so favours long ones."""
        if policy.is_deterministic:
            return policy
        weights = policy.probabilities / self.scale[policy.pairs]
        sums = np.add.reduceat(weights, policy.offsets[:-1])
        return policy._replace(probabilities=weights / sums.repeat(np.diff(policy.offsets)))


_known: WeakKeyDictionary[MDP, Uniformization] = WeakKeyDictionary()


def uniformization(mdp: MDP) -> Uniformization | None:
    """Return how to make the steps equal; or None, if the objective does not depend on time."""
    if mdp.durations is None or not (mdp.objective.is_average or 0 < mdp.objective.discount < 1):
        return None
    if mdp not in _known:
        _known[mdp] = _uniformize(mdp, mdp.durations.copy())
    return _known[mdp]


def _uniformize(mdp: MDP, durations: Floats) -> Uniformization:
    # A terminal state's loop may take any time, so it takes one that is there anyway.
    loops = mdp.offsets[:-1][mdp.terminal]
    durations[loops] = 0.0
    durations[loops] = durations.max() or 1.0
    if not mdp.objective.is_average:
        return _discounted(mdp, durations)
    step = _MOST_MOVING * float(durations.min())
    return Uniformization(mdp.operator, step / durations, 1 / durations, 1.0, 64 * EPSILON, step)


def _discounted(mdp: MDP, durations: Floats) -> Uniformization:
    """A pair keeps the share `kept = E[discount ** duration]` of what follows."""
    rate, transitions, error = np.log(mdp.objective.discount), mdp.operator, 0.0
    if (table := mdp.duration_outcomes) is None:
        exponents = rate * durations
        kept, lost = np.exp(exponents), -np.expm1(exponents)
    else:
        exponents, firsts = rate * table.rewards, table.offsets[:-1]
        weights = np.maximum(table.probabilities * np.exp(exponents), LEAST_PROBABILITY)
        kept = np.add.reduceat(weights, firsts)
        lost = np.add.reduceat(table.probabilities * -np.expm1(exponents), firsts)
        lost[mdp.offsets[:-1][mdp.terminal]] = 1.0
        weights /= kept.repeat(np.diff(table.offsets))
        transitions = FlatTransitions(csr(weights, table.next_states, table.offsets, mdp.n_states))
        error = 2 * transitions.rounding
    if lost.min() < 64 * EPSILON:
        raise SolveError("a step is so short that doubles cannot tell its discount from 1")
    discount = 1 - _MOST_MOVING * float(lost.min())
    scale = (1 - discount) / lost
    # An exponential magnifies the rounding of its argument, until it underflows.
    error += EPSILON * (8 + 2 * min(-exponents.min(), -np.log(LEAST_PROBABILITY)))
    moving = np.maximum(kept * scale / discount, LEAST_PROBABILITY)
    return Uniformization(transitions, moving, scale, discount, error / (1 - moving.max()))


def lazy(operator: Operator, moving: Floats) -> Operator:
    """Return the operator whose pairs move with these probabilities, and else stay."""
    if not isinstance(operator, FlatOperator):
        return _LazyOperator(operator.offsets, operator.is_large, operator, moving)
    # A pair that stays anyway keeps its one entry, by which the graph analysis knows it.
    moves, lengths = ~operator.self_loops, np.diff(operator.indptr)
    ends = operator.indptr[1:][moves]
    data = operator.data * np.where(moves, moving, 1.0).repeat(lengths)
    return replace(
        operator,
        indptr=operator.indptr + np.append(0, moves).cumsum().astype(np.int32),
        indices=np.insert(operator.indices, ends, operator.owners[moves]),
        data=np.insert(np.maximum(data, LEAST_PROBABILITY), ends, 1 - moving[moves]),
    )


@dataclass(frozen=True, eq=False)
class _LazyOperator(ProductOperator):
    """Each pair takes its row of `moves` with probability `moving`, and else stays."""

    moves: Operator
    moving: Floats

    @property
    def size(self) -> int:
        return self.moves.size + self.n_pairs

    @property
    def rounding(self) -> float:
        return self.moves.rounding + 4 * EPSILON

    @property
    def self_loops(self) -> Mask:
        return self.moves.self_loops

    def expect(self, values: Floats) -> Floats:
        return self.moving * self.moves.expect(values) + (1 - self.moving) * self.by_pair(values)

    def highest(self, values: Floats) -> Floats:
        return np.maximum(self.moves.highest(values), self.by_pair(values))

    def successors(self, pairs: Mask) -> Mask:
        return self.moves.successors(pairs) | self.states_of(pairs)

    def entering(self, states: Mask) -> Mask:
        return self.moves.entering(states) | self.by_pair(states)

    def restrict(self, pairs: Ints, offsets: Ints) -> Operator:
        moves = self.moves.restrict(pairs, offsets)
        return _LazyOperator(offsets, self.is_large, moves, self.moving[pairs])
