"""Van der Vorst's BiCGSTAB.

SciPy's takes its inner products from BLAS, whose threads make it tens of times slower as soon
as another program is using a core.
"""

from collections.abc import Callable

import numpy as np

from mdpkit.core.types import Floats
from mdpkit.solvers.job import Job


def bicgstab(
    apply: Callable[[Floats], Floats], given: Floats, share: float, rounds: int, job: Job
) -> Floats | None:
    """An x that leaves only `share` of `given - apply(x)`, if `rounds` are enough to find one."""
    solution, residual, direction = np.zeros_like(given), given.copy(), given.copy()
    shadow, overlap = given, _dot(given, given)
    goal = share**2 * overlap
    for _ in range(rounds):
        job.spend(0, None)
        image = apply(direction)
        step = overlap / _dot(shadow, image)
        solution += step * direction
        residual -= step * image
        if _dot(residual, residual) <= goal:
            return solution
        smoothed = apply(residual)
        weight = _dot(smoothed, residual) / _dot(smoothed, smoothed)
        solution += weight * residual
        residual -= weight * smoothed
        if not (length := _dot(residual, residual)) > goal:
            return solution if np.isfinite(length) else None
        previous, overlap = overlap, _dot(shadow, residual)
        if abs(overlap) < 1e-12 * length:
            # The shadow has stopped seeing the residual, so start afresh from here.
            shadow, direction, overlap = residual.copy(), residual.copy(), length
        else:
            direction -= weight * image
            direction *= overlap / previous * step / weight
            direction += residual
    return None


def _dot(first: Floats, second: Floats) -> np.float64:
    return np.float64(np.einsum("i,i", first, second))
