"""A chain's equations, preconditioned on both sides by an incomplete LU with its own pattern.

With A = D - L - U and pivots E, the preconditioner is (E - L) E^-1 (E - U). By Eisenstat's trick,
applying it together with A costs no more than one product with A.
"""

import numpy as np

from mdpkit.core.jit import inline, kernel
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.core.workers import interruptible
from mdpkit.solvers.problem import Problem

Triangle = tuple[Ints, Ints, Floats]

_LUMPED = 0.9
"""The share of dropped fill that moves to the pivot, which helps where states diffuse."""

_SHORT_ROW = 8
"""Longer rows are not searched for their fill, which would take quadratic time."""


class Preconditioned:
    """Solve `apply(y) = into(residuals)`; then `back(y)` is the correction to the values."""

    def __init__(self, chain: Problem) -> None:
        rows, n = chain.rows, chain.n_states
        self._lower, self._upper = (
            (np.zeros(n + 1, np.uint32), np.empty(rows.size, np.uint32), np.empty(rows.size))
            for _ in range(2)
        )
        self._pivots, self._excess, self._spare = np.empty(n), np.empty(n), np.empty(n)
        factors = self._lower, self._upper, self._pivots, self._excess, self._spare
        unsigned = rows.indptr.view(np.uint32), rows.indices.view(np.uint32), rows.data
        interruptible(rows.size, _factor, unsigned, chain.discount, chain.decided, *factors)

    def into(self, residuals: Floats) -> Floats:
        out = residuals / self._pivots
        _forward(self._lower, out)
        return out

    def back(self, solution: Floats) -> Floats:
        out = np.empty_like(solution)
        _backward(self._upper, solution, out)
        return out

    def apply(self, vector: Floats) -> Floats:
        out = self.back(vector)
        _finish(self._lower, self._excess, vector, out, self._spare)
        return out


@kernel
def _factor(
    rows: Triangle,
    discount: float,
    decided: Mask,
    lower: Triangle,
    upper: Triangle,
    pivots: Floats,
    excess: Floats,
    upper_sums: Floats,
) -> None:
    """Split the rows into two triangles, each divided by its pivot. `excess` gets D / E - 2."""
    indptr, indices, data = rows
    below = above = 0
    for state in range(len(pivots)):
        diagonal, fill, upper_sum = 1.0 if decided[state] else 1 - discount, 0.0, 0.0
        for entry in range(indptr[state], indptr[state + (not decided[state])]):
            other, probability = indices[entry], discount * data[entry]
            diagonal += probability * (other != state)
            if other < state and not decided[other]:
                lower[1][below], lower[2][below] = other, probability
                below += 1
                fill += probability * _returning(upper, upper_sums, other, state)
            elif other > state and not decided[other]:
                upper[1][above], upper[2][above] = other, probability
                above += 1
                upper_sum += probability
        # A transposed chain's rows can sum to more than 1, and then lumping would overshoot.
        pivot = max(diagonal - fill, 1e-6 * diagonal, min(upper_sum, diagonal))
        for place in range(lower[0][state], below):
            lower[2][place] /= pivot
        for place in range(upper[0][state], above):
            upper[2][place] /= pivot
        lower[0][state + 1], upper[0][state + 1] = below, above
        pivots[state], excess[state], upper_sums[state] = (
            pivot,
            diagonal / pivot - 2,
            upper_sum / pivot,
        )


@inline
def _returning(upper: Triangle, sums: Floats, other: int, state: int) -> float:
    """The share of a step down to `other` that counts as coming straight back to `state`."""
    indptr, indices, data = upper
    if indptr[other + 1] - indptr[other] > _SHORT_ROW:
        return 0.0
    share = _LUMPED * sums[other]
    for entry in range(indptr[other], indptr[other + 1]):
        share += (1 - _LUMPED) * data[entry] * (indices[entry] == state)
    return float(share)


@inline
def _row(triangle: Triangle, state: int | np.uint64, values: Floats, total: float) -> float:
    indptr, indices, data = triangle
    for entry in range(indptr[state], indptr[state + np.uint64(1)]):
        total += data[entry] * values[indices[entry]]
    return total


@kernel
def _forward(lower: Triangle, values: Floats) -> None:
    for state in range(np.uint64(len(values))):
        values[state] = _row(lower, state, values, values[state])


@kernel
def _backward(upper: Triangle, given: Floats, out: Floats) -> None:
    for count in range(len(out)):
        state = np.uint64(len(out) - 1 - count)
        out[state] = _row(upper, state, out, given[state])


@kernel
def _finish(lower: Triangle, excess: Floats, given: Floats, out: Floats, spare: Floats) -> None:
    for state in range(np.uint64(len(out))):
        spare[state] = _row(lower, state, spare, given[state] + excess[state] * out[state])
        out[state] += spare[state]
