"""This module computes, from the model itself, the exact values that learners are measured by."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from hashlib import blake2b
from itertools import count, islice
from weakref import WeakKeyDictionary

import numpy as np

from mdpkit.core import progress
from mdpkit.core.loops import repeated, run_loop
from mdpkit.core.mdp import MDP
from mdpkit.core.results import Solution
from mdpkit.core.types import Floats, Ints
from mdpkit.errors import LimitError, SolveError
from mdpkit.learning.phases import Phase, final_values
from mdpkit.learning.prediction import Prediction
from mdpkit.learning.protocol import Agent
from mdpkit.learning.trial import RawSnapshot
from mdpkit.solvers import evaluate, solve

_STATIONARY = 1e-11
"""A distribution that moves by less than this share of itself in a step is stationary."""

_NEGLIGIBLE = 1e-30
"""A smaller probability is dropped, so that the support does not fill the model."""

_MAX_DENSE_STATES = 2000
"""In a larger flat model, a kernel follows only the states that have any probability."""

_optima: WeakKeyDictionary[MDP, dict[int, list[float]]] = WeakKeyDictionary()
"""Agents that are compared on one model share its optimum."""


class GroundTruth:
    """The exact measures of what `agent` has learned, in the `phases` that its runs came to."""

    def __init__(self, phases: Sequence[Phase], agent: Agent, max_steps: int) -> None:
        self._phases, self._agent, self._max_steps = phases, agent, max_steps
        self._begins = np.array([phase.begin for phase in phases])
        self._policy_values: dict[tuple[Phase, bytes], float] = {}

    @cached_property
    def optimum(self) -> dict[str, Floats]:
        """By phase, what an optimal policy gets, or NaN if the model cannot be solved.

        That is its start "value", and the expected "length", "return" and undiscounted "reward" of
        an episode, up to its truncation.
        """
        columns = np.transpose([_optimum(phase.mdp, self._max_steps) for phase in self._phases])
        return dict(zip(("value", "length", "return", "reward"), columns, strict=True))

    def by_step(self, n_steps: int) -> Floats:
        """Return the optimal cumulative reward, at the policy's average rate in each phase."""
        durations = np.diff(self._begins.clip(max=n_steps), append=n_steps)
        return np.repeat(self.optimum["reward"] / self.optimum["length"], durations).cumsum()

    def by_episode(self, measure: str, lengths: Ints) -> Floats:
        """Return the optimum of the phase in which each episode of these `lengths` began."""
        began = lengths.cumsum(axis=1) - lengths
        return np.asarray(self.optimum[measure][self._begins.searchsorted(began, "right") - 1])

    def policy_value(self, snapshot: RawSnapshot, phase: Phase) -> float:
        """Return the start value of the greedy policy. Runs that have converged share theirs."""
        policy = snapshot.policy(phase)
        key = phase, blake2b(policy.tobytes()).digest()
        if key not in self._policy_values:
            is_staged, mdp = len(policy) > 1, phase.mdp
            value = _staged_value(mdp, policy) if is_staged else _start_value(mdp, policy[0])
            self._policy_values[key] = value
        return self._policy_values[key]

    def rms_error(self, snapshot: RawSnapshot, phase: Phase) -> float:
        """Return the root mean square error of the values of the states that are not terminal."""
        mdp, truth = phase.mdp, self._values[phase]
        counts = ~mdp.terminal & np.isfinite(truth)
        if mdp.objective.steps:
            counts &= mdp.start > 0  # No other state is ever met at the first stage.
        if not counts.any():
            return math.nan
        errors = (mdp.objective.sign * snapshot.state_values(phase) - truth)[counts]
        # A bias is defined only up to a constant.
        return float(errors.std() if mdp.objective.is_average else np.sqrt(np.mean(errors**2)))

    @cached_property
    def _values(self) -> dict[Phase, Floats]:
        """The values, or the bias, that the agent sets out to learn."""
        return {phase: _true_values(phase.mdp, self._agent) for phase in self._phases}


@repeated()
def _start_value(mdp: MDP, policy: Ints) -> float:
    """Return a policy's start value, or NaN if it takes too long to end to be certified."""
    try:
        return evaluate(mdp, policy).start_value
    except (SolveError, LimitError):
        return math.nan


def _true_values(mdp: MDP, agent: Agent) -> Floats:
    try:
        exact = evaluate(mdp, agent.policy) if isinstance(agent, Prediction) else solve(mdp)
    except (SolveError, LimitError):
        return np.full(mdp.n_states, np.nan)
    return exact.values if exact.bias is None else exact.bias


def _staged_value(mdp: MDP, policy: Ints) -> float:
    """Return the start value of a policy with a row for each stage, by backward induction."""
    values = final_values(mdp)
    for actions in policy[::-1]:
        q = mdp.rewards + mdp.objective.discount * mdp.operator.expect(values)
        values = q[mdp.offsets[:-1] + actions]
    return float(mdp.start @ values)


