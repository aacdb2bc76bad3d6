"""`horizon`: backward induction. Its only error is rounding, which is added up as it goes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats
from mdpkit.solvers.accuracy import ROUNDING, SIX_DIGITS, UNCERTIFIED
from mdpkit.solvers.answer import Answer
from mdpkit.solvers.job import Job, Stopped
from mdpkit.solvers.objectives.shared_rows import Backup, repeated_backup
from mdpkit.solvers.problem import UNDERFLOW, Problem


class Stage(NamedTuple):
    """The values with `left` steps to go, and a bound on the error of them all."""

    left: int
    values: Floats
    error: float


@dataclass(eq=False)
class Induction:
    """The stages of a problem. It keeps none until asked for one, and then about 2 sqrt(steps).

    A `careful` one sums differences, which is slower but rounds less where values are large.
    Where the problem changes with the steps taken, `problem_at` gives it.
    """

    problem: Problem
    final: Floats
    steps: int
    careful: bool = False
    problem_at: Callable[[int], Problem] | None = None
    _segment: tuple[Stage, ...] = ()

    def solve(self, job: Job) -> tuple[Answer, Stage | None]:
        """The answer with all steps to go, and the stage that follows its first step."""
        job.using("value-iteration")
        stage, following, iterates = Stage(0, self.final, 0.0), None, []
        try:
            for earlier in islice(self._from(stage, job), 1, self.steps + 1):
                stage, following = earlier, stage
                if job.iterates is not None:
                    iterates.append(self.answer(stage, following))
        except Stopped as stop:
            return self._so_far(stage, str(stop)), None
        answer, size = self.answer(stage, following), np.abs(stage.values).max()
        if self.steps * EPSILON * size < job.tol < answer.errors.max() and not self.careful:
            self.careful = True
            answer, following = self.solve(job.aside("refining"))
        elif not answer.errors.max() <= max(job.tol, SIX_DIGITS * size) < np.inf:
            answer = replace(answer, failure=UNCERTIFIED)
        return replace(answer, iterates=tuple(iterates)), following

    def stage(self, left: int) -> Stage:
        segment = self._segment
        if not (segment and segment[0].left <= left <= segment[-1].left):
            checkpoint = self._checkpoints[left // self._stride]
            segment = self._segment = tuple(islice(self._from(checkpoint, Job()), self._stride))
        return segment[left - segment[0].left]

    def answer(self, stage: Stage, following: Stage | None) -> Answer:
        """A stage's values and errors, with the pairs that attain them by way of the next."""
        problem, rows = self.problem, self.problem.rows
        choices = problem.free_pairs
        if following is not None:
            q = problem.rewards + problem.discount * (rows.matrix @ following.values)
            best, _ = problem.arithmetic.best(q, rows.offsets)
            choices = choices & (q >= rows.by_pair(best - ROUNDING * np.abs(best)))
        return Answer(stage.values, self.errors(stage), choices)

    def errors(self, stage: Stage) -> Floats:
        """By state. Where nothing cancels, each step adds an error relative to the value."""
        errors = np.where(self.problem.fixed, 0.0, stage.error)
        share = stage.left * self._relative_rounding
        if share < 0.1:
            np.minimum(
                errors, 2 * share * np.abs(stage.values) + stage.left * UNDERFLOW, out=errors
            )
        return errors

    def _from(self, stage: Stage, job: Job) -> Iterator[Stage]:
        problem, policy = self.problem, self.problem.first_policy()
        backup, rounding, doubt = self._backup, _rounding(problem), _doubt(problem)
        least, most = stage.values.min(), stage.values.max()
        while True:
            yield stage
            job.spend(1, None, stage.left / max(self.steps, 1))
            if self.problem_at:
                problem = self.problem_at(self.steps - stage.left - 1)
                backup, rounding = problem.backup, _rounding(problem)
            if self.careful:
                values, error = _careful_backup(problem, stage.values)
            else:
                values, error = np.empty_like(stage.values), rounding * max(most, -least)
                _, _, least, most = backup(stage.values, values, policy)
                error += rounding * max(most, -least) + doubt + UNDERFLOW
            stage = Stage(
                stage.left + 1, values, (problem.discount * stage.error + error) * (1 + 4 * EPSILON)
            )

    def _so_far(self, stage: Stage, failure: str) -> Answer:
        """The steps not yet taken change no value by more than this much each."""
        best, _ = self.problem.greedy(stage.values)
        change = (
            np.abs(best - stage.values).max()
            + 4 * stage.error
            + _rounding(self.problem) * np.abs(best).max()
        )
        errors = np.full(
            len(best), stage.error + (self.steps - stage.left) * (change + _doubt(self.problem))
        )
        return Answer(stage.values, errors, self.problem.free_pairs, failure)

    @cached_property
    def _relative_rounding(self) -> float:
        problem, (least, most) = self.problem, self.problem.payoffs
        if (
            min(least, self.final.min()) < 0 < max(most, self.final.max())
            or self.careful
            or self.problem_at
        ):
            return np.inf
        if problem.reward_errors is None:
            return _rounding(problem)
        paid = problem.rewards != 0
        return _rounding(problem) + float(
            np.max(problem.reward_errors[paid] / np.abs(problem.rewards[paid]), initial=0)
        )

    @cached_property
    def _backup(self) -> Backup:
        return repeated_backup(self.problem, self.steps)

    @cached_property
    def _stride(self) -> int:
        return math.isqrt(self.steps) + 1

    @cached_property
    def _checkpoints(self) -> list[Stage]:
        return list(
            islice(self._from(Stage(0, self.final, 0.0), Job()), 0, self.steps + 1, self._stride)
        )


def _careful_backup(problem: Problem, values: Floats) -> tuple[Floats, float]:
    gaps, noise = problem.all_gaps(values)
    lower, upper = (
        problem.arithmetic.best(bound, problem.rows.offsets)[0] * ~problem.fixed
        for bound in (gaps - noise, gaps + noise)
    )
    values = values + (lower + upper) / 2
    return values, float(
        np.max((upper - lower) / 2 + EPSILON * (np.abs(values) + 2 * np.abs(upper)))
    )


def _rounding(problem: Problem) -> float:
    """The relative error of one backup: 2k epsilons in a row's sum, and its arithmetic."""
    return (2.5 * problem.rows.longest + 2 + problem.roundings) * EPSILON


def _doubt(problem: Problem) -> float:
    return 0.0 if problem.reward_errors is None else float(problem.reward_errors.max())
