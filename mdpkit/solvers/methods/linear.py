"""The values of a Markov chain: by BiCGSTAB for as long as that is cheaper, and else by LU."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse as sp

from mdpkit.core.rows import EPSILON, owners
from mdpkit.core.types import Csr, Floats, Ints
from mdpkit.core.workers import interruptible
from mdpkit.solvers import tuning
from mdpkit.solvers.accuracy import Tolerance
from mdpkit.solvers.certificate.residuals import residuals
from mdpkit.solvers.job import Job
from mdpkit.solvers.problem import Problem

_LEAST_SCALE = 1e-100
"""Squares of residuals that are scaled by more than this would overflow."""

_UNTHREADED = 5_000
"""BLAS starts no thread for an inner product of this length."""


class Singular(Exception):
    """As far as doubles can tell, the chain is never absorbed."""


@dataclass
class LinearSolver:
    """Solves one chain after another. Each time that iteration fails, it waits longer to retry."""

    job: Job
    problem: Problem
    was_direct: bool = False
    products: int = 0
    """About how many products with its chain the last solve has cost."""
    _lu_rounds: int = 0
    _failures: int = 0
    _wait: int = 0

    @property
    def may_iterate(self) -> bool:
        problem = self.problem
        is_small = problem.is_flat and not problem.operator.is_large
        few = tuning.KRYLOV_STATES if is_small else tuning.DENSE_STATES // 2
        is_free = problem.n_undecided > few and self.job.iterates is None
        return is_free or not problem.operator.has_flat_chains

    def solve(self, chain: Problem, start: Floats, tolerance: Tolerance, forcing: float) -> Floats:
        """Return values with residuals within `forcing` times `tolerance`, or as near as can be."""
        values, self._wait, self.products = None, self._wait - 1, 0
        may_iterate, rounds = self.may_iterate, cache(partial(rounds_worth_an_lu, chain))
        if may_iterate and self._wait < 0:
            values = self._iterate(chain, start, tolerance, forcing, rounds)
            if values is None:
                self._failures += 1
                self._wait = 2**self._failures - 1
        self.was_direct = values is None
        if self.was_direct and may_iterate:
            self._lu_rounds = self._lu_rounds or min(rounds(), tuning.LOOKAHEAD)
            self.products = 8 * self._lu_rounds + 30
        return solve_directly(chain) if values is None else values

    def _iterate(
        self,
        chain: Problem,
        values: Floats,
        tolerance: Tolerance,
        forcing: float,
        rounds: Callable[[], int],
    ) -> Floats | None:
        system = _deflated(chain, _system(chain))
        for _ in range(tuning.KRYLOV_RESTARTS):
            residual, allowed = _residual(chain, values), tolerance.at(values)
            factor = np.max(np.abs(residual) / allowed)
            if factor <= min(forcing, 1):
                return values
            # An LU gives values of any magnitudes all their digits at once.
            if _is_wide(allowed) and rounds() <= tuning.KRYLOV_ROUNDS:
                return None
            share = np.clip(forcing / 2 / factor, 1e-10, 0.1)
            if (step := self._correction(system, residual, allowed, share, rounds)) is None:
                return None
            values = values + step
            if forcing > 1:
                return values
        # What is left is rounding, which an LU would leave too, unless the scaling fell short.
        return None if chain.is_flat and allowed.min() < _LEAST_SCALE * allowed.max() else values

    def _correction(
        self,
        system: Any,
        residual: Floats,
        allowed: Floats,
        share: float,
        rounds: Callable[[], int],
    ) -> Floats | None:
        """Return the step that leaves only `share` of the residuals, each in units of `allowed`."""
        apply, scale = system.apply, np.float64(1.0)
        if _is_wide(allowed):
            scale = np.maximum(allowed / allowed.max(), _LEAST_SCALE)
            apply = lambda vector: system.apply(vector * scale) / scale  # noqa: E731
        given = system.into(residual) / scale
        size = np.abs(given).max()
        for count, (solution, left) in enumerate(bicgstab(apply, given / size)):
            self.job.spend(0, None)
            self.products += 4
            if left <= share:
                step: Floats = system.back(solution * (size * scale))
                return step
            if not np.isfinite(left) or (count > 2 * tuning.KRYLOV_ROUNDS and count > 2 * rounds()):
                break
        return None


def _is_wide(allowed: Floats) -> bool:
    """Whether the tolerances differ too widely for one norm to measure all residuals."""
    is_small = allowed < allowed.max() / tuning.ALIKE_TOLERANCES
    return bool(np.count_nonzero(is_small) > len(allowed) / 100)


def bicgstab(apply: Callable[[Floats], Floats], given: Floats) -> Iterator[tuple[Floats, float]]:
    """Run van der Vorst's BiCGSTAB. After each product, yield x and `|given - apply(x)| / |given|`.

    SciPy's takes its inner products from BLAS, whose threads make it tens of times slower as soon
    as another program is using a core.
    """
    solution, residual, direction = np.zeros_like(given), given.copy(), given.copy()
    shadow, first = given, (overlap := _dot(given, given))
    while True:
        image = apply(direction)
        step = overlap / _dot(shadow, image)
        solution += step * direction
        residual -= step * image
        yield solution, np.sqrt(_dot(residual, residual) / first)
        smoothed = apply(residual)
        weight = _dot(smoothed, residual) / _dot(smoothed, smoothed)
        solution += weight * residual
        residual -= weight * smoothed
        yield solution, np.sqrt((length := _dot(residual, residual)) / first)
        previous, overlap = overlap, _dot(shadow, residual)
        if abs(overlap) < 1e-12 * length:
            # The shadow has become orthogonal to the residual, so start afresh from here.
            shadow, direction, overlap = residual.copy(), residual.copy(), length
        else:
            direction -= weight * image
            direction *= overlap / previous * step / weight
            direction += residual


def _dot(first: Floats, second: Floats) -> np.float64:
    is_short = len(first) <= _UNTHREADED
    return np.float64(first.dot(second) if is_short else np.einsum("i,i", first, second))


def _system(chain: Problem) -> Any:
    """Return the equations as `apply(y) = into(residuals)`, where `back(y)` is the correction."""
    if chain.is_flat and chain.operator.is_large:
        from mdpkit.solvers.methods.incomplete_lu import Preconditioned

        return Preconditioned(chain)
    going = chain.discount * ~chain.decided

    def apply(vector: Floats) -> Floats:
        return vector - going * chain.operator.expect(vector)

    return SimpleNamespace(into=np.asarray, apply=apply, back=np.asarray)


def _deflated(chain: Problem, system: Any) -> Any:
    """Without absorption, constants have the eigenvalue 1 - discount, on which iteration stalls.

    A term of rank one moves that eigenvalue to about 1, and the constant is added afterwards.
    """
    if not chain.is_nearly_undiscounted:
        return system
    ones = system.into(np.ones(chain.n_states))
    ones /= (size := ones.mean())

    def apply(vector: Floats) -> Any:
        image = system.apply(vector)
        image += vector.mean() * ones
        return image

    def back(solution: Floats) -> Any:
        return system.back(solution) + solution.mean() / size / (1 - chain.discount)

    return SimpleNamespace(into=system.into, apply=apply, back=back)


def rounds_worth_an_lu(chain: Problem) -> int:
    if not chain.is_flat:
        return tuning.FACTORED_KRYLOV_ROUNDS
    return int(elimination_cost(chain) / (4 * chain.operator.size + 20 * chain.n_states))


def elimination_cost(chain: Problem) -> float:
    """Estimate the operations of an LU, from the envelope of the reverse Cuthill-McKee order.

    With a mean width w, nested dissection takes about 10 n w operations on a planar graph, and
    8 w ** 3 on one without small separators. States with very many neighbours are left out, since
    they would be ordered last.
    """
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    n, pattern = chain.n_states, abs(_matrix(chain))
    pattern += pattern.T + sp.eye_array(n)
    is_kept = np.diff(pattern.indptr) <= 10 * np.sqrt(n)
    pattern = pattern if is_kept.all() else pattern[is_kept][:, is_kept]
    if not pattern.nnz:
        return 0
    places = np.argsort(reverse_cuthill_mckee(pattern, symmetric_mode=True))
    width = np.mean(places - np.minimum.reduceat(places[pattern.indices], pattern.indptr[:-1]))
    return float(10 * n * width + 8 * width**3)


def solve_directly(chain: Problem) -> Floats:
    """Return the chain's values by LU and iterative refinement, or raise `Singular`."""
    if not chain.is_flat:
        raise Singular
    if chain.n_states <= tuning.DENSE_STATES:
        return _refine(chain, _invert(chain))
    # SuperLU frees its factors only in the thread that made them, so they must not leave it.
    return interruptible(50 * chain.operator.size, lambda: _refine(chain, lu_factor(chain)))


