"""The values of a Markov chain by LU, corrected by accurate residuals."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from mdpkit.core.rows import EPSILON, owners
from mdpkit.core.types import Csr, Floats, Ints
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.workers import interruptible

FEW_STATES = 200
"""So few that a dense LU costs no more than a few backups."""

_CORRECTIONS = 6


class Singular(Exception):
    """As far as doubles can tell, the chain never ends."""


def solve_directly(chain: Problem) -> Floats:
    if chain.n_states <= FEW_STATES:
        return _refine(chain, _invert(chain))
    # SuperLU frees its factors only in the thread that made them, so they must not leave it.
    return interruptible(50 * chain.rows.size, lambda: _refine(chain, _factor(chain)))


def _entries(chain: Problem) -> tuple[Ints, Floats, Floats]:
    """`I - discount * P` among the free states, and the identity on the fixed ones, in parts: each
    stored entry's row, what it takes off the diagonal, and the diagonal."""
    rows = chain.rows
    states = owners(rows.indptr)
    moves = chain.discount * rows.data * ((rows.indices != states) & ~chain.fixed[states])
    # Adding up the ways out loses nothing to cancellation, as one minus the way back would.
    diagonal = np.add.reduceat(moves, rows.indptr[:-1]) + (1 - chain.discount)
    diagonal[chain.fixed] = 1.0
    return states, moves * ~chain.fixed[rows.indices], diagonal


def matrix_of(chain: Problem) -> Csr:
    (_, moves, diagonal), rows = _entries(chain), chain.rows
    matrix = sp.diags_array(diagonal, format="csr")
    return matrix - sp.csr_array((moves, rows.indices, rows.indptr), matrix.shape)


def _invert(chain: Problem) -> Callable[[Floats], Floats]:
    """The dense inverse. By columns, LAPACK finds no need to pivot; see `_factor`."""
    (states, moves, diagonal), n = _entries(chain), chain.n_states
    transposed = np.diag(diagonal) - np.bincount(
        chain.rows.indices * n + states, moves, n * n
    ).reshape(n, n)
    try:
        inverse = np.linalg.inv(transposed).T
    except np.linalg.LinAlgError:
        raise Singular from None
    return lambda residuals: inverse @ residuals


def residuals_of(chain: Problem, values: Floats) -> Floats:
    states = np.arange(chain.n_states, dtype=np.int32)
    return np.where(chain.fixed, 0.0, chain.gaps(values, states, states)[0])


def _factor(chain: Problem) -> Callable[[Floats], Floats]:
    """LU on the diagonal: an M-matrix needs no pivoting, and without it tiny values stay right."""
    from scipy.sparse.linalg import splu

    matrix = matrix_of(chain).tocsc()
    # Minimum degree orders best, but takes quadratic time over a state that many lead to.
    has_hub = np.diff(matrix.indptr).max() > 10 * np.sqrt(matrix.shape[0])
    ordering = "COLAMD" if has_hub else "MMD_AT_PLUS_A"
    try:
        factors = splu(matrix, ordering, diag_pivot_thresh=0.0, options={"SymmetricMode": True})
    except RuntimeError:
        raise Singular from None
    solve: Callable[[Floats], Floats] = factors.solve
    return solve


def _refine(chain: Problem, solve: Callable[[Floats], Floats]) -> Floats:
    """Solve, and correct by the accurate residuals until the corrections stop shrinking."""
    values, last = chain.prizes, np.inf
    for _ in range(_CORRECTIONS):
        step = solve(residuals_of(chain, values))
        values, size = values + step, np.abs(step).max()
        if not np.isfinite(size):
            raise Singular
        if size > last / 2 or (np.abs(step) <= np.sqrt(EPSILON) * np.abs(values)).all():
            break
        last = size
    return values