def _optimum(mdp: MDP, max_steps: int) -> list[float]:
    """Return one model's entries of `GroundTruth.optimum`."""
    known = _optima.setdefault(mdp, {})
    if max_steps not in known:
        try:
            solution = solve(mdp)
        except (SolveError, LimitError):
            known[max_steps] = [math.nan] * 4
        else:
            known[max_steps] = [solution.start_value, *_episode(solution, max_steps)]
    return known[max_steps]


def _episode(solution: Solution, max_steps: int) -> Floats:
    """Return the expected length, return and sum of rewards, from each step's distribution.

    Once that is stationary, or all episodes have ended, the rest is a geometric series.
    """
    mdp, objective = solution.mdp, solution.mdp.objective
    if objective.is_average and not mdp.terminal.any():
        return np.multiply(max_steps, [1.0, solution.start_value, solution.start_value])
    is_sparse = mdp.operator.is_flat and mdp.n_states > _MAX_DENSE_STATES and not objective.steps
    steps = _sparse_steps(solution) if is_sparse else _dense_steps(solution)
    sums, discounts = np.zeros(3), np.array([1.0, objective.discount, 1.0])
    for step, (mass, reward, moved) in enumerate(islice(steps, objective.steps)):
        progress.report("following the optimal policy")
        earned = discounts**step * [mass, reward, reward]
        if step == max_steps - 1 or (moved <= _STATIONARY * mass and not objective.steps):
            sums += earned * [_geometric_sum(d, max_steps - step) for d in discounts]
            break
        sums += earned
    return sums


def _dense_steps(solution: Solution) -> Iterator[tuple[float, float, float]]:
    """Yield, for each step: its probability, its expected reward, and the mass that it moves."""
    mdp, horizon = solution.mdp, solution.mdp.objective.steps
    here = np.where(mdp.terminal, 0.0, mdp.start)
    for stage in count():
        if horizon or not stage:
            pairs = mdp.offsets[:-1] + (solution.stage(stage) if stage else solution).policy
            chain, rewards = mdp.operator.restrict(pairs), mdp.rewards[pairs]
        there, reward = np.where(mdp.terminal, 0.0, chain.push(here)), float(here @ rewards)
        if stage + 1 == horizon:
            reward += mdp.objective.discount * float(there @ final_values(mdp))
        yield here.sum(), reward, np.abs(there - here).sum()
        here = there


def _sparse_steps(solution: Solution) -> Iterator[tuple[float, float, float]]:
    """Yield the same as `_dense_steps`, in a time that follows the distribution's support.

    On a large grid, an optimal episode keeps to a narrow band, and this is many times as fast.
    """
    mdp = solution.mdp
    alive = np.flatnonzero(~mdp.terminal)
    pairs, start = mdp.offsets[alive] + solution.policy[alive], mdp.start[alive]
    matrix = mdp.operator.rows(pairs)[:, alive]
    chain = matrix.indptr, matrix.indices, matrix.data, mdp.rewards[pairs]
    here = start, np.argsort(start == 0, kind="stable").astype(np.int32)
    there, size = (np.zeros_like(start), np.empty_like(here[1])), int(np.count_nonzero(start))
    while True:
        size, mass, reward, moved = run_loop(_push, True, chain, here, size, there)
        yield mass, reward, moved
        here, there = there, here


def _push(
    chain: tuple[Ints, Ints, Floats, Floats],
    here: tuple[Floats, Ints],
    size: int,
    there: tuple[Floats, Ints],
) -> tuple[int, float, float, float]:
    """Take one step of a Markov `chain` (CSR arrays and rewards), from `here` into `there`.

    A distribution is its probabilities by state, and a list that begins with its support. That of
    `here` has `size` states. `there` must be all zero, and `here` is left so.
    Returns the new size, the total mass and the expected reward here, and the mass that moved.
    """
    offsets, next_states, weights, rewards = chain
    (before, support), (after, new_support) = here, there
    new_size, total, reward, moved = 0, 0.0, 0.0, 0.0
    for state in support[:size]:
        for entry in range(offsets[state], offsets[state + 1]):
            following, mass = next_states[entry], before[state] * weights[entry]
            if mass > _NEGLIGIBLE:
                if not after[following]:
                    new_support[new_size] = following
                    new_size += 1
                after[following] += mass
    for state in support[:size]:
        total += before[state]
        reward += before[state] * rewards[state]
        moved += abs(after[state] - before[state])
        before[state] = 0.0
    return new_size, total, reward, moved


def _geometric_sum(ratio: float, n_terms: int) -> float:
    return n_terms if ratio == 1 else (1 - ratio**n_terms) / (1 - ratio)
