"""`discounted`, `reach` and `total`: settle what the graph decides, and solve the rest.

Each step hands on a problem with one difficulty fewer, and lifts the answer that it gets back.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mdpkit.core.types import Mask
from mdpkit.solvers.job import Job
from mdpkit.solvers.objectives.cycles import NoLimit, classify_cycles, solve_balanced
from mdpkit.solvers.problem import Answer, Problem
from mdpkit.solvers.structure.components import end_components
from mdpkit.solvers.structure.merging import merge
from mdpkit.solvers.structure.reachability import search, steer, surely_reaching
from mdpkit.solvers.structure.zeros import worthless_pairs
from mdpkit.solvers.transient import solve_transient

Step = Callable[[Problem, Job], Answer]


def solve_sum(problem: Problem, job: Job) -> Answer:
    """The expected sum of rewards, discounted or not."""
    return _without_worthless(problem, job, _total if problem.discount == 1 else solve_transient)


def solve_reach(problem: Problem, job: Job) -> Answer:
    """The best chance of a prize. There are no rewards, and all prizes are 1 or all are -1."""
    return _without_worthless(problem, job, _without_sure)


def _settled(problem: Problem, choices: Mask, prize: float, job: Job, then: Step) -> Answer:
    """Solve the rest, where the states of `choices` take them and are worth `prize`."""
    if not choices.any():
        return then(problem, job)
    answer = then(problem.fixing(problem.rows.states_of(choices), prize), job)
    return answer.lifted(lambda inner: replace(inner, choices=inner.choices | choices))


def _without_worthless(problem: Problem, job: Job, then: Step) -> Answer:
    pairs = worthless_pairs(problem)
    return _settled(problem, steer(problem, problem.fixed, pairs), 0.0, job, then)


def _without_sure(problem: Problem, job: Job) -> Answer:
    rows, target = problem.rows, problem.prizes != 0
    if problem.sign > 0:
        _, usable = surely_reaching(rows, target, problem.free_pairs)
    else:
        escapes = search(rows, problem.fixed & ~target, problem.free_pairs).found
        usable = problem.free_pairs & ~rows.by_pair(escapes)
    sure = steer(problem, target, usable)
    return _settled(
        problem, sure, problem.sign, job, lambda p, j: _without_free_loops(p, j, solve_transient)
    )


def _total(problem: Problem, job: Job) -> Answer:
    return _without_free_loops(problem, job, _without_infinities)


def _without_free_loops(problem: Problem, job: Job, then: Step) -> Answer:
    """Merge each end component that costs nothing. Where nothing pays, they are worthless already."""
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
    safe, usable = surely_reaching(rows, havens, problem.free_pairs)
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
