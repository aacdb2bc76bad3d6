"""`solve` and `evaluate`: arguments go in, and a proven result or an error comes out."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from mdpkit import limits
from mdpkit.core.arguments import real_number, whole_number
from mdpkit.core.mdp import MDP, check_model
from mdpkit.core.policy import has_stages, read_policy
from mdpkit.core.results import Evaluation, Solution
from mdpkit.core.workers import Stopped, time_limited
from mdpkit.errors import Diagnostic, LimitError, MdpError, ModelError, SolveError, unknown
from mdpkit.solvers.constraints import solve_constrained
from mdpkit.solvers.cycles.classification import NoLimit
from mdpkit.solvers.explanations import explain_no_limit
from mdpkit.solvers.job import Job, Unproven
from mdpkit.solvers.methods import METHODS
from mdpkit.solvers.objectives import solve_stationary
from mdpkit.solvers.objectives.horizon import Plan
from mdpkit.solvers.operators.base import NeedsFlat
from mdpkit.solvers.posing import pose, pose_chain
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.results import as_error, as_evaluation, as_solution, as_stage

T = TypeVar("T")

_WITH_ITERATES = ("value-iteration", "policy-iteration", "modified-policy-iteration")


def methods_for(mdp: MDP) -> list[str]:
    """Return the methods that apply to a model's objective."""
    if mdp.objective.steps is not None:
        return ["auto", "value-iteration"]
    if mdp.objective.logit is not None:
        return ["auto", "policy-iteration"]
    return [
        method for method in METHODS if method != "gauss-seidel" or not mdp.objective.is_average
    ]


