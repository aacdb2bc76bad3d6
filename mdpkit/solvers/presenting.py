"""An answer as the user's result, in the model's own sense; or as an error, if it fell short."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mdpkit.core.mdp import MDP
from mdpkit.core.objectives import Horizon, Reach
from mdpkit.core.results import Evaluation, Iterate, Solution
from mdpkit.core.types import Floats, Ints
from mdpkit.errors import Diagnostic, SolveError, counted
from mdpkit.solvers.action_values import action_values, final_action_values
from mdpkit.solvers.answer import Answer
from mdpkit.solvers.job import Job
from mdpkit.solvers.objectives.horizon import Induction, Stage
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.structure.reachability import first_choices


def as_evaluation(mdp: MDP, answer: Answer, job: Job) -> Evaluation:
    return Evaluation(**_fields(mdp, answer, job))


def as_solution(mdp: MDP, problem: Problem, answer: Answer, job: Job) -> Solution:
    def actions(step: Answer) -> Ints:
        return first_choices(problem.rows, step.choices) - mdp.offsets[:-1]

    return Solution(
        **_fields(mdp, answer, job),
        policy=actions(answer),
        iterates=tuple(
            Iterate(_signed(mdp, step.values), actions(step)) for step in answer.iterates
        ),
        build_action_values=action_values,
    )


def as_stage(
    mdp: MDP, induction: Induction, answer: Answer, following: Stage | None, job: Job
) -> Solution:
    """One stage of a horizon. Its actions are worth what they are by way of the `following` one."""
    build = final_action_values
    if following is not None:
        after = _signed(mdp, following.values), induction.errors(following)
        build = partial(action_values, following=after)
    solution = as_solution(mdp, induction.problem, answer, job)
    return replace(solution, build_action_values=build, build_stage=partial(_later, mdp, induction))


def _later(mdp: MDP, induction: Induction, steps_taken: int) -> Solution:
    assert isinstance(mdp.objective, Horizon)
    left = mdp.objective.n - steps_taken
    stage, following = induction.stage(left), induction.stage(left - 1) if left else None
    job = Job(iterations=left, methods_used=["value-iteration"])
    shorter = mdp.with_objective(replace(mdp.objective, n=left))
    return as_stage(shorter, induction, induction.answer(stage, following), following, job)


def _signed(mdp: MDP, values: Floats) -> Floats:
    # Either way, -0.0 turns into 0.0.
    return 0.0 - values if mdp.objective.minimize else 0.0 + values


def _fields(mdp: MDP, answer: Answer, job: Job) -> dict[str, Any]:
    if answer.failure:
        raise _shortfall(mdp, answer, job)
    unused = "graph analysis" if job.method == "auto" else job.method
    return {
        "mdp": mdp,
        "values": _signed(mdp, answer.values),
        "errors": answer.errors,
        "bias": None if answer.bias is None else _signed(mdp, answer.bias),
        "iterations": job.iterations,
        "method": ", then ".join(job.methods_used) or unused,
    }


def _shortfall(mdp: MDP, answer: Answer, job: Job) -> SolveError:
    values, errors = _signed(mdp, answer.values), answer.errors
    least, most = (0.0, 1.0) if isinstance(mdp.objective, Reach) else (-np.inf, np.inf)
    lower = np.fmax(np.nextafter(values - errors, -np.inf), least)
    upper = np.fmin(np.nextafter(values + errors, np.inf), most)
    proven = (
        f"the error is at most {errors.max():.3g}"
        if np.isfinite(errors).all()
        else "no bound is proven"
    )
    note = f"after {counted(job.iterations, 'iteration')}, {proven}"
    return SolveError(Diagnostic(str(answer.failure), notes=(note,)), lower=lower, upper=upper)
