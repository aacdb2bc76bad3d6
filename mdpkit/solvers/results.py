"""An answer as the user's result, in the model's own sense; or as an error, if it fell short."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mdpkit.core.mdp import MDP
from mdpkit.core.policy import Policy
from mdpkit.core.results import Evaluation, Iterate, Solution
from mdpkit.core.types import Floats, Ints
from mdpkit.errors import Diagnostic, SolveError, counted
from mdpkit.solvers.action_values import action_values, final_action_values
from mdpkit.solvers.amounts import Occupation
from mdpkit.solvers.certificate.induction import StageValues
from mdpkit.solvers.certificate.rounding import round_down, round_up
from mdpkit.solvers.durations import uniformization
from mdpkit.solvers.job import Job
from mdpkit.solvers.objectives.answer import Answer
from mdpkit.solvers.objectives.bias import RelativeValues
from mdpkit.solvers.objectives.horizon import Plan
from mdpkit.solvers.problem import Bounds


def as_evaluation(mdp: MDP, answer: Answer, job: Job, followed: Policy | Solution) -> Evaluation:
    return Evaluation(**_fields(mdp, answer, job, followed))


def as_solution(mdp: MDP, answer: Answer, job: Job) -> Solution:
    def actions(policy: Ints) -> Ints:
        taken: Ints = np.subtract(policy, mdp.offsets[:-1], dtype=np.int32, casting="unsafe")
        taken[mdp.ends] = 0
        return taken

    return Solution(
        **_fields(mdp, answer, job),
        policy=actions(answer.policy),
        iterates=tuple(
            Iterate(_signed(mdp, each.values), actions(each.policy)) for each in answer.iterates
        ),
        build_action_values=action_values,
    )


def as_stage(
    mdp: MDP, plan: Plan, answer: Answer, following: StageValues | None, job: Job
) -> Solution:
    """Return one stage of a horizon, whose actions are valued by way of the `following` one."""
    build = final_action_values
    if following is not None:
        after = _signed(mdp, following.values), following.errors(plan.problem)
        build = partial(action_values, following=after)
    solution = as_solution(mdp, answer, job)
    return replace(solution, build_action_values=build, build_stage=partial(_later, mdp, plan))


def _later(mdp: MDP, plan: Plan, steps_taken: int) -> Solution:
    left = (mdp.objective.steps or 0) - steps_taken
    stage, following = plan.stage(left), plan.stage(left - 1) if left else None
    job = Job(iterations=left, methods_used=["value-iteration"])
    shorter = mdp.with_objective(mdp.objective.with_steps(left))
    return as_stage(shorter, plan, plan.answer(stage, following), following, job)


def as_error(mdp: MDP, reason: str, bounds: Bounds | None, job: Job) -> SolveError:
    """Return the error of a solve that fell short, with the bounds that it has proven."""
    is_zero = mdp.terminal & (mdp.objective.target is None)
    lower, upper = np.where(is_zero, 0.0, [[-np.inf], [np.inf]])
    if bounds:
        lower, upper = round_down(bounds.lower), round_up(bounds.upper)
    if mdp.objective.minimize:
        lower, upper = 0.0 - upper, 0.0 - lower
    if mdp.objective.is_probability:
        lower, upper = lower.clip(0, 1), upper.clip(0, 1)
    width = np.where(lower < upper, upper - lower, 0.0).max()
    proven = (
        f"the error is at most {width / 2:.3g}"
        if bounds and width < np.inf
        else "no bound is proven"
    )
    note = f"after {counted(job.iterations, 'iteration')}, {proven}"
    return SolveError(Diagnostic(reason, notes=(note,)), lower=lower, upper=upper)


def _signed(mdp: MDP, values: Floats) -> Floats:
    # Either way, -0.0 turns into 0.0.
    return 0.0 - values if mdp.objective.minimize else 0.0 + values


def _measures(followed: Policy | Solution | None, tol: float, result: Evaluation) -> Occupation:
    return Occupation(result.mdp, followed or result, tol)


def _bias(
    found: Floats | RelativeValues | None,
    followed: Policy | Solution | None,
    tol: float,
    result: Evaluation,
) -> Floats | None:
    if found is None:
        return None
    if isinstance(found, RelativeValues):
        found = Occupation(result.mdp, followed or result, tol).centred(found)
    timing = uniformization(result.mdp)
    return _signed(result.mdp, timing.step * found if timing else found)


def _fields(
    mdp: MDP, answer: Answer, job: Job, followed: Policy | Solution | None = None
) -> dict[str, Any]:
    unused = "graph analysis" if job.method == "auto" else job.method
    return {
        "mdp": mdp,
        "values": _signed(mdp, answer.values),
        "errors": answer.errors,
        "build_bias": partial(_bias, answer.bias, followed, job.tol),
        "build_measures": partial(_measures, followed, job.tol),
        "iterations": job.iterations,
        "method": ", then ".join(job.methods_used) or unused,
    }
