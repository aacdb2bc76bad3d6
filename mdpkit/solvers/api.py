"""`solve` and `evaluate`: arguments in, a proven result or an error out."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mdpkit import limits
from mdpkit.core.arguments import real_number, whole_number
from mdpkit.core.mdp import MDP
from mdpkit.core.objectives import Average, Horizon, Reach
from mdpkit.core.results import Evaluation, Iterate, Solution
from mdpkit.core.types import Ints
from mdpkit.errors import Diagnostic, MdpError, SolveError, did_you_mean
from mdpkit.solvers.action_values import action_values, final_action_values
from mdpkit.solvers.explanations import explain_no_limit
from mdpkit.solvers.job import Job, Stopped
from mdpkit.solvers.methods import METHODS
from mdpkit.solvers.objectives.average import solve_average
from mdpkit.solvers.objectives.cycles import NoLimit
from mdpkit.solvers.objectives.horizon import Induction, Stage
from mdpkit.solvers.objectives.sums import solve_reach, solve_sum
from mdpkit.solvers.policies import read_policy
from mdpkit.solvers.posing import pose, pose_chain
from mdpkit.solvers.problem import Answer, Problem
from mdpkit.solvers.proof import unproven
from mdpkit.solvers.structure.reachability import first_choices


def methods_for(mdp: MDP) -> list[str]:
    """The methods that apply to a model's objective."""
    if isinstance(mdp.objective, Horizon):
        return ["auto", "value-iteration"]
    return [m for m in METHODS if m != "gauss-seidel" or not isinstance(mdp.objective, Average)]


def solve(
    mdp: MDP,
    *,
    method: str = "auto",
    tol: float = 1e-6,
    max_iterations: int | None = None,
    time_limit: float | None = None,
    keep_iterates: bool = False,
    initial_policy: Any = None,
) -> Solution:
    """The optimal values, proven to within `error_bound`, and a policy that attains them.

    The bound is at most `tol`, unless doubles cannot certify that much; small values get as many
    digits. Falling short of six digits, or reaching `max_iterations` or `time_limit` (in seconds),
    raises `SolveError` with the bounds so far. `keep_iterates` fills `solution.iterates`.
    Policy iteration starts from `initial_policy`, if one is given.
    """
    job = _job(mdp, method, tol, max_iterations, time_limit)
    if keep_iterates:
        if isinstance(mdp.objective, Average) or method not in _WITH_ITERATES:
            raise MdpError(
                f"keep_iterates needs one of the methods {', '.join(_WITH_ITERATES)}, "
                "and an objective other than `average`"
            )
        job.iterates = []
    problem = pose(mdp)
    if initial_policy is not None:
        if method != "policy-iteration":
            raise MdpError('initial_policy needs method="policy-iteration"')
        job.preferred = problem.rows.mask(read_policy(mdp, initial_policy).pairs)
    if isinstance(mdp.objective, Horizon):
        induction = _induction(mdp, problem)
        with np.errstate(all="ignore"):
            answer, following = induction.solve(job)
        return _stage_solution(mdp, induction, answer, following, job)
    answer = _answer(mdp, problem, job)
    return _solution(mdp, problem, answer, job, build_action_values=action_values)


_WITH_ITERATES = ("value-iteration", "policy-iteration", "modified-policy-iteration")


def evaluate(
    mdp: MDP,
    policy: Any,
    *,
    method: str = "auto",
    tol: float = 1e-6,
    max_iterations: int | None = None,
    time_limit: float | None = None,
) -> Evaluation:
    """The values of `policy`, with the guarantees and options of `solve`.

    `policy` is an action (number or label) by state; a probability by pair; "uniform"; a
    `Solution`; or a function from a state's dict of variables to an action, or to a dict of
    actions' probabilities. Under `Horizon` only a `Solution` changes its policy with the stage.
    """
    job = _job(mdp, method, tol, max_iterations, time_limit)
    chain = pose_chain(mdp, read_policy(mdp, policy))
    if isinstance(mdp.objective, Horizon):
        induction = _induction(mdp, chain)
        if has_stages(mdp, policy):
            induction.problem_at = partial(_stage_chain, mdp, policy)
        with np.errstate(all="ignore"):
            answer, _ = induction.solve(job)
    else:
        answer = _answer(mdp, chain, job)
    return Evaluation(**_fields(mdp, chain, answer, job))


def has_stages(mdp: MDP, policy: Any) -> bool:
    """Whether `policy` is a solution that has a policy for each step of the model's horizon."""
    if not (isinstance(policy, Solution) and isinstance(planned := policy.mdp.objective, Horizon)):
        return False
    if not isinstance(mdp.objective, Horizon) or mdp.objective.n != planned.n:
        raise MdpError(
            f"this solution is a plan for {planned.n} steps, "
            f"but the objective is `{mdp.objective}`; "
            "to keep to its first policy, pass `solution.policy`"
        )
    return True


def _stage_chain(mdp: MDP, solution: Solution, steps_taken: int) -> Problem:
    return pose_chain(mdp, read_policy(mdp, solution.stage(steps_taken).policy))


