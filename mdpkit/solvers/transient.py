"""Solving a problem that has a best policy which ends, and in which never ending is worth -inf.

Every objective but `horizon` comes down to this. A method offers values and the proof judges them.
If they fall short, the method goes on; then their remainder is solved for; then doubles give way
to longer numbers.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import chain

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats
from mdpkit.solvers import precise
from mdpkit.solvers.accuracy import EXACT, UNCERTIFIED, Tolerance, excess, is_acceptable
from mdpkit.solvers.answer import Answer
from mdpkit.solvers.job import Job, Stopped
from mdpkit.solvers.methods import improve, is_worth_polishing, polish
from mdpkit.solvers.methods.direct import FEW_STATES
from mdpkit.solvers.plateaus import brisk_policy, find_plateaus, relaxed
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.proof import (
    Evidence,
    certify,
    gather,
    has_ready_weights,
    piled_needs,
    prove,
    ready_weights,
    unproven,
    usual_margin,
)

_ROUNDS = 3

_NEAR_PLATEAUS = 1e-14
"""The relative residual that tells steps which are almost level from ties."""

_EXACTLY_SOLVED = 100
"""So few states that long decimals are quick, and can tell the ties on a plateau apart."""


def solve_transient(problem: Problem, job: Job) -> Answer:
    """The optimum within the job's tolerance, or as near as doubles get, or a failure."""
    if problem.n_free == 0:
        return Answer(problem.prizes.copy(), np.zeros(problem.n_states), problem.rows.no_pairs())
    try:
        answer = _in_doubles(problem, job)
        if answer.failure:
            answer = _in_decimals(problem, answer, job)
    except Stopped as stop:
        answer = replace(_so_far(problem, stop.values, job), failure=str(stop))
    iterates = (
        Answer(values, answer.errors, problem.rows.mask(policy) & problem.free_pairs)
        for values, policy in job.iterates or ()
    )
    return replace(answer, iterates=tuple(iterates))


def _in_doubles(problem: Problem, job: Job, start: Floats | None = None) -> Answer:
    """The best that doubles can prove, or a failure. A side of a bracket has a `start`."""
    level = _first_level(problem, job)
    if start is not None:
        level = min(level, _NEAR_PLATEAUS)

    @cache
    def miss(answer: Answer) -> float:
        return excess(problem, answer.values, answer.errors, job.tol)

    for _ in range(_ROUNDS):
        slack = Tolerance.of(problem, level, start)
        values, offered = _improved(problem, start, slack, job)
        if not np.isfinite(values).all():
            return replace(unproven(problem, problem.prizes), failure=UNCERTIFIED)
        evidence = gather(problem, values, slack, usual_margin(problem, values, job.tol))
        near_best = partial(evidence.count_within, 2 * job.tol)
        if not _starts_exact(problem, job) and is_worth_polishing(problem, job, near_best):
            level = min(level, EXACT)
            slack = Tolerance.of(problem, level, values)
            values = polish(problem, values, slack, job)
            evidence = gather(problem, values, slack, usual_margin(problem, values, job.tol))
        answer = _proven(evidence, offered, slack, job, miss)
        factor = miss(answer)
        if factor <= 1 and evidence.covers(answer.errors):
            return answer
        if level <= EXACT or _is_rounding(slack, values, answer.errors, job.tol):
            break
        start, level = values, level / (4 * max(factor, 1) if factor < np.inf else 1e3)
    if not evidence.covers(answer.errors):
        answer = unproven(problem, values)
    answer = min(answer, _refined(evidence, job), key=miss)
    if is_acceptable(problem, answer.values, answer.errors, job.tol):
        return answer
    return replace(answer, failure=UNCERTIFIED)


def _improved(
    problem: Problem, start: Floats | None, slack: Tolerance, job: Job
) -> tuple[Floats, list[Floats]]:
    """Values, and weights if they will be needed. The method's memory is free for the proof."""
    offer = improve(problem, start, slack, job)
    return offer.values, [] if has_ready_weights(problem) else list(offer.weights())


def _proven(
    evidence: Evidence,
    offered: list[Floats],
    slack: Tolerance,
    job: Job,
    miss: Callable[[Answer], float],
) -> Answer:
    """The cheapest proof that does not `miss` by more than a factor of 1, or the nearest."""
    problem, values = evidence.problem, evidence.values
    ready = prove(evidence, chain(offered, ready_weights(problem, values)), miss)
    # No weights make up for needs that are already larger than an error may be.
    if miss(ready) <= 1 or evidence.needs.max(initial=0) > evidence.margin / 4:
        return ready
    has_choices = len(evidence.pairs) > problem.n_free > _EXACTLY_SOLVED
    if (
        has_choices
        and problem.discount == 1
        and find_plateaus(problem, values, evidence.pairs, evidence.states)
    ):
        bracketed = _bracketed(problem, values, job)
        if miss(bracketed) <= 1:
            return bracketed
    return min(ready, certify(evidence, piled_needs(evidence, slack, job)), key=miss)


