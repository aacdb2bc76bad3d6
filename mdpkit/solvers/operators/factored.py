"""The factored transition operator, of which the solvers can ask only products."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from mdpkit.core.factored import FactoredTransitions
from mdpkit.core.products import repays_kernel, sparse_times
from mdpkit.core.rows import EPSILON
from mdpkit.core.stages import csr
from mdpkit.core.transitions import Transitions
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.solvers import tuning
from mdpkit.solvers.operators.base import Extremes, NeedsFlat, Operator, T
from mdpkit.solvers.operators.flat import FlatOperator


class ProductOperator(Operator):
    """An operator that shows no rows, so that a policy's mixture is taken after each product."""

    @property
    def self_loops(self) -> Mask:
        return self.mask()

    def lumped(self, classes: Ints, pairs: Ints, offsets: Ints) -> Operator:
        return LumpedOperator(offsets, self.is_large, self, classes, pairs)

    def mix(self, probabilities: Floats) -> Operator:
        offsets = np.arange(self.n_states + 1, dtype=np.int32)
        return MixedOperator(offsets, self.is_large, self, probabilities)

    def expect_mixed(self, values: Floats, probabilities: Floats) -> Floats:
        """Return, by state, the mean of `expect` over its pairs with these probabilities."""
        means = self.expect(values)
        means *= probabilities
        return np.add.reduceat(means, self.offsets[:-1])


@dataclass(frozen=True, eq=False)
class TransitionsOperator(ProductOperator):
    """The rows of a model's `transitions`, which are never multiplied out."""

    transitions: Transitions

    @property
    def size(self) -> int:
        return self.transitions.stored_size + self.n_pairs

    @property
    def rounding(self) -> float:
        return self.transitions.rounding

    def expect(self, values: Floats) -> Floats:
        return self.transitions.expect(values)

    def highest(self, values: Floats) -> Floats:
        return self.transitions.highest(values)

    def entering(self, states: Mask) -> Mask:
        return self.transitions.entering(states)


@dataclass(frozen=True, eq=False)
class FactoredOperator(TransitionsOperator):
    """Transitions in this process, whose backup goes by way of the afterstates."""

    _last: list[Any] = field(default_factory=list, init=False)
    _means: list[Floats] = field(default_factory=list, init=False)

    def successors(self, pairs: Mask) -> Mask:
        return self.transitions.successors(pairs)

    def expect_mixed(self, values: Floats, probabilities: Floats) -> Floats:
        if not isinstance(self.transitions, FactoredTransitions):
            return super().expect_mixed(values, probabilities)
        means = self.transitions.expect_afterstates(values)
        choices = csr(probabilities, self.transitions.afterstates, self.offsets, len(means))
        return sparse_times(choices, means[None, :, None]).ravel()

    def restrict(self, pairs: Ints, offsets: Ints) -> Operator:
        # A method's last policy is restricted to again by each check of the certificate.
        if not (self._last and np.array_equal(self._last[0], pairs)):
            self._last.clear()
            self._last[:] = pairs.copy(), self.transitions.restrict(pairs)
        return FactoredOperator(offsets, self.is_large, self._last[1])

    def chain(self, policy: Ints) -> Operator:
        if self._shared is None:
            return super().chain(policy)
        rows, numbers = self._shared
        return rows.chain(numbers.take(policy))

    @property
    def has_cheap_sweeps(self) -> bool:
        stages = cast(FactoredTransitions, self.transitions)
        return stages.cost + self.n_pairs > 2 * (stages.cost_of_some(self.n_states) + self.n_states)

    @property
    def has_flat_chains(self) -> bool:
        return self._shared is not None

    @cached_property
    def _shared(self) -> tuple[FlatOperator, Ints] | None:
        """The afterstates' rows and each pair's number among them, if they are few and short."""
        stages = self.transitions
        if not isinstance(stages, FactoredTransitions) or self.n_states > tuning.TIE_STATES:
            return None
        if not tuning.is_large(self.n_pairs, size := stages.flat_size):
            return None
        count = int(stages.afterstates.max()) + 1
        if count * size > tuning.SHARED_SIZE * self.n_pairs:
            return None
        every = np.arange(count, dtype=np.int32)
        matrix = replace(stages, afterstates=every).rows(every)
        rows = FlatOperator(np.array([0, count]), True, matrix.indptr, matrix.indices, matrix.data)
        return rows, stages.afterstates

    def backup(
        self,
        rewards: Floats,
        discount: float,
        decided: Mask,
        values: Floats,
        out: Floats,
        policy: Ints,
    ) -> Extremes:
        if not (isinstance(self.transitions, FactoredTransitions) and repays_kernel(self.n_pairs)):
            return super().backup(rewards, discount, decided, values, out, policy)
        from mdpkit.core.maxima import best_pairs

        future = discount * values if discount < 1 else values
        means = self.transitions.expect_afterstates(future, False, *self._means)
        self._means[:] = [means]
        pairs = np.empty_like(policy) if self.is_chain else policy
        model = self.offsets, rewards, self.transitions.afterstates, decided
        return Extremes(*best_pairs(model, means, values, out, pairs))

    def best(self, scores: Floats) -> tuple[Floats, Ints]:
        return Operator.best(replace(self, is_large=repays_kernel(self.n_pairs)), scores)


