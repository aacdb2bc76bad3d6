"""`discounted`, `reach` and `total`: settle what the graph decides, and solve the rest.

Each step hands on a problem with one difficulty fewer, and lifts the answer that it gets back.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from mdpkit.core.rows import members
from mdpkit.core.types import Mask
from mdpkit.solvers.accuracy import excess
from mdpkit.solvers.answer import Answer
from mdpkit.solvers.job import Job
from mdpkit.solvers.objectives.cycles import NoLimit, classify_cycles, solve_balanced
from mdpkit.solvers.objectives.upstream import back_up, upstream_states
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.structure.components import end_components
from mdpkit.solvers.structure.merging import merge
from mdpkit.solvers.structure.reachability import search, search_states, steer, surely_reaching
from mdpkit.solvers.structure.zeros import worthless_pairs
from mdpkit.solvers.transient import solve_transient
from mdpkit.solvers.workers import together

Step = Callable[[Problem, Job], Answer]


def solve_sum(problem: Problem, job: Job) -> Answer:
    """The expected sum of rewards, discounted or not."""
    then = _total if problem.discount == 1 else solve_transient
    rest = partial(_without_worthless, then=partial(_compactly, then=then))
    return _without_upstream(problem, job, rest)


def solve_reach(problem: Problem, job: Job) -> Answer:
    """The best chance of a prize. There are no rewards, and all prizes are 1 or all are -1."""
    return _without_upstream(problem, job, partial(_without_worthless, then=_without_sure))


def _without_upstream(problem: Problem, job: Job, then: Step) -> Answer:
    """Where much of a large model lies before any cycle, solve the rest and back that up."""
    may_end = not problem.is_endless or problem.discount == 1
    if not (job.method == "auto" and problem.large and may_end):
        return then(problem, job)
    order, rest_can_end = upstream_states(problem)
    if len(order) <= problem.n_free / 8:
        return then(problem, job)
    known = np.zeros(problem.n_states, bool)
    # Without rewards, a rest that is cut off from all prizes is worth 0, whatever it does.
    known[order if rest_can_end or problem.rewards.any() else slice(None)] = True
    answer = _compactly(problem.fixing(known), job, then)
    if np.isfinite(answer.values).all():
        answer = back_up(problem, order, answer)
        if answer.failure or excess(problem, answer.values, answer.errors, job.tol) <= 1:
            job.using("backward induction")
            return answer
    # Infinities, and rounding that piles up along the way, need the whole analysis.
    return then(problem, job)


def _settled(
    problem: Problem, usable: Mask, ends: Mask, prize: float, job: Job, then: Step
) -> Answer:
    """Solve the rest. The states of `usable` are worth `prize`, and head for `ends` by those."""
    if not usable.any():
        return then(problem, job)
    rest = problem.fixing(problem.rows.states_of(usable), prize)
    choices, answer = together(
        problem.rows.size, partial(steer, problem, ends, usable), partial(then, rest, job)
    )
    return answer.lifted(lambda inner: replace(inner, choices=inner.choices | choices))


def _without_worthless(problem: Problem, job: Job, then: Step) -> Answer:
    return _settled(problem, worthless_pairs(problem), problem.fixed, 0.0, job, then)


def _without_sure(problem: Problem, job: Job) -> Answer:
    rows, target = problem.rows, problem.prizes != 0
    if problem.sign > 0:
        _, sure = surely_reaching(rows, target, problem.free_pairs, target | ~problem.fixed)
    else:
        escapes = search(rows, problem.fixed & ~target, problem.free_pairs).found
        sure = rows.by_pair(~(escapes | target))
    rest = partial(_compactly, then=partial(_without_free_loops, then=solve_transient))
    return _settled(problem, sure, target, problem.sign, job, rest)


def _compactly(problem: Problem, job: Job, then: Step) -> Answer:
    """Where the graph has settled most states of a large model, solve a copy of the others."""
    if problem.n_free == 0:
        return solve_transient(problem, job)
    if not (problem.large and problem.n_free < problem.n_states / 2):
        return then(problem, job)
    states = np.flatnonzero(~problem.fixed).astype(np.int32)
    pairs = members(problem.rows.offsets, states)

    def lift(answer: Answer) -> Answer:
        values, errors = problem.prizes.copy(), np.zeros(problem.n_states)
        values[states], errors[states] = answer.values[: len(states)], answer.errors[: len(states)]
        choices = problem.rows.mask(pairs.compress(answer.choices[: len(pairs)]))
        return replace(answer, values=values, errors=errors, choices=choices)

    return then(problem.among(states, problem.prizes), job).lifted(lift)


def _total(problem: Problem, job: Job) -> Answer:
    return _without_free_loops(problem, job, _without_infinities)


def _without_free_loops(problem: Problem, job: Job, then: Step) -> Answer:
    """Merge each end component that is free. Where nothing pays, those are settled already."""
    if problem.sign < 0:
        return then(problem, job)
    loops = end_components(problem.rows, problem.free_pairs & (problem.rewards == 0))
    if not loops:
        return then(problem, job)
    merger = merge(problem, loops, np.zeros(problem.n_states))
    return then(merger.merged, job).lifted(lambda answer: merger.lift(answer, loops.pairs))


def _without_infinities(problem: Problem, job: Job) -> Answer:
    """A state is worth -inf if it cannot surely escape the losing cycles; inf if it can, and can
    also reach a paying one."""
    rows, cycles = problem.rows, classify_cycles(problem, job)
    paying = rows.states_of(cycles.paying)
    havens = problem.fixed | paying | cycles.balanced.states
    hopeful = search_states(problem, havens).found
    safe, usable = surely_reaching(rows, havens, problem.free_pairs, hopeful)
    if safe.all() and not paying.any():
        return solve_balanced(problem, cycles.balanced, job)
    rich = search(rows, paying, usable).found
    if (torn := search(rows, paying, problem.free_pairs).found & ~rich).any():
        raise NoLimit.between_infinities(problem, torn, cycles.paying)
    choices = (
        cycles.paying
        | steer(problem, paying, usable & rows.by_pair(rich))
        | steer(problem, safe, problem.free_pairs)
    )
    infinite = np.where(rich, np.inf, np.where(safe, 0.0, -np.inf))
    finite = problem.fixing(rich | ~safe)
    finite, pairs = finite.keeping(np.flatnonzero(usable | ~finite.free_pairs))
    balanced = end_components(finite.rows, cycles.balanced.pairs[pairs] & finite.free_pairs)

    def lift(answer: Answer) -> Answer:
        kept = rows.mask(pairs[answer.choices])
        return replace(answer, values=answer.values + infinite, choices=kept | choices)

    return solve_balanced(finite, balanced, job).lifted(lift)