def check_model(mdp: object) -> None:
    if not isinstance(mdp, MDP):
        hint = "load it first, as in `mdpkit.load(path)`"
        raise MdpError(Diagnostic(f"expected an MDP, not {type(mdp).__name__}", help=hint))


def _job(
    mdp: MDP, method: str, tol: float, max_iterations: int | None, time_limit: float | None
) -> Job:
    check_model(mdp)
    if not isinstance(method, str) or method not in METHODS:
        hint = did_you_mean(str(method), METHODS) or f"the methods are {', '.join(METHODS)}"
        raise MdpError(Diagnostic(f"there is no method `{method}`", help=hint))
    if method not in (usable := methods_for(mdp)):
        message = f"{method} does not apply to `{mdp.objective}`"
        raise MdpError(Diagnostic(message, help=f"use {' or '.join(usable)}"))
    if real_number("tol", tol) == 0:
        raise MdpError("tol must be above 0")
    job = Job(mdp.n_states, method, float(tol))
    if max_iterations is not None:
        job.max_iterations = whole_number("max_iterations", max_iterations, 1)
    if time_limit is not None:
        job.deadline = time.monotonic() + real_number("time_limit", time_limit)
    return job


def _answer(mdp: MDP, problem: Problem, job: Job) -> Answer:
    routes: dict[type, Callable[[Problem, Job], Answer]] = {
        Reach: solve_reach,
        Average: solve_average,
    }
    try:
        # Overflow and NaN are no accidents here: values that hold them fail the proof.
        with np.errstate(all="ignore"):
            return routes.get(type(mdp.objective), solve_sum)(problem, job)
    except Stopped as stop:
        return replace(unproven(problem, problem.prizes), failure=str(stop))
    except NoLimit as fault:
        raise SolveError(explain_no_limit(mdp, fault)) from None


def _induction(mdp: MDP, problem: Problem) -> Induction:
    objective = mdp.objective
    assert isinstance(objective, Horizon)
    limits.HORIZON.check(objective.n, "the horizon")
    final = 0.0 if objective.final is None else objective.sign * objective.final
    return Induction(problem, np.where(mdp.terminal, 0.0, final), objective.n)


def _stage_solution(
    mdp: MDP, induction: Induction, answer: Answer, following: Stage | None, job: Job
) -> Solution:
    build = final_action_values
    if following is not None:
        after = mdp.objective.sign * following.values, induction.errors(following)
        build = partial(action_values, following=after)
    later = partial(_later_stage, mdp, induction)
    return _solution(
        mdp, induction.problem, answer, job, build_action_values=build, build_stage=later
    )


def _later_stage(mdp: MDP, induction: Induction, steps_taken: int) -> Solution:
    assert isinstance(mdp.objective, Horizon)
    left = mdp.objective.n - steps_taken
    stage, following = induction.stage(left), induction.stage(left - 1) if left else None
    job = Job(iterations=left, methods_used=["value-iteration"])
    shorter = mdp.with_objective(replace(mdp.objective, n=left))
    return _stage_solution(shorter, induction, induction.answer(stage, following), following, job)


def _solution(mdp: MDP, problem: Problem, answer: Answer, job: Job, **builders: Any) -> Solution:
    fields = _fields(mdp, problem, answer, job)
    iterates = tuple(
        Iterate(mdp.objective.sign * iterate.values + 0.0, _actions(problem, iterate))
        for iterate in answer.iterates
    )
    return Solution(**fields, policy=_actions(problem, answer), iterates=iterates, **builders)


def _actions(problem: Problem, answer: Answer) -> Ints:
    return first_choices(problem.rows, answer.choices) - problem.rows.offsets[:-1]


def _fields(mdp: MDP, problem: Problem, answer: Answer, job: Job) -> dict[str, Any]:
    """The fields of a result, in the model's own sense."""
    sign = mdp.objective.sign
    if answer.failure:
        raise _failure(mdp, problem, answer, job)
    # Adding 0.0 turns -0.0 into 0.0.
    return {
        "mdp": mdp,
        "values": sign * answer.values + 0.0,
        "errors": answer.errors,
        "bias": None if answer.bias is None else sign * answer.bias + 0.0,
        "iterations": job.iterations,
        "method": ", then ".join(job.methods_used)
        or ("graph analysis" if job.method == "auto" else job.method),
    }


def _failure(mdp: MDP, problem: Problem, answer: Answer, job: Job) -> SolveError:
    values = mdp.objective.sign * answer.values
    with np.errstate(all="ignore"):
        lower = np.nan_to_num(
            np.nextafter(values - answer.errors, -np.inf),
            nan=-np.inf,
            posinf=np.inf,
            neginf=-np.inf,
        )
        upper = np.nan_to_num(
            np.nextafter(values + answer.errors, np.inf), nan=np.inf, posinf=np.inf, neginf=-np.inf
        )
    if isinstance(mdp.objective, Reach):
        lower, upper = lower.clip(0, 1), upper.clip(0, 1)
    note = f"after {job.iterations:,} iterations, the error is at most {answer.errors.max():.3g}"
    if not math.isfinite(answer.errors.max()):
        note = f"after {job.iterations:,} iterations, no finite bound is proven"
    return SolveError(Diagnostic(str(answer.failure), notes=(note,)), lower=lower, upper=upper)
