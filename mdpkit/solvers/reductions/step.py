"""What a reduction is, and how a list of them is applied and undone."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from mdpkit.core.workers import check_time
from mdpkit.solvers.job import Job
from mdpkit.solvers.problem import Bounds, Problem


class Reduced(NamedTuple):
    """A simpler `problem`, and the way from bounds on it to bounds on the one before.

    A step `is_trusted` if the certificate cannot check the lifted bounds, so that the proof rests
    on the reduction being right. One that `needs_checking` does arithmetic of its own, and must not
    come before a trusted one.
    """

    problem: Problem
    lift: Callable[[Bounds], Bounds]
    is_trusted: bool = False
    needs_checking: bool = False


Reduction: TypeAlias = Callable[[Problem, Job], Iterator[Reduced]]
"""Yields its steps in order; none, if the problem gives it nothing to do."""


def reduce(problem: Problem, reductions: Sequence[Reduction], job: Job) -> list[Reduced]:
    """Apply each reduction in turn to what the last has left."""
    steps: list[Reduced] = []
    for reduction in reductions:
        check_time()
        if problem.n_undecided:
            steps += reduction(problem, job)
            problem = left_by(steps, problem)
    return steps


def left_by(steps: Sequence[Reduced], problem: Problem) -> Problem:
    """Return the problem that is left once these steps have been applied to `problem`."""
    return steps[-1].problem if steps else problem


def lift(steps: Sequence[Reduced], bounds: Bounds) -> Bounds:
    """Take bounds on the last step's problem back to the problem before the first."""
    for step in reversed(steps):
        bounds = step.lift(bounds)
    return bounds
