"""The values of a Markov chain: by Krylov iteration while that is quick, else by sparse LU."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Protocol

import numpy as np
import scipy.sparse as sp

from mdpkit.core.rows import EPSILON, owners
from mdpkit.core.types import Csr, Floats, Ints
from mdpkit.solvers.accuracy import Tolerance
from mdpkit.solvers.job import Job
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.workers import interruptible

_FEW_STATES = 200
"""So few that LU is quick even if it fills in completely."""

_REFINEMENTS = 6


class Singular(Exception):
    """As far as doubles can tell, the chain never ends."""


@dataclass
class Equations:
    """Solves one chain after another, and remembers if iteration has failed on their kind."""

    job: Job
    are_exact: bool = False

    def solve(self, chain: Problem, start: Floats, slack: Tolerance, leeway: float) -> Floats:
        """Values with residuals within `leeway` times `slack`, or as near as doubles allow."""
        if chain.n_free > (_FEW_STATES if chain.large else 3 * _FEW_STATES) and not self.are_exact:
            values = self._iterate(chain, start, slack, leeway)
            if values is not None:
                return values
        self.are_exact = True
        return _refine(
            chain, _invert(chain) if chain.n_states <= _FEW_STATES else _factor(_matrix(chain))
        )

    def _iterate(
        self, chain: Problem, values: Floats, slack: Tolerance, leeway: float
    ) -> Floats | None:
        system = _system(chain)
        for _ in range(_REFINEMENTS):
            residuals, allowed = _residuals(chain, values), slack.at(values)
            factor = np.max(np.abs(residuals) / allowed)
            if factor <= min(leeway, 1):
                return values
            rounds = 200 + int(np.sqrt(chain.n_states)) if chain.large else 100
            step = self._bicgstab(
                system, residuals, allowed, np.clip(leeway / 2 / factor, 1e-10, 0.1), rounds
            )
            if step is None:
                return None
            values = values + step
            if leeway > 1:
                return values
        return None

    def _bicgstab(
        self, system: _System, residuals: Floats, allowed: Floats, share: float, rounds: int
    ) -> Floats | None:
        """The correction that leaves only `share` of the residuals, each in units of `allowed`."""
        from scipy.sparse.linalg import LinearOperator, bicgstab

        apply, scale = system.apply, np.float64(1.0)
        if np.count_nonzero(allowed < allowed.max() / 1e3) > len(allowed) / 100:
            scale = np.maximum(allowed / allowed.max(), 1e-100)
            apply = lambda vector: system.apply(vector * scale) / scale  # noqa: E731
        given = system.into(residuals) / scale
        size, shape = np.abs(given).max(), (len(given),) * 2
        solution, status = bicgstab(
            LinearOperator(shape, apply, dtype=float),
            given / size,
            rtol=share,
            maxiter=rounds,
            callback=lambda _: self.job.spend(0, None),
        )
        if status > 0 or not np.isfinite(solution).all():
            return None
        return system.back(solution * (size * scale))


class _System(Protocol):
    def into(self, residuals: Floats, /) -> Floats: ...
    def apply(self, vector: Floats, /) -> Floats: ...
    def back(self, solution: Floats, /) -> Floats: ...


def _system(chain: Problem) -> _System:
    if not chain.large:
        return SimpleNamespace(into=np.asarray, apply=_matrix(chain).dot, back=np.asarray)
    from mdpkit.solvers.methods.incomplete_lu import Preconditioned

    return Preconditioned(chain)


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


def _matrix(chain: Problem) -> Csr:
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
