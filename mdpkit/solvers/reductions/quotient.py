"""The MEC quotient (de Alfaro, 1997): each end component becomes one state, which may stop."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mdpkit.core.rows import offsets_of
from mdpkit.core.types import Floats, Ints
from mdpkit.solvers.certificate.residuals import pair_ceilings
from mdpkit.solvers.graph.attractors import attractor_strategy
from mdpkit.solvers.graph.components import EndComponents, end_components
from mdpkit.solvers.job import Job
from mdpkit.solvers.problem import Bounds, Problem
from mdpkit.solvers.reductions.step import Reduced


def zero_end_components(problem: Problem, job: Job) -> Iterator[Reduced]:
    """Collapse each MEC without rewards. Where nothing pays, Prob0 has decided them already."""
    if problem.sign >= 0:
        components = end_components(problem.operator, problem.open_pairs & (problem.rewards == 0))
        if components:
            quotient = Quotient.of(problem, components, np.zeros(problem.n_states))
            staying = problem.operator.first(components.pairs)
            yield Reduced(quotient.problem, lambda bounds: quotient.lift(bounds, staying))


@dataclass(frozen=True, eq=False)
class Quotient:
    """`problem` is the `original` with each of the `components` as one state, and a sink last.

    `classes` gives each old state's new number, and `sources` each new pair's old one, or -1 for a
    pair that stops.
    """

    original: Problem
    components: EndComponents
    problem: Problem
    classes: Ints
    sources: Ints

    @classmethod
    def of(
        cls,
        problem: Problem,
        components: EndComponents,
        staying: Floats,
        errors: Floats | None = None,
    ) -> Quotient:
        """Drop the components' own pairs, and let each stop for `staying`, known to `errors`."""
        heads = components.representatives | ~components.states
        numbers = np.cumsum(heads) - 1.0
        classes = components.highest(np.where(heads, numbers, -1.0)).astype(np.int32)
        sink, firsts = int(np.count_nonzero(heads)), np.flatnonzero(components.representatives)
        # Append a pair for each component and one for the sink, and sort the pairs by new state.
        kept = np.flatnonzero(~components.pairs)
        owners = np.concatenate([classes[problem.operator.owners[kept]], classes[firsts], [sink]])
        sources = np.pad(kept, (0, len(firsts) + 1), constant_values=-1)
        sources = sources[np.argsort(owners, kind="stable")]
        quotient = problem.lumped(
            classes,
            sources,
            offsets_of(np.bincount(owners)),
            decided=np.append(problem.decided[heads], True),
            terminal_values=np.append(problem.terminal_values[heads], 0.0),
        )

        def with_stops(by_pair: Floats | None, by_state: Floats) -> Floats:
            joined = np.zeros(len(sources)) if by_pair is None else by_pair.copy()
            joined[sources < 0] = np.append(by_state[firsts], 0.0)
            return joined

        errors = (
            quotient.reward_errors if errors is None else with_stops(quotient.reward_errors, errors)
        )
        quotient = quotient.with_rewards(with_stops(quotient.rewards, staying), errors)
        return cls(problem, components, quotient, classes, sources)

    def lift(self, bounds: Bounds, staying: Ints) -> Bounds:
        """Return the bounds on the original. A component that stops follows the policy `staying`.

        In one that is left, each state takes an exit of its own that is good enough for the lower
        bound, or else heads for a state that has one.
        """
        operator, components = self.original.operator, self.components
        chosen = self.sources.take(bounds.policy.take(self.classes))
        policy = np.where(chosen < 0, staying, chosen).astype(np.int32)
        lifted = bounds.map(lambda array: array.take(self.classes), policy)
        is_guest = operator.owners.take(policy) != np.arange(len(policy))
        if is_guest.any():
            pairs = np.flatnonzero(operator.by_pair(is_guest) & ~components.pairs)
            exits = (
                pairs[pair_ceilings(self.original, lifted.lower, pairs, -1) < 0]
                if len(pairs)
                else pairs
            )
            policy[operator.owners[exits[::-1]]] = exits[::-1]
            is_guest[operator.owners[exits]] = False
            inside = components.pairs & operator.by_pair(is_guest)
            policy[is_guest] = attractor_strategy(operator, ~is_guest, inside)[is_guest]
        return lifted
