"""`solve` and `evaluate`: arguments in, a proven result or an error out."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from mdpkit import limits
from mdpkit.core.arguments import real_number, whole_number
from mdpkit.core.mdp import MDP, check_model
from mdpkit.core.objectives import Average, Horizon, Reach
from mdpkit.core.results import Evaluation, Solution
from mdpkit.errors import Diagnostic, MdpError, SolveError, unknown
from mdpkit.solvers.answer import Answer
from mdpkit.solvers.explanations import explain_no_limit
from mdpkit.solvers.job import Job, Stopped
from mdpkit.solvers.methods import METHODS
from mdpkit.solvers.objectives.average import solve_average
from mdpkit.solvers.objectives.cycles import NoLimit
from mdpkit.solvers.objectives.horizon import Induction
from mdpkit.solvers.objectives.sums import solve_reach, solve_sum
from mdpkit.solvers.policies import has_stages, read_policy
from mdpkit.solvers.posing import pose, pose_chain
from mdpkit.solvers.presenting import as_evaluation, as_solution, as_stage
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.proof import unproven

_WITH_ITERATES = ("value-iteration", "policy-iteration", "modified-policy-iteration")


def methods_for(mdp: MDP) -> list[str]:
    """The methods that apply to a model's objective."""
    if isinstance(mdp.objective, Horizon):
        return ["auto", "value-iteration"]
    return [m for m in METHODS if m != "gauss-seidel" or not isinstance(mdp.objective, Average)]


# Overflow and NaN are no accidents here: values that hold them fail the proof.
@np.errstate(all="ignore")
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
        return as_stage(mdp, induction, *induction.solve(job), job)
    return as_solution(mdp, problem, _answer(mdp, problem, job), job)


@np.errstate(all="ignore")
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
        answer, _ = induction.solve(job)
    else:
        answer = _answer(mdp, chain, job)
    return as_evaluation(mdp, answer, job)


def _stage_chain(mdp: MDP, solution: Solution, steps_taken: int) -> Problem:
    return pose_chain(mdp, read_policy(mdp, solution.stage(steps_taken).policy))


def _job(
    mdp: MDP, method: str, tol: float, max_iterations: int | None, time_limit: float | None
) -> Job:
    check_model(mdp)
    if not isinstance(method, str) or method not in METHODS:
        raise MdpError(unknown("method", method, METHODS))
    if method not in (usable := methods_for(mdp)):
        message = f"{method} does not apply to `{mdp.objective}`"
        raise MdpError(Diagnostic(message, help=f"use {' or '.join(usable)}"))
    if isinstance(tol, Real) and tol <= 0:
        raise MdpError(f"tol must be above 0, not {tol}")
    job = Job(mdp.n_states, method, real_number("tol", tol))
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
