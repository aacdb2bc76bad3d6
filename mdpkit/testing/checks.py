"""This module checks an answer or a solver against the proven optimum, and checks invariants."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from hypothesis import reject

from mdpkit.core.arguments import real_number, whole_number
from mdpkit.core.mdp import MDP
from mdpkit.core.objectives import Horizon
from mdpkit.core.results import Evaluation, Solution
from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats
from mdpkit.errors import MdpError, SolveError
from mdpkit.solvers import evaluate, solve
from mdpkit.testing import analysis_laws, model_laws, solution_laws
from mdpkit.testing.invariants import Invariant, Violation, assert_close, has_no_limit
from mdpkit.testing.isolation import TimedOut, call_in_thread, search
from mdpkit.testing.strategies import mdps

_WIDE: dict[str, Any] = {"max_states": 8, "max_actions": 6}
"""The later half of a solver's models are this wide. They come last, as they shrink slowly."""


def _invariants() -> list[Invariant]:
    """Return the cheap laws, then the other laws of a solution, then the other laws of a model."""
    modules = model_laws, solution_laws, analysis_laws
    laws = [each for m in modules for each in vars(m).values() if isinstance(each, Invariant)]
    return sorted(laws, key=lambda law: 0 if law.cheap else 1 if law.of_solution else 2)


INVARIANTS = {law.name: law for law in _invariants()}
"""Each `Invariant` by its name."""


def check_invariants(subject: MDP | Solution, *, seed: int = 0) -> None:
    """Check every invariant that applies.

    Args:
        subject: A model, or a solution and with it its model.
        seed: Laws of all values or all policies are tried on random ones, which it decides.

    Raises:
        AssertionError: An invariant fails.
        MdpError: The model cannot be solved.
    """
    solution = subject if isinstance(subject, Solution) else solve(subject)
    for invariant in INVARIANTS.values():
        if invariant.applies_to(solution.mdp):
            invariant.check(solution, seed=seed)


def check_solution(mdp: MDP, values: Any, policy: Any = None, *, tol: float = 1e-6) -> None:
    """Check one answer against the proven optimum.

    Args:
        mdp: The model.
        values: A value for each state, or a whole answer in any form that `check_solver` takes.
        policy: A policy in any form that `evaluate` takes; under `Horizon`, that of the first step.
        tol: The absolute error that is allowed.

    Raises:
        AssertionError: The values, or what the policy earns, are not optimal within `tol`.
        MdpError: An argument is bad, or the model has no proven optimum.
    """
    __tracebackhide__ = True
    tol = real_number("tol", tol)
    _compare(_optimum(mdp, tol), *(_parts(values) if policy is None else (values, policy)), tol)


