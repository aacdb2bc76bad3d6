"""The proof of the error, by Bellman inequalities. It trusts nothing about where values came from.

Take values v and weights w >= 0. A pair's gap is `r + discount * E[v'] - v`, and its descent is
`w - discount * E[w']`. If some c >= 0 has

    gap <= c * descent                        for every pair, and
    -gap <= c * descent, with descent > 0     for the chosen pairs,

then no backup raises v + c w, so it is above the optimum; and a policy of chosen pairs ends, since
w falls, and earns at least v - c w. Every gap and descent here is taken at its worst rounding.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.solvers.accuracy import SIX_DIGITS, Tolerance
from mdpkit.solvers.answer import Answer
from mdpkit.solvers.job import Job
from mdpkit.solvers.methods import improve
from mdpkit.solvers.problem import UNDERFLOW, Problem


@dataclass(frozen=True, eq=False)
class Evidence:
    """The contenders: the pairs whose gap may be above `-margin`, with `states` in order.

    Any other pair meets its inequality as long as no error exceeds a quarter of the margin.
    `needs` is what c * descent must cover; `ties` are the pairs that a policy may take.
    """

    problem: Problem
    values: Floats
    margin: float
    pairs: Ints
    states: Ints
    needs: Floats
    ties: Mask

    def count_within(self, gap: float) -> int:
        return int(np.count_nonzero(self.needs >= -gap))

    def covers(self, errors: Floats) -> bool:
        return bool(errors.max() <= self.margin / 4)


def usual_margin(problem: Problem, values: Floats, tol: float) -> float:
    """A margin that covers every acceptable error, and dwarfs the rounding of a plain backup."""
    size = max(values.max(), -values.min())
    unsure = 0.0 if problem.reward_errors is None else problem.reward_errors.max()
    return float(4 * max(tol * min(size, 1.0), SIX_DIGITS * size, unsure))


def gather(problem: Problem, values: Floats, slack: Tolerance, margin: float) -> Evidence:
    """The evidence for `values`. A pair ties with its state's best if it is within `slack`."""
    pairs, states = problem.contenders(values, margin)
    gaps, noise = problem.gaps(values, pairs, states)
    if len(pairs) == problem.n_free:
        needs, ties = np.abs(gaps, out=gaps), np.ones(len(pairs), bool)
    else:
        best = np.full(problem.n_states, -np.inf)
        np.maximum.at(best, states, gaps - noise)
        best -= slack.at(values)
        ties = gaps + noise >= best[states]
        needs = np.where(ties, np.abs(gaps), gaps)
    needs += noise
    return Evidence(problem, values, margin, pairs, states, needs, ties)


def prove(
    evidence: Evidence, candidates: Iterable[Floats], excess: Callable[[Answer], float]
) -> Answer:
    """The proof by the first weights that leave no excess, or the nearest, perhaps infinite."""
    best, least = None, np.inf
    for weights in candidates:
        answer = certify(evidence, weights)
        if (factor := excess(answer)) < least:
            best, least = answer, factor
        if factor <= 1:
            break
    return best or unproven(evidence.problem, evidence.values)


def certify(evidence: Evidence, weights: Floats) -> Answer:
    """The errors that `weights` prove: infinite, if the inequalities have no solution."""
    problem, needs = evidence.problem, evidence.needs
    descents = _descents(evidence, weights)
    falling = descents > UNDERFLOW
    chosen = np.flatnonzero(evidence.ties & falling)
    factor = np.max(needs / np.maximum(descents, UNDERFLOW), initial=0.0) * (1 + 4 * EPSILON)
    holds = falling.all() or (falling | (needs <= factor * descents * (1 + 4 * EPSILON))).all()
    served = np.count_nonzero(np.diff(evidence.states.take(chosen), prepend=-1))
    if not (holds and served == problem.n_free and np.isfinite(factor) and weights.min() >= 0):
        return unproven(problem, evidence.values)
    errors = factor * (1 + 2 * EPSILON) * weights
    return Answer(evidence.values, errors, problem.rows.mask(evidence.pairs.take(chosen)))


def _descents(evidence: Evidence, weights: Floats) -> Floats:
    """The least that each contender's descent can be."""
    problem = evidence.problem
    if weights.min() == weights.max():
        return np.full(len(evidence.pairs), weights[0] * (1 - problem.discount) * (1 - 2 * EPSILON))
    rises, noise = problem.drifts(weights, evidence.pairs, evidence.states)
    return np.negative(np.add(rises, noise, out=rises), out=rises)


def unproven(problem: Problem, values: Floats) -> Answer:
    return Answer(values, np.where(problem.fixed, 0.0, np.inf), problem.free_pairs)


def has_ready_weights(problem: Problem) -> bool:
    """Whether `ready_weights` are likely to do."""
    if problem.discount < 1:
        return not problem.fades
    return problem.sign < 0 and not problem.has_free_steps


def ready_weights(problem: Problem, values: Floats) -> Iterator[Floats]:
    """Weights that cost next to nothing to find."""
    # Where every step costs, the cost to come falls.
    if not problem.is_endless and problem.sign < 0 and not problem.prizes.any():
        yield np.where(problem.fixed, 0.0, -values)
    if problem.discount < 1:
        yield (~problem.fixed).astype(float)


def piled_needs(evidence: Evidence, slack: Tolerance, job: Job) -> Floats:
    """The most that needs, each with some room added, can pile up to before the end.

    That is a problem like any other, and a rough answer to it will do.
    """
    problem = evidence.problem
    room = slack.at(evidence.values)
    np.maximum.at(room, evidence.states, evidence.needs)
    rewards = np.full(problem.rows.n_pairs, -min(evidence.margin, 1e300))
    rewards[evidence.pairs] = evidence.needs + room[evidence.states]
    piling = replace(problem, rewards=rewards, prizes=np.zeros(problem.n_states))
    if len(evidence.pairs) < problem.rows.n_pairs / 2 or not problem.large:
        piling, _ = piling.keeping(evidence.pairs, evidence.states)
    return improve(piling, np.zeros(problem.n_states), Tolerance(room / 2), job.aside()).values
