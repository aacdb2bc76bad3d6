"""The values of a Markov chain: by Krylov iteration while that is quick, else by sparse LU."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from mdpkit.core.rows import EPSILON, owners
from mdpkit.core.types import Csr, Floats
from mdpkit.solvers.accuracy import Tolerance
from mdpkit.solvers.job import Job
from mdpkit.solvers.methods.krylov import iterative_solver
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.workers import interruptible

_DIRECT_STATES = 600
"""So few that LU is quick even if it fills in completely."""

_REFINEMENTS = 6


class Singular(Exception):
    """As far as doubles can tell, the chain never ends."""


@dataclass
class Equations:
    """Solves one chain after another, and remembers if iteration has failed on their kind."""

    job: Job
    are_exact: bool = False

    def solve(self, chain: Problem, start: Floats, slack: Tolerance) -> Floats:
        """Values with residuals within half of `slack`, or as near as doubles allow."""
        matrix = _matrix(chain)
        if chain.n_free > _DIRECT_STATES and not self.are_exact:
            values = self._iterate(chain, matrix, start, slack)
            if values is not None:
                return values
        self.are_exact = True
        return _refine(chain, _factor(matrix))

    def _iterate(
        self, chain: Problem, matrix: Csr, values: Floats, slack: Tolerance
    ) -> Floats | None:
        solve = iterative_solver(matrix, chain.large, self.job)
        for _ in range(_REFINEMENTS):
            residuals, allowed = _residuals(chain, values), slack.at(values) / 2
            if (np.abs(residuals) <= allowed).all():
                return values
            if (step := solve(residuals, allowed)) is None:
                return None
            values = np.where(chain.fixed, chain.prizes, values + step)
        return None


def _matrix(chain: Problem) -> Csr:
    """`I - discount * P` among the free states, and the identity on the fixed ones."""
    rows, n = chain.rows, chain.n_states
    states = owners(rows.indptr)
    moves = np.where(
        (rows.indices == states) | chain.fixed[states], 0.0, chain.discount * rows.data
    )
    # Adding up the ways out loses nothing to cancellation, as one minus the way back would.
    diagonal = np.add.reduceat(moves, rows.indptr[:-1]) + (1 - chain.discount)
    diagonal[chain.fixed] = 1.0
    moves[chain.fixed[rows.indices]] = 0.0
    matrix = sp.diags_array(diagonal, format="csr") - sp.csr_array(
        (moves, rows.indices, rows.indptr), (n, n)
    )
    matrix.sum_duplicates()
    return matrix


def _residuals(chain: Problem, values: Floats) -> Floats:
    states = np.arange(chain.n_states, dtype=np.int32)
    return np.where(chain.fixed, 0.0, chain.gaps(values, states, states)[0])


def _factor(matrix: Csr) -> Callable[[Floats], Floats]:
    """LU on the diagonal: an M-matrix needs no pivoting, and without it tiny values stay right."""
    from scipy.sparse.linalg import splu

    matrix = matrix.tocsc()
    # Minimum degree orders best, but takes quadratic time over a state that many lead to.
    has_hub = np.diff(matrix.indptr).max() > 10 * np.sqrt(matrix.shape[0])
    ordering = "COLAMD" if has_hub else "MMD_AT_PLUS_A"
    try:
        factors = interruptible(
            50 * matrix.nnz,
            splu,
            matrix,
            ordering,
            diag_pivot_thresh=0.0,
            options={"SymmetricMode": True},
        )
    except RuntimeError:
        raise Singular from None
    solve: Callable[[Floats], Floats] = factors.solve
    return solve


def _refine(chain: Problem, solve: Callable[[Floats], Floats]) -> Floats:
    """Solve, and correct by the accurate residuals until the corrections stop shrinking."""
    values, last = chain.prizes, np.inf
    for _ in range(_REFINEMENTS):
        step = solve(_residuals(chain, values))
        values, size = values + step, np.abs(step).max()
        if not np.isfinite(size):
            raise Singular
        if size > last / 2 or (np.abs(step) <= np.sqrt(EPSILON) * np.abs(values)).all():
            break
        last = size
    return values
