"""A finite horizon, by backward induction. Later stages are recomputed from checkpoints."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats
from mdpkit.core.workers import Stopped, time_limited
from mdpkit.solvers import tuning
from mdpkit.solvers.accuracy import ROUNDING, SIX_DIGITS
from mdpkit.solvers.certificate.contraction import LogitInduction
from mdpkit.solvers.certificate.induction import Induction, StageValues
from mdpkit.solvers.certificate.rounding import shifted
from mdpkit.solvers.job import Job, Uncertified, Unproven
from mdpkit.solvers.objectives.answer import Answer
from mdpkit.solvers.problem import Bounds, Problem


@dataclass(eq=False)
class Plan:
    """The stages of a problem. It keeps none until asked for one, and then about 2 sqrt(steps).

    Where the problem changes with the steps taken, `problem_at` gives it.
    """

    problem: Problem
    final: Floats
    steps: int
    logit: float | None = None
    problem_at: Callable[[int], Problem] | None = None
    _is_careful: bool = False
    _segment: tuple[StageValues, ...] = ()

    def solve(self, job: Job) -> tuple[Answer, StageValues | None]:
        """Return the answer with all steps to go, and the stage that follows its first step."""
        job.using("value-iteration")
        stage, following = job.resumed_stage(StageValues.final(self.final)), None
        try:
            for earlier in islice(self._from(stage, job), 1, self.steps - stage.left + 1):
                stage, following = earlier, stage
                job.keep_stage(following)
                if job.iterates is not None:
                    job.keep(stage.values, self.answer(stage, following).policy)
        except Stopped as stop:
            raise Unproven(str(stop), self._so_far(stage)) from None
        answer, iterates = self.answer(stage, following), tuple(job.iterates or ())
        error = answer.errors.max()
        if self.steps * EPSILON * stage.size < job.tol < error and not self._is_careful:
            self._is_careful = True
            plain, (answer, following) = answer, self.solve(job.auxiliary("refining"))
            # Only the plain induction bounds errors relative to small values.
            by_plain = (plain.errors + np.abs(answer.values - plain.values)) * (1 + 2 * EPSILON)
            answer = answer._replace(errors=np.fmin(answer.errors, by_plain))
        elif not error <= max(job.tol, SIX_DIGITS * stage.size) < np.inf:
            raise Uncertified(self._so_far(stage))
        return answer._replace(iterates=iterates), following

    def stage(self, left: int) -> StageValues:
        """Return the stage with `left` steps to go."""
        segment = self._segment
        if not (segment and segment[0].left <= left <= segment[-1].left):
            checkpoint = self._checkpoints[left // self._stride]
            segment = self._segment = tuple(islice(self._from(checkpoint, Job()), self._stride))
        return segment[left - segment[0].left]

    def answer(self, stage: StageValues, following: StageValues | None) -> Answer:
        """Return a stage's values and errors, with the first pairs that attain them."""
        problem, operator = self.problem, self.problem.operator
        policy = problem.first_policy()
        if following is not None and problem.n_states > tuning.TIE_STATES:
            policy = problem.greedy(following.values)[1]
        elif following is not None:
            q = problem.rewards + operator.expect(problem.discount * following.values)
            best, _ = operator.best(q)
            policy = operator.first(q >= operator.by_pair(best - ROUNDING * np.abs(best)))
        return Answer(stage.values, stage.errors(problem), policy)

    def _induction(self) -> Induction:
        if self.logit is None or self.problem.operator.is_chain:
            return Induction(self.problem)
        return LogitInduction(self.problem, self.logit)

    def _from(self, stage: StageValues, job: Job) -> Iterator[StageValues]:
        induction = self._induction()
        while True:
            yield stage
            job.spend(1, None, stage.left / max(self.steps, 1))
            if self.problem_at:
                induction = Induction(self.problem_at(self.steps - stage.left - 1))
            stage = induction.careful_step(stage) if self._is_careful else induction.step(stage)

    def _so_far(self, stage: StageValues) -> Bounds | None:
        if self.problem_at:
            return None
        with time_limited(math.inf):
            error = self._induction().error_of_stopping(stage, self.steps - stage.left)
        zeros = np.zeros(self.problem.n_states)
        return shifted(
            Bounds(zeros, zeros, zeros, self.problem.first_policy()), stage.values, error
        )

    @cached_property
    def _stride(self) -> int:
        return math.isqrt(self.steps) + 1

    @cached_property
    def _checkpoints(self) -> list[StageValues]:
        stages = self._from(StageValues.final(self.final), Job())
        return list(islice(stages, 0, self.steps + 1, self._stride))