def _entries(chain: Problem) -> tuple[Ints, Floats, Floats]:
    """Return `I - discount * P` among the undecided states, and the identity on the others, in
    parts: the row of each stored entry, what it puts off the diagonal (negated), and the diagonal.
    """
    rows = chain.rows
    states = owners(rows.indptr)
    moves = chain.discount * rows.data * ((rows.indices != states) & ~chain.decided[states])
    # Adding up the ways out loses nothing to cancellation, as one minus the way back would.
    diagonal = np.add.reduceat(moves, rows.indptr[:-1]) + (1 - chain.discount)
    diagonal[chain.decided] = 1.0
    return states, moves * ~chain.decided[rows.indices], diagonal


def _matrix(chain: Problem) -> Csr:
    (_, moves, diagonal), rows = _entries(chain), chain.rows
    numbers, firsts = np.arange(chain.n_states + 1, dtype=np.int32), rows.indptr[:-1]
    arrays = np.insert(-moves, firsts, diagonal), np.insert(rows.indices, firsts, numbers[:-1])
    matrix = sp.csr_array((*arrays, rows.indptr + numbers), (chain.n_states,) * 2)
    matrix.eliminate_zeros()
    return matrix


def _invert(chain: Problem) -> Callable[[Floats], Floats]:
    """By columns the matrix is diagonally dominant, so LAPACK does not pivot; see `lu_factor`."""
    (states, moves, diagonal), n = _entries(chain), chain.n_states
    transposed = -np.bincount(chain.rows.indices * n + states, moves, n * n)
    transposed[:: n + 1] = diagonal
    try:
        return np.linalg.inv(transposed.reshape(n, n)).T.dot
    except np.linalg.LinAlgError:
        raise Singular from None


