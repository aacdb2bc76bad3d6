"""The error of values under a discount, from their largest Bellman residual.

The Bellman operator L shrinks distances by the discount, so values v are within
`max(abs(Lv - v)) / (1 - discount)` of its fixed point (Puterman, theorem 6.2.3). So does the soft
operator of logit choice, which takes `t * log(sum(exp(q / t)))` in place of a maximum (Rust, 1987).
Its `Lv - v` lies between the soft maxima of the lower and of the upper bounds on the residuals.
"""

import numpy as np

from mdpkit.core.logit import soft_maximum
from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats, Ints
from mdpkit.solvers.certificate.induction import Induction, StageValues
from mdpkit.solvers.certificate.residuals import is_policy, residuals
from mdpkit.solvers.certificate.rounding import UNDERFLOW, backup_rounding, round_down, round_up
from mdpkit.solvers.problem import Problem, Reals


def soft_rounding(problem: Problem, scale: float) -> Floats:
    """Return, by state, what a soft maximum can lose besides a few units of its own size.

    Each of k exponentials is at most 1, and is off by a few units. Their sum is at least 1.
    """
    return 8 * EPSILON * scale * (np.diff(problem.operator.offsets) + 1.0)


def soft_residuals(problem: Problem, values: Reals, scale: float) -> tuple[Floats, Floats]:
    """Return a lower and an upper bound on `Lv - v` by state. Both are 0 in a decided state."""
    (found, errors), offsets = residuals(problem, values), problem.operator.offsets
    lower = soft_maximum(round_down(found - errors), offsets, scale)[0]
    upper = soft_maximum(round_up(found + errors), offsets, scale)[0]
    margin = soft_rounding(problem, scale) + 2 * EPSILON * (np.abs(lower) + np.abs(upper))
    return (lower - margin) * ~problem.decided, (upper + margin) * ~problem.decided


def plain_error(problem: Problem, values: Floats, policy: Ints) -> float:
    """Return a bound on the distance of `values` from the optimum, and from what `policy` earns."""
    operator, size = problem.operator, np.abs(values).max()
    q = problem.rewards + operator.expect(problem.discount * values)
    backups = np.array([np.maximum.reduceat(q, operator.offsets[:-1]), q.take(policy)])
    rounding = backup_rounding(problem) * (np.abs(backups).max() + 2 * size) + UNDERFLOW
    if problem.reward_errors is not None:
        rounding += problem.reward_errors.max()
    residual = np.abs((backups - values) * ~problem.decided).max() + rounding
    return _error(problem, values, residual if is_policy(operator.offsets, policy) else np.inf)


def logit_error(problem: Problem, values: Reals, scale: float) -> float:
    """Return a bound on the distance of `values` from the soft operator's fixed point."""
    return _error(problem, values, np.abs(soft_residuals(problem, values, scale)).max())


def _error(problem: Problem, values: Reals, residual: float) -> float:
    """Return infinity if the values miss a terminal value, or if the residual is no number."""
    misses = problem.is_absorbing and (values != problem.terminal_values)[problem.decided].any()
    if misses or not residual >= 0:
        return np.inf
    return float(residual / (1 - problem.discount) * (1 + 4 * EPSILON))


class LogitInduction(Induction):
    """Backward induction with the soft Bellman operator."""

    def __init__(self, problem: Problem, scale: float) -> None:
        super().__init__(problem)
        self._scale = scale

    def step(self, stage: StageValues) -> StageValues:
        lower, upper = soft_residuals(self._problem, stage.values, self._scale)
        return self._step_between(stage, lower, upper)

    careful_step = step