@dataclass(frozen=True, eq=False)
class MixedOperator(ProductOperator):
    """The chain in which each state takes the pairs of `actions` with their `probabilities`."""

    actions: ProductOperator
    probabilities: Floats

    @property
    def size(self) -> int:
        return self.actions.size

    @property
    def rounding(self) -> float:
        return self.actions.rounding + 3 * EPSILON * int(np.diff(self.actions.offsets).max())

    def expect(self, values: Floats) -> Floats:
        return self.actions.expect_mixed(values, self.probabilities)

    def highest(self, values: Floats) -> Floats:
        return self.actions.best(self.actions.highest(values))[0]

    def entering(self, states: Mask) -> Mask:
        return self.actions.states_of(self.actions.entering(states))

    def successors(self, pairs: Mask) -> Mask:
        return self.actions.successors(self.actions.by_pair(pairs))

    def restrict(self, pairs: Ints, offsets: Ints) -> Operator:
        raise NeedsFlat("a part of a stochastic policy's chain")

    def mix(self, probabilities: Floats) -> Operator:
        return self


@dataclass(frozen=True, eq=False)
class LumpedOperator(ProductOperator):
    """The result of `whole.lumped`, which takes each product with the whole operator."""

    whole: Operator
    classes: Ints
    pairs: Ints

    @property
    def size(self) -> int:
        return self.whole.size

    @property
    def rounding(self) -> float:
        # That leaves room for the certificate, which rounds the same residuals in another way.
        return 4 * (self.whole.rounding + 3 * EPSILON)

    def expect(self, values: Floats) -> Floats:
        return self._picked(self.whole.expect, values)

    def highest(self, values: Floats) -> Floats:
        return self._picked(self.whole.highest, values)

    def entering(self, states: Mask) -> Mask:
        return self._picked(self.whole.entering, states)

    def _picked(self, product: Callable[[T], T], by_state: T) -> T:
        by_pair = product(cast(T, by_state.take(self.classes))).take(self.pairs)
        return cast(T, np.where(self.pairs < 0, by_state[-1], by_pair))

    def successors(self, pairs: Mask) -> Mask:
        chosen, states = self.pairs[pairs], np.zeros(self.n_states, bool)
        states[self.classes[self.whole.successors(self.whole.mask(chosen[chosen >= 0]))]] = True
        states[-1] |= (chosen < 0).any()
        return states

    def restrict(self, pairs: Ints, offsets: Ints) -> Operator:
        whole, pairs = self.whole, self.pairs.take(pairs)
        if not whole.is_chain:
            kept, places = np.unique(pairs.clip(0), return_inverse=True)
            whole = whole.restrict(kept, kept.searchsorted(whole.offsets))
            pairs = np.where(pairs < 0, -1, places)
        return replace(self, offsets=offsets, whole=whole, pairs=pairs)
