"""The value of each action, with bounds that follow from those on the states."""

import numpy as np

from mdpkit.core.results import ActionValues, Solution
from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats, Mask
from mdpkit.solvers.posing import pose
from mdpkit.solvers.problem import UNDERFLOW, Problem


def action_values(
    solution: Solution, following: tuple[Floats, Floats] | None = None
) -> ActionValues:
    """`following` has the values and errors after the action, where they are not the solution's."""
    problem, sign = pose(solution.mdp), solution.mdp.objective.sign
    values, errors = following or (solution.values, solution.errors)
    rewards = problem.rewards if solution.bias is None else np.zeros_like(problem.rewards)
    q, margins = _bounded(problem, rewards, sign * values, errors)
    ends = ~problem.free_pairs
    q[ends], margins[ends] = sign * solution.values[problem.rows.owners[ends]], 0.0
    best = _unbeaten(problem, q, margins)
    if solution.bias is not None:
        best &= _unbeaten_in_bias(problem, solution, best)
    best[solution.mdp.offsets[:-1] + solution.policy] = True
    q = sign * q + 0.0
    return ActionValues(q, q - margins, q + margins, best)


def final_action_values(solution: Solution) -> ActionValues:
    """At the end of a horizon no action is taken, so all are worth what their state is."""
    q = np.repeat(solution.values, np.diff(solution.mdp.offsets))
    return ActionValues(q, q, q, np.ones(len(q), bool))


def _bounded(
    problem: Problem, rewards: Floats, values: Floats, errors: Floats
) -> tuple[Floats, Floats]:
    rows, is_finite = problem.rows, np.isfinite(values)
    finite = np.where(is_finite, values, 0.0)
    means = rows.matrix @ np.column_stack([finite, errors, np.abs(finite)])
    q = rewards + problem.discount * means[:, 0]
    rounding = (3 * np.diff(rows.indptr) + 3) * EPSILON
    margins = problem.discount * means[:, 1] * (1 + rounding) + rounding * means[:, 2]
    margins += EPSILON * np.abs(q) + UNDERFLOW
    if not is_finite.all():
        # A pair that risks -inf is never worth taking, whatever else it may lead to.
        q[rows.entering(values == np.inf)] = np.inf
        q[rows.entering(values == -np.inf)] = -np.inf
    return q, margins


def _unbeaten(problem: Problem, q: Floats, margins: Floats) -> Mask:
    surest, _ = problem.arithmetic.best(q - margins, problem.rows.offsets)
    return q + margins >= problem.rows.by_pair(surest)


def _unbeaten_in_bias(problem: Problem, solution: Solution, keep_gain: Mask) -> Mask:
    """Most actions keep the gain, as one step is nothing in the long run; the bias ranks those."""
    assert solution.bias is not None
    bias = solution.mdp.objective.sign * solution.bias
    doubt = np.full(len(bias), 100 * solution.error_bound + 1e-9 * np.abs(bias).max())
    q, margins = _bounded(problem, problem.rewards, bias, doubt)
    return _unbeaten(problem, np.where(keep_gain, q, -np.inf), margins)