def solve(
    mdp: MDP,
    *,
    method: str = "auto",
    tol: float = 1e-6,
    max_iterations: int | None = None,
    time_limit: float | None = None,
    keep_iterates: bool = False,
    initial_policy: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Solution:
    """Find the optimal values, with a proven bound on their error, and a policy that attains them.

    Args:
        mdp: The model, with its objective.
        method: `auto`, `value-iteration`, `policy-iteration`, `modified-policy-iteration`,
            `gauss-seidel` or `linear-program`.
        tol: The largest absolute error. Values below 1 get as many digits where those can be had,
            and values too large for doubles to meet it get at least six.
        max_iterations: The most improvements of all states.
        time_limit: The most seconds.
        keep_iterates: Whether to fill `solution.iterates`.
        initial_policy: Where `policy-iteration` starts, in any form that `evaluate` takes.
        checkpoint: A file in which the progress is saved, and from which a later call goes on.

    Returns:
        The `Solution`.

    Raises:
        MdpError: An argument is wrong, or the method does not apply to the objective.
        SolveError: No such bound was proven within the limits, a total has no limit, or the
            constraints cannot be met.
        LimitError: The job needs the flat form of a factored model, and that is too large.
    """
    job = _job(mdp, method, tol, max_iterations)
    _check_constraints(mdp)
    if (keep_iterates or initial_policy is not None) and (mdp.constraints or mdp.objective.logit):
        raise MdpError("keep_iterates and initial_policy apply to neither constraints nor logit")
    if keep_iterates:
        if mdp.objective.is_average or method not in _WITH_ITERATES:
            raise MdpError(
                f"keep_iterates needs one of the methods {', '.join(_WITH_ITERATES)}, "
                "and an objective other than `average`"
            )
        job.iterates = []
    if initial_policy is not None:
        if method != "policy-iteration":
            raise MdpError('initial_policy needs method="policy-iteration"')
        job.preferred = read_policy(mdp, initial_policy).by_pair(mdp.n_pairs) > 0

    def task(problem: Problem) -> Solution:
        if mdp.constraints:
            answer, mixture, prices = solve_constrained(mdp, problem, job)
            return replace(as_solution(mdp, answer, job), mixture=mixture, prices=prices)
        if mdp.objective.steps is None:
            return as_solution(mdp, solve_stationary(mdp.objective, problem, job), job)
        plan = _plan(mdp, problem)
        return as_stage(mdp, plan, *plan.solve(job), job)

    if checkpoint is None:
        return _run(task, mdp, job, time_limit)
    if method == "linear-program" or mdp.constraints or keep_iterates:
        raise MdpError(
            "a checkpoint does not go with a linear program, constraints or keep_iterates"
        )
    from mdpkit.solvers.checkpoint import Checkpoint

    with Checkpoint(checkpoint, mdp) as job.checkpoint:
        return _run(task, mdp, job, time_limit)


def evaluate(
    mdp: MDP,
    policy: Any,
    *,
    method: str = "auto",
    tol: float = 1e-6,
    max_iterations: int | None = None,
    time_limit: float | None = None,
) -> Evaluation:
    """Find the values of a policy, with a proven bound on their error.

    Args:
        mdp: The model, with its objective.
        policy: An action (number or label) by state; a probability by pair; `"uniform"`; one
            label; the name of a policy of the file; a `Solution`; or a dict or a function from a
            state to an action, or to a dict of actions' probabilities. Under a horizon, only a
            `Solution` changes with the stage.
        method: As for `solve`.
        tol: As for `solve`.
        max_iterations: As for `solve`.
        time_limit: As for `solve`.

    Returns:
        The `Evaluation`.

    Raises:
        MdpError: The policy does not fit the model.
        SolveError: No such bound was proven within the limits, or a total has no limit.
        LimitError: The job needs the flat form of a factored model, and that is too large.
    """
    job = _job(mdp, method, tol, max_iterations)
    followed = read_policy(mdp, policy)

    def task(problem: Problem) -> Evaluation:
        chain = pose_chain(mdp, problem, followed)
        if mdp.objective.steps is None:
            return as_evaluation(mdp, solve_stationary(mdp.objective, chain, job), job, followed)
        plan = _plan(mdp, chain)
        if is_staged := has_stages(mdp, policy):
            plan.problem_at = partial(_stage_chain, mdp, problem, policy)
        return as_evaluation(mdp, plan.solve(job)[0], job, policy if is_staged else followed)

    return _run(task, mdp, job, time_limit)


def _stage_chain(mdp: MDP, problem: Problem, solution: Solution, steps_taken: int) -> Problem:
    return pose_chain(mdp, problem, read_policy(mdp, solution.stage(steps_taken)))


def _job(mdp: MDP, method: str, tol: float, max_iterations: int | None) -> Job:
    check_model(mdp)
    _check_durations(mdp)
    if not isinstance(method, str) or method not in METHODS:
        raise MdpError(unknown("method", method, METHODS))
    if method not in (usable := methods_for(mdp)):
        message = f"{method} does not apply to `{mdp.objective}`"
        raise MdpError(Diagnostic(message, help=f"use {', '.join(usable[:-1])} or {usable[-1]}"))
    if isinstance(tol, Real) and tol <= 0:
        raise MdpError(f"tol must be above 0, not {tol}")
    job = Job(mdp.n_states, method, real_number("tol", tol))
    if max_iterations is not None:
        job.max_iterations = whole_number("max_iterations", max_iterations, 1)
    return job


def _check_durations(mdp: MDP) -> None:
    if (durations := mdp.durations) is None:
        return
    if mdp.objective.steps is not None or mdp.objective.logit is not None:
        raise MdpError(f"durations do not apply to `{mdp.objective}`")
    if durations.shape != (mdp.n_pairs,) or not 0 < durations.min() <= durations.max() < np.inf:
        raise ModelError(f"durations must be a number above 0 for each of the {mdp.n_pairs} pairs")


def _check_constraints(mdp: MDP) -> None:
    objective = mdp.objective
    is_plain = objective.steps is None and objective.logit is None
    if mdp.constraints and not (objective.takes_constraints and is_plain):
        hint = "they apply to `discounted`, `total`, `reach` and `average`, without further options"
        raise MdpError(Diagnostic(f"constraints do not apply to `{objective}`", help=hint))


# Overflow and NaN are no accidents here: values that hold them are rejected by the certificate.
@np.errstate(all="ignore")
def _run(task: Callable[[Problem], T], mdp: MDP, job: Job, time_limit: float | None) -> T:
    """Run `task` on the model as it is stored, and again on its flat form if it needs that."""
    seconds = math.inf if time_limit is None else real_number("time_limit", time_limit)
    try:
        with time_limited(seconds):
            try:
                return task(pose(mdp))
            except NeedsFlat as need:
                return task(_flattened(mdp, str(need)))
    except Unproven as failure:
        raise as_error(mdp, str(failure), failure.bounds, job) from None
    except Stopped as stop:
        raise as_error(mdp, str(stop), None, job) from None
    except NoLimit as fault:
        raise SolveError(explain_no_limit(mdp, fault)) from None


def _flattened(mdp: MDP, purpose: str) -> Problem:
    try:
        return pose(mdp, flatten=True)
    except LimitError as error:
        first = error.diagnostics[0]
        notes = (*first.notes, f"the transitions must be multiplied out for {purpose}")
        raise LimitError(Diagnostic(first.message, first.span, notes, first.help)) from None


def _plan(mdp: MDP, problem: Problem) -> Plan:
    objective, steps = mdp.objective, mdp.objective.steps or 0
    limits.HORIZON.check(steps, "the horizon")
    final = 0.0 if objective.final is None else objective.sign * objective.final
    return Plan(
        problem, np.where(problem.decided, problem.terminal_values, final), steps, objective.logit
    )