def lu_factor(chain: Problem) -> Callable[[Floats], Floats]:
    """An M-matrix needs no pivoting, and without it even tiny values keep their digits."""
    from scipy.sparse.linalg import splu

    matrix = _matrix(chain).tocsc()
    # Minimum degree orders best, but takes quadratic time over a state that many lead to.
    has_hub = np.diff(matrix.indptr).max() > 10 * np.sqrt(matrix.shape[0])
    ordering = "COLAMD" if has_hub else "MMD_AT_PLUS_A"
    try:
        factors = splu(matrix, ordering, diag_pivot_thresh=0.0, options={"SymmetricMode": True})
    except RuntimeError:
        raise Singular from None
    solve: Callable[[Floats], Floats] = factors.solve
    return solve


def _residual(chain: Problem, values: Floats) -> Floats:
    return np.where(chain.decided, 0.0, residuals(chain, values)[0])


def _refine(chain: Problem, solve: Callable[[Floats], Floats]) -> Floats:
    """Solve, and correct by the accurate residuals until the corrections stop shrinking."""
    values, last = chain.terminal_values, np.inf
    for _ in range(tuning.LU_CORRECTIONS):
        step = solve(_residual(chain, values))
        values, size = values + step, np.abs(step).max()
        if not np.isfinite(size):
            raise Singular
        if size > last / 2 or (np.abs(step) <= np.sqrt(EPSILON) * np.abs(values)).all():
            break
        last = size
    return values
