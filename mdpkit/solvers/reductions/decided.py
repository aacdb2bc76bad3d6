"""Reductions that decide states by the graph alone, and then leave them out."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from mdpkit.core.rows import members
from mdpkit.core.types import Mask
from mdpkit.core.workers import meanwhile
from mdpkit.solvers import tuning
from mdpkit.solvers.graph.attractors import attractor_strategy
from mdpkit.solvers.graph.qualitative import prob0_actions, prob1a, prob1e
from mdpkit.solvers.job import Job
from mdpkit.solvers.problem import Bounds, Problem, Reals
from mdpkit.solvers.reductions.step import Reduced


def prob0(problem: Problem, job: Job) -> Iterator[Reduced]:
    """Decide the states that are worth exactly 0. Every value that is left then has a size."""
    return _decide(problem, prob0_actions(problem), problem.decided, 0.0)


def prob1(problem: Problem, job: Job) -> Iterator[Reduced]:
    """Decide the states that reach the target almost surely, in a problem of reachability."""
    operator, targets = problem.operator, problem.terminal_values != 0
    if problem.sign > 0:
        _, sure = prob1e(operator, targets, problem.open_pairs, targets | ~problem.decided)
    else:
        sure = operator.by_pair(prob1a(problem, targets))
    return _decide(problem, sure, targets, problem.sign)


def _decide(problem: Problem, usable: Mask, ends: Mask, value: float) -> Iterator[Reduced]:
    """Give the states of the usable pairs this value, and a policy that heads for `ends`."""
    if not usable.any():
        return
    operator = problem.operator
    states = operator.states_of(usable)
    # The search, its transpose and the choice of pairs each pass over all the nonzeros.
    work = 3 * operator.size * problem.is_flat
    strategy = meanwhile(work, partial(attractor_strategy, operator, ends, usable))

    def lift(bounds: Bounds) -> Bounds:
        return replace(bounds, policy=np.where(states, strategy(), bounds.policy))

    # To check these states by products would take the same search again, which a cluster cannot.
    yield Reduced(problem.deciding(states, value), lift, is_trusted=not problem.is_flat)


def compact(problem: Problem, job: Job) -> Iterator[Reduced]:
    """Copy the undecided states of a large problem, if they are the smaller part."""
    is_worth_it = problem.n_undecided < tuning.COMPACT_SHARE * problem.n_states
    if not (is_worth_it and problem.is_flat and problem.operator.is_large):
        return
    states = np.flatnonzero(~problem.decided).astype(np.int32)
    pairs = members(problem.operator.offsets, states)

    def spread(inner: Reals) -> Reals:
        whole = problem.terminal_values.astype(inner.dtype)
        whole[states] = inner[: len(states)]
        return whole

    def lift(bounds: Bounds) -> Bounds:
        policy = problem.first_policy()
        policy[states] = pairs.take(bounds.policy[: len(states)])
        return bounds.map(spread, policy)

    yield Reduced(problem.among(states, problem.terminal_values), lift)