def check_solver(
    solver: Callable[[MDP], Any],
    *,
    examples: int = 200,
    seed: int = 0,
    tol: float = 1e-6,
    time_limit: float | None = 10.0,
    **options: Any,
) -> None:
    """Run `check_solution` on what a solver gives for small random models.

    Args:
        solver: A function of an `MDP` that returns values, `(values, policy)`, or an object with
            `.values` and `.policy`.
        examples: The number of models.
        seed: The seed that decides them.
        tol: The absolute error that is allowed.
        time_limit: The seconds that the solver may take on one model, besides numba's compiling.
            To keep to it, the solver runs in a thread of its own, unless the limit is None.
        **options: Those of `mdps`. Unless they limit it, half the models are wider than its
            default, with up to 8 states and 6 actions.

    Raises:
        AssertionError: The solver gave a wrong answer, raised an exception or did not return. The
            message ends in the smallest model that was found to show it.
        MdpError: An argument is bad.
    """
    __tracebackhide__ = True
    if not callable(solver):
        raise MdpError(f"expected a function that takes an MDP, not {solver!r}")
    tol, failures = real_number("tol", tol), list[tuple[MDP, Exception]]()
    if time_limit is not None:
        solver = partial(call_in_thread, real_number("time_limit", time_limit), solver)

    def fails(mdp: MDP) -> bool:
        # Each step of shrinking a model on which the solver hangs would take the whole time limit.
        if failures and isinstance(failures[-1][1], TimedOut):
            return True
        if error := _failure(solver, mdp, tol):
            failures.append((mdp, error))
        return error is not None

    examples, seed = whole_number("examples", examples, 1), whole_number("the seed", seed)
    wide = _WIDE | options
    narrow = wide if "min_states" in options else options
    search(mdps(**narrow), fails, examples - examples // 2, seed)
    if not failures and examples > 1:
        search(mdps(**wide), fails, examples // 2, seed + 1)
    if not failures:
        return
    mdp, error = failures[-1]
    if isinstance(error, Violation):
        hint = "Here `mdp.rewards` are costs. If the solver only maximizes, pass minimize=False."
        raise AssertionError(f"{error}\n\n{mdp}\n" + f"\n{hint}\n" * mdp.objective.minimize)
    if isinstance(error, TimedOut):
        message = f"the solver did not return within time_limit={time_limit:g} s; it was {error}"
        raise AssertionError(f"{message}\n\n{mdp}\n")
    raise AssertionError(f"the solver raised {error!r}\n\n{mdp}\n") from error


def _failure(solver: Callable[[MDP], Any], mdp: MDP, tol: float) -> Exception | None:
    """Return what a solver raises on a model, or the violation in its answer, if any."""
    try:
        optimum = _optimum(mdp, tol)
    except SolveError as error:
        if has_no_limit(error):
            reject()
        raise
    try:
        _compare(optimum, *_parts(solver(mdp)), tol)
    except Exception as error:
        return error
    return None


def _optimum(mdp: MDP, tol: float) -> Solution:
    """Return the optimum, confirmed by one backup so that no check rests on the solvers alone."""
    optimum = solve(mdp, tol=_finer(tol))
    solution_laws.optimum_is_a_fixed_point.law(optimum, np.random.default_rng(0))
    return optimum


def _finer(tol: float) -> float:
    return max(tol / 100, EPSILON)


def _parts(answer: Any) -> tuple[Any, Any]:
    """Return the values, and the policy if there is one. The rest of a tuple is ignored."""
    if hasattr(answer, "values") and not isinstance(answer, Mapping):
        return answer.values, getattr(answer, "policy", None)
    if isinstance(answer, tuple | list) and len(answer) > 1 and hasattr(answer[0], "__len__"):
        return answer[0], answer[1]
    return answer, None


def _compare(optimum: Solution, values: Any, policy: Any, tol: float) -> None:
    __tracebackhide__ = True
    mdp = optimum.mdp
    allowed = tol + optimum.errors + 4 * EPSILON * np.abs(np.nan_to_num(optimum.values))
    message = f"the value is {{}}, but the optimum is {{}} (tol={tol:g})"
    assert_close(mdp, _by_state(mdp, values), optimum.values, allowed, message)
    if policy is not None:
        earned = _earned(optimum, _in_order(mdp, policy), tol)
        earned = solution_laws.excusing_unattained(earned, optimum)
        message = f"the policy earns {{}}, but the optimum is {{}} (tol={tol:g})"
        assert_close(mdp, earned.values, optimum.values, allowed + earned.errors, message)


def _in_order(mdp: MDP, answer: Any) -> Any:
    """Return a dict by state number as a list. It may leave out the terminal states."""
    if not isinstance(answer, Mapping):
        return answer
    if missing := [s for s in np.flatnonzero(~mdp.terminal).tolist() if s not in answer]:
        raise Violation(f"the answer is a dict, but has no entry for the state {missing[0]}")
    return [answer.get(state, 0) for state in range(mdp.n_states)]


def _by_state(mdp: MDP, values: Any) -> Floats:
    with suppress(TypeError, ValueError):
        array = np.asarray(_in_order(mdp, values), float)
        if array.shape == (mdp.n_states,):
            return array
    raise Violation(f"expected a value for each of the {mdp.n_states} states, not {values!r:.200}")


def _earned(optimum: Solution, policy: Any, tol: float) -> Evaluation:
    """Evaluate `policy`. Under `Horizon` it takes one step, and optimal ones follow."""
    mdp, objective = optimum.mdp, optimum.mdp.objective
    if objective.kind == Horizon.kind and objective.steps:
        final = optimum.stage(1).values
        mdp = mdp.with_objective(Horizon(1, objective.discount, final, minimize=objective.minimize))
    try:
        policy = policy.policy if isinstance(policy, Solution) else policy
        return evaluate(mdp, policy, tol=_finer(tol))
    except MdpError as error:
        if isinstance(error, SolveError) and not has_no_limit(error):
            raise
        raise Violation(str(error)) from None
