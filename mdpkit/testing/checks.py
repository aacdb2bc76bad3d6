"""Someone else's answer, or solver, held against the proven optimum."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from random import Random
from typing import Any

import numpy as np
from hypothesis import Phase, find, reject, settings
from hypothesis.errors import Flaky, NoSuchExample

from mdpkit.core.arguments import real_number, whole_number
from mdpkit.core.mdp import MDP
from mdpkit.core.objectives import Horizon
from mdpkit.core.results import Evaluation, Solution
from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats
from mdpkit.errors import MdpError, SolveError
from mdpkit.solvers import evaluate, solve
from mdpkit.testing.assertions import Violation, assert_close
from mdpkit.testing.solution_laws import has_no_limit, optimum_is_a_fixed_point
from mdpkit.testing.strategies import mdps


def check_solution(mdp: MDP, values: Any, policy: Any = None, *, tol: float = 1e-6) -> None:
    """Raise `AssertionError` unless `values`, and what `policy` earns, are optimal within `tol`.

    `values` is by state. `policy` takes any form that `evaluate` does; under `Horizon` it is that
    of the first step.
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
    **options: Any,
) -> None:
    """Run `check_solution` on what `solver` gives for random models, drawn by `mdps(**options)`.

    `solver(mdp)` returns values, `(values, policy)`, or an object with `.values` and `.policy`.
    A wrong answer or an exception raises `AssertionError`, with the smallest model that shows it.
    """
    __tracebackhide__ = True
    if not callable(solver):
        raise MdpError(f"expected a function that takes an MDP, not {solver!r}")
    tol, failures = real_number("tol", tol), []

    def fails(mdp: MDP) -> bool:
        if error := _fault(solver, mdp, tol):
            failures.append((mdp, error))
        return error is not None

    search = settings(
        max_examples=whole_number("examples", examples, 1),
        phases=(Phase.generate, Phase.shrink),
        database=None,
        deadline=None,
    )
    # A solver that draws random numbers may not fail twice on one model, but it has failed.
    with suppress(NoSuchExample, Flaky):
        find(mdps(**options), fails, settings=search, random=Random(whole_number("the seed", seed)))
    if failures:
        mdp, error = failures[-1]
        if isinstance(error, Violation):
            raise AssertionError(f"{error}\n\n{mdp}\n{_hint(mdp)}")
        raise AssertionError(f"the solver raised {error!r}\n\n{mdp}\n") from error


def _fault(solver: Callable[[MDP], Any], mdp: MDP, tol: float) -> Exception | None:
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


def _hint(mdp: MDP) -> str:
    hint = "\nHere `mdp.rewards` are costs. If the solver only maximizes, pass minimize=False.\n"
    return hint * mdp.objective.minimize


def _optimum(mdp: MDP, tol: float) -> Solution:
    """Plain arithmetic confirms it, so that no check rests on the solvers alone."""
    optimum = solve(mdp, tol=_finer(tol))
    optimum_is_a_fixed_point(optimum)
    return optimum


def _finer(tol: float) -> float:
    return max(tol / 100, EPSILON)


def _parts(answer: Any) -> tuple[Any, Any]:
    """The values and the policy, if there is one. What follows them in a tuple is ignored."""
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
        message = f"the policy earns {{}}, but the optimum is {{}} (tol={tol:g})"
        assert_close(mdp, earned.values, optimum.values, allowed + earned.errors, message)


def _in_order(mdp: MDP, answer: Any) -> Any:
    """A dict by state number as a list. It may leave out the terminal states."""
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
    """Under `Horizon`: by one step of `policy`, and optimal ones after it."""
    mdp, objective = optimum.mdp, optimum.mdp.objective
    if isinstance(objective, Horizon) and objective.n:
        mdp = mdp.with_objective(replace(objective, n=1, final=optimum.stage(1).values))
    try:
        return evaluate(
            mdp, policy.policy if isinstance(policy, Solution) else policy, tol=_finer(tol)
        )
    except MdpError as error:
        if isinstance(error, SolveError) and not has_no_limit(error):
            raise
        raise Violation(str(error)) from None