def _bracketed(problem: Problem, values: Floats, job: Job) -> Answer:
    """Bounds from the two sides of `plateaus`, each proven as a problem of its own."""
    finer = replace(job.aside(), tol=job.tol / 4)
    policy, values = brisk_policy(problem, values, finer)
    plateaus = find_plateaus(
        problem, values, *problem.contenders(values, usual_margin(problem, values, job.tol))
    )
    if not (plateaus and (relaxation := relaxed(problem, plateaus, values))):
        return unproven(problem, values)
    low = _in_doubles(problem.following(policy), finer, values)
    if low.failure:
        return unproven(problem, values)
    merged, groups = relaxation
    start = merged.prizes.copy()
    start[groups] = values
    high = _in_doubles(merged, finer, start)
    lower, upper = low.values - low.errors, (high.values + high.errors)[groups]
    errors = ((upper - lower) / 2 + 2 * EPSILON * np.maximum(upper, -lower)) * ~problem.fixed
    return Answer((lower + upper) / 2, errors, problem.rows.mask(policy) & problem.free_pairs)


def _first_level(problem: Problem, job: Job) -> float:
    """The residual that is likely to keep the error within the job's tolerance."""
    leak = max(0 if problem.fades else 1 - problem.discount, 1 / _likely_steps(problem))
    return min(job.tol / 4 * leak, EXACT if _starts_exact(problem, job) else np.inf)


def _starts_exact(problem: Problem, job: Job) -> bool:
    """Few states get exact values. With many pairs, aiming there at once spares three backups."""
    return problem.large and job.n_states <= FEW_STATES and job.method == "auto"


def _likely_steps(problem: Problem) -> float:
    """A first guess at the length of an episode, by which a residual grows into an error."""
    return max(1e3, 3 * math.sqrt(problem.n_free))


def _is_rounding(slack: Tolerance, values: Floats, errors: Floats, tol: float) -> bool:
    """Whether the largest error is where residuals are already as small as doubles allow."""
    worst = errors.argmax()
    return bool(
        tol < errors[worst] < np.inf and slack.at(values)[worst] > slack.at(values, 0)[worst]
    )


def _refined(evidence: Evidence, job: Job) -> Answer:
    """Solve for what the values still lack. That is small, so its own rounding does not matter."""
    problem, values = evidence.problem, evidence.values
    contest, pairs = problem.keeping(evidence.pairs, evidence.states)
    remainder = contest.shaped(values)
    # The sum has to be rounded in the end, so nothing is gained by aiming below that.
    target = Tolerance(Tolerance.of(problem, job.tol / 4, values).at(values))
    leak = max(1 - problem.discount, _likely_steps(problem) ** -3)
    slack = Tolerance(target.at(values, 0) * leak / 8)
    rest, offered = _improved(remainder, remainder.prizes.copy(), slack, job.aside("refining"))
    residue = gather(remainder, rest, slack, np.inf)
    answer = _proven(
        residue, offered, slack, job, lambda proof: float(np.max(proof.errors / target.floor))
    )
    if not evidence.covers(np.abs(answer.values) + answer.errors):
        return unproven(problem, values)
    values = values + answer.values
    errors = answer.errors + EPSILON * np.abs(values) * ~problem.fixed
    return Answer(values, errors, problem.rows.mask(pairs[answer.choices]))


def _in_decimals(problem: Problem, fallback: Answer, job: Job) -> Answer:
    for bounds in precise.narrowing(problem, fallback.values, job):
        answer = Answer(*precise.as_doubles(bounds.lower, bounds.upper), bounds.choices)
        if is_acceptable(problem, answer.values, answer.errors, job.tol):
            job.using("elimination")
            if bounds.is_finer_than(job.tol):
                return answer
            fallback = answer
        elif bounds.overflows():
            return replace(fallback, failure="the values are too large for doubles")
    return fallback


def _so_far(problem: Problem, values: Floats | None, job: Job) -> Answer:
    """What can be proven at no further cost about the values of a method that was stopped."""
    if values is None or not np.isfinite(values).all():
        return unproven(problem, problem.prizes)
    evidence = gather(problem, values, Tolerance(0.0), np.inf)
    return prove(evidence, ready_weights(problem, values), lambda proof: 1 + proof.errors.max())
