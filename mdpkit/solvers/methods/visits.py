"""The expected visits to each state of a Markov chain: the adjoint of the equations for its values.

With Q the discounted steps among undecided states, the visits x solve `x = inflow + x Q`. That is a
problem of values for the transposed chain, which the usual methods solve. Residuals r leave an
error of at most `abs(r) @ T` in the sum over all states, where `T = 1 + Q T` is the expected number
of steps until absorption.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import scipy.sparse as sp

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats
from mdpkit.solvers import tuning
from mdpkit.solvers.accuracy import Tolerance
from mdpkit.solvers.job import Job, Unproven
from mdpkit.solvers.methods.elimination import Elimination
from mdpkit.solvers.methods.gauss_seidel import accelerated_gauss_seidel
from mdpkit.solvers.methods.linear import LinearSolver, Singular
from mdpkit.solvers.operators.base import NeedsFlat, Operator
from mdpkit.solvers.operators.factored import ProductOperator
from mdpkit.solvers.operators.flat import FlatOperator
from mdpkit.solvers.problem import Problem

Push = Callable[[Floats], Floats]
"""Maps x to `x @ P`."""

_ACCURACY = 1e-13
"""The sum of the residuals that is asked for, as a share of the sum of the visits."""

_SWEEPS_EXCEED = 100
"""Sweeps leave residuals at least this far within their tolerance, as most states settle early."""


def expected_visits(
    chain: Problem, push: Push, inflow: Floats, guess: Floats, *, by_sweeps: bool
) -> tuple[Floats, Floats]:
    """Return the visits, and bounds on their absolute residuals.

    Gauss-Seidel, `by_sweeps`, suits a chain that makes its way to an end.
    """
    adjoint, is_open, last = _transposed(chain, push), ~chain.decided, np.inf
    visits = guess * is_open
    for count in itertools.count():
        residuals = (inflow + chain.discount * push(visits)) * is_open - visits
        size, aim = np.abs(residuals).sum(), _ACCURACY * visits.sum()
        if count == tuning.KRYLOV_RESTARTS or size <= aim or (count > 1 and not size < last / 2):
            break
        if by_sweeps:
            tolerance = Tolerance(_SWEEPS_EXCEED * aim / len(visits), _SWEEPS_EXCEED * _ACCURACY)
        else:
            tolerance = Tolerance(
                np.abs(residuals).max() * np.clip(aim / size / 4, 8 * EPSILON, 0.1)
            )
        step = _values(adjoint.with_rewards(np.append(residuals, 0.0)), tolerance, by_sweeps)
        visits, last = np.maximum(visits + step[:-1], 0.0), size
    return visits, np.abs(residuals) + 2 * EPSILON * visits


def expected_steps(chain: Problem, *, by_sweeps: bool) -> Floats | float:
    """Return an upper bound on T, which is infinite if doubles cannot show one."""
    if chain.discount < 1:
        return 1 / (1 - chain.discount)
    # As costs, the steps get a first guess from the states nearer the end.
    counting = chain.with_rewards(np.full(chain.n_states, -1.0))
    steps = -_values(counting, Tolerance(0.25), by_sweeps)
    rounding = (chain.operator.rounding + 2 * EPSILON) * np.abs(steps).max()
    drift = (steps - chain.operator.expect(steps))[~chain.decided].min() - rounding
    return steps / drift if drift > 0 else np.inf


def _values(chain: Problem, tolerance: Tolerance, by_sweeps: bool) -> Floats:
    job, values = Job(is_auxiliary=True), chain.terminal_values
    if by_sweeps:
        values, converged, *_ = accelerated_gauss_seidel(chain, None, tolerance, job)
        if converged:
            return values
    try:
        return LinearSolver(job, chain).solve(chain, values, tolerance, 0.99)
    except Singular:
        if not chain.is_flat:
            raise NeedsFlat("a chain that mixes slowly") from None
        return np.full(chain.n_states, np.nan)


def _transposed(chain: Problem, push: Push) -> Problem:
    """Return the transposed chain, with one more state that is decided.

    The solvers take each row to sum to 1, so that state gets the difference, of either sign.
    """
    n, zeros = chain.n_states, np.zeros(chain.n_states + 1)
    offsets = np.arange(n + 2, dtype=np.int32)
    operator: Operator = _Transposed(offsets, False, chain.operator, push)
    if chain.is_flat:
        rows = chain.rows
        data = np.append(rows.data, 1 - np.bincount(rows.indices, rows.data, n + 1))
        arrays = (
            data,
            np.append(rows.indices, offsets[:-1]),
            np.append(rows.indptr, np.int32(len(data))),
        )
        columns = sp.csr_array(arrays, (n + 1, n + 1)).tocsc()
        operator = FlatOperator(
            offsets, rows.is_large, columns.indptr, columns.indices, columns.data
        )
    return Problem(operator, zeros, chain.discount, np.append(chain.decided, True), zeros, 1)


@dataclass(frozen=True, eq=False)
class _Transposed(ProductOperator):
    """The transpose of `chain`, for values that are 0 in the decided states."""

    chain_operator: Operator
    push: Push

    @property
    def size(self) -> int:
        return self.chain_operator.size

    @property
    def rounding(self) -> float:
        return self.chain_operator.rounding

    def expect(self, values: Floats) -> Floats:
        return np.append(self.push(values[:-1]), 0.0)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise NeedsFlat("the graph or a part of a transposed chain")

    highest = entering = restrict = _refuse


def visits_by_elimination(chain: Problem, inflow: Floats) -> Floats:
    """Return the visits to nearly all their digits, however slowly the chain mixes."""
    left = tuning.ELIMINATION_OPERATIONS

    def spend(operations: int) -> None:
        nonlocal left
        if (left := left - operations) < 0:
            raise Singular

    try:
        equations = Elimination(chain, chain.discount * chain.rows.data, 1 - chain.discount, spend)
    except Singular:
        raise Unproven("the chain mixes too slowly for doubles to give its distribution") from None
    return equations.visits(inflow)
