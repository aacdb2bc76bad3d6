"""Where a policy's Markov chain spends its steps, from the start: in all, and in the long run.

Both are expected visits until absorption. Within a recurrent class, the stationary distribution is
in proportion to the visits between two returns to one state, whatever the period (Kac's formula).
"""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from mdpkit.core.factored import FactoredTransitions
from mdpkit.core.mdp import MDP
from mdpkit.core.paths import reachable
from mdpkit.core.policy import Policy
from mdpkit.core.rows import owners
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.core.workers import meanwhile
from mdpkit.solvers.durations import Uniformization, lazy
from mdpkit.solvers.graph.components import end_components, staying_within, strong_components
from mdpkit.solvers.methods.visits import expected_steps, expected_visits, visits_by_elimination
from mdpkit.solvers.operators.flat import FlatOperator
from mdpkit.solvers.posing import operator_of
from mdpkit.solvers.problem import Problem

_SMOOTHING_STEPS = 8
"""The steps after which the likeliest state of a class is taken to be a frequent one."""

_TRIES = 4
"""How often a better state to return to is sought."""


class Mass(NamedTuple):
    """Numbers that are not negative, and a bound on the sum of their errors."""

    values: Floats
    error: float


class Chain:
    """The Markov chain of a policy, which stops in the model's `ends`.

    Args:
        mdp: The model.
        policy: The policy.
        timing: Makes the steps equal, if they are discounted by their durations.
        flatten: Whether to multiply out the rows that the policy takes.
        eliminate: Whether to solve slowly but without cancellation. It implies `flatten`.
        check: Whether to bound the errors, which may take a second solve.
    """

    def __init__(
        self,
        mdp: MDP,
        policy: Policy,
        timing: Uniformization | None = None,
        *,
        flatten: bool = False,
        eliminate: bool = False,
        check: bool = True,
    ) -> None:
        self._start, self._ends, self._eliminate, self._check = (
            mdp.start,
            mdp.ends,
            eliminate,
            check,
        )
        self.policy = policy = timing.weighing(policy) if timing else policy
        rows = (timing.transitions if timing else mdp.operator).restrict(policy.pairs)
        self._rows = rows.flat_if_better() if isinstance(rows, FactoredTransitions) else rows
        operator = operator_of(self._rows, policy.offsets, flatten or eliminate)
        self._moving = policy.probabilities * ~mdp.ends[operator.owners]
        self._staying: Floats | None = None
        if timing:
            operator = lazy(operator, moving := timing.moving[policy.pairs])
            self._staying = np.add.reduceat(self._moving * (1 - moving), policy.offsets[:-1])
            self._moving *= moving
        self._operator = operator if policy.is_deterministic else operator.mix(policy.probabilities)
        self._owners = slice(None) if policy.is_deterministic else owners(policy.offsets)

    def by_pair(self, by_state: Floats) -> Floats:
        """Split steps by state among the pairs of the policy. None is taken in an end."""
        steps: Floats = (by_state * ~self._ends)[self._owners] * self.policy.probabilities
        return steps

    def push(self, mass: Floats) -> Floats:
        """Return where `mass` is one step later, but for what is in an end."""
        moved = self._rows.push(mass[self._owners] * self._moving)
        return moved if self._staying is None else moved + self._staying * mass

    @cached_property
    def reachable(self) -> Mask:
        """The states that can be reached from the start."""
        return self._reached_from(self._start > 0)

    @cached_property
    def classes(self) -> Ints:
        """A number for the recurrent class of each reachable state that has one, and else -1.

        An end is a class of its own.
        """
        rows, is_inner = self._operator, self.reachable & ~self._ends
        if isinstance(rows, FlatOperator):
            labels = strong_components(rows, ~is_inner).labels
            is_leaving = is_inner & ~staying_within(rows, labels, is_inner)
            labels[np.isin(labels, labels[is_leaving])] = -1
        else:
            closed = end_components(rows, is_inner)
            labels = np.where(closed.states, closed.labels, -1)
        return np.where(self._ends & self.reachable, self._numbers + len(labels), labels)

    def visits(self, discount: float) -> Mass:
        """Return the discounted visits by state; at a discount of 1, those to transient states."""
        if discount == 1:
            return self._transient[0]
        # With all the mass in it, a guess leaves no error in the direction that fades slowest.
        guess = self._start / (1 if self._ends.any() else 1 - discount)
        is_flat = isinstance(self._operator, FlatOperator)
        stops = self._ends | ~self.reachable if is_flat else self._ends
        return self._solve(stops, self._start, guess, discount)[0]

    def limit(self, durations: Floats | None) -> Mass:
        """Return the long-run share of time by state, given the mean duration of its step."""
        is_closed = self.classes >= 0
        classes = np.unique(self.classes[is_closed], return_inverse=True)[1]
        entered: Any = np.ones(1)
        error = 0.0
        if classes.any():
            (visits, _), error = self._transient
            entered = np.bincount(classes, (self._start + self.push(visits))[is_closed])
        cycle, spread = self._cycles(classes), 1.0
        times = cycle.values[is_closed]
        if durations is not None:
            times, spread = times * durations[is_closed], durations.max() / durations.min()
        shares = np.zeros(len(is_closed))
        shares[is_closed] = times * (entered / entered.sum() / np.bincount(classes, times))[classes]
        return Mass(shares, 2 * (error + spread * cycle.error))

    @cached_property
    def _transient(self) -> tuple[Mass, float]:
        return self._solve((self.classes >= 0) | ~self.reachable, self._start, self._start)

    def _cycles(self, classes: Ints) -> Mass:
        """Return the visits between two returns, and their error as a share of their class's."""
        states = np.flatnonzero(self.classes >= 0)
        weights = self._smoothed((self.classes >= 0).astype(float))
        firsts, homes = np.append(0, np.bincount(classes).cumsum()[:-1]), None
        for _ in range(_TRIES):
            likeliest = states[np.lexsort((-weights[states], classes))[firsts]]
            # Returns to a state that is rare take too long to be counted accurately.
            if homes is not None and (weights[likeliest] <= 16).all():
                break
            homes, stops = likeliest, self.classes < 0
            stops[homes] = True
            pinned, guess = np.zeros((2, len(stops)))
            pinned[homes], guess[states] = 1.0, weights[states] / weights[homes][classes]
            (visits, error), _ = self._solve(stops, self.push(pinned), guess, is_transient=False)
            weights = np.nan_to_num(visits + pinned, nan=0.0)
        return Mass(visits + pinned, error / np.bincount(classes, weights[states]).min())

    def _solve(
        self,
        stops: Mask,
        inflow: Floats,
        guess: Floats,
        discount: float = 1.0,
        *,
        is_transient: bool = True,
    ) -> tuple[Mass, float]:
        """Return the visits before `stops`, and a bound on the error in where the chain stops."""
        zeros = np.zeros(len(stops))
        if stops.all():
            return Mass(zeros, 0.0), 0.0
        chain = Problem(self._operator, zeros, discount, stops, zeros, 1)
        if self._eliminate:
            return Mass(visits_by_elimination(chain, inflow), 0.0), 0.0
        is_large = chain.is_flat and chain.operator.is_large
        by_sweeps = is_transient and is_large and bool(self._ends.any())
        steps = partial(expected_steps, chain, by_sweeps=by_sweeps)
        needs_solve = self._check and chain.is_flat and discount == 1
        get_steps = meanwhile(chain.operator.size if needs_solve else 0, steps)
        visits, residuals = expected_visits(chain, self.push, inflow, guess, by_sweeps=by_sweeps)
        error = np.sum(residuals * get_steps()) if self._check else 0.0
        return Mass(visits, float(error)), float(residuals.sum())

    def _smoothed(self, mass: Floats) -> Floats:
        for _ in range(_SMOOTHING_STEPS):
            mass = (mass + self.push(mass)) / 2
        return mass

    @property
    def _numbers(self) -> Ints:
        return np.arange(len(self._ends))

    def _reached_from(self, states: Mask) -> Mask:
        if states.all():
            return states
        if isinstance(rows := self._operator, FlatOperator):
            return reachable(rows.indptr, rows.indices, np.flatnonzero(states), self._ends)
        found, front = states.copy(), states
        while front.any():
            front = self._rows.successors((front & ~self._ends)[self._owners]) & ~found
            found |= front
        return found
