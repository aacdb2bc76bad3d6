"""How small errors must be, and how small residuals are likely to make them so."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats
from mdpkit.solvers.problem import Problem

SIX_DIGITS = 1e-6
"""The relative error beyond which an answer is refused, if it is beyond `tol` too."""

UNCERTIFIED = "doubles cannot certify these values to six digits"

TINY = 1e-280
"""Values below this get its absolute accuracy, which leaves room above underflow."""

ROUNDING = 4 * EPSILON
"""The relative residual that rounding alone can keep up."""

EXACT = 16 * EPSILON
"""The relative residual asked of a direct solve."""


@dataclass(frozen=True, eq=False)
class Tolerance:
    """An allowance by state: `relative * min(|value|, 1)`, but at least `floor` and rounding."""

    floor: float | Floats
    relative: float = 0.0

    @classmethod
    def of(cls, problem: Problem, level: float, values: Floats | None = None) -> Tolerance:
        """`level` for values of 1 or more, and as many digits for smaller ones.

        With rewards of one sign that holds for each state; else for the largest value.
        """
        if problem.sign:
            return cls(level * TINY, level)
        size = np.abs(problem.payoffs if values is None else values).max()
        return cls(level * min(max(float(size), TINY), 1.0))

    def at(self, values: Floats, rounding: float = ROUNDING) -> Floats:
        allowed: Floats = np.abs(values)
        least = np.maximum(allowed * rounding, self.floor) if rounding else self.floor
        np.minimum(allowed, 1.0, out=allowed)
        allowed *= self.relative
        return np.maximum(allowed, least, out=allowed)

    def between(self, least: float, most: float) -> tuple[float, float]:
        """The extremes of the allowance over values from `least` to `most`."""
        smallest, largest = max(least, -most, 0.0), max(-least, most)
        floors = self._floor_range
        low = max(floors[0], self.relative * min(smallest, 1.0), ROUNDING * smallest)
        high = max(floors[1], self.relative * min(largest, 1.0), ROUNDING * largest)
        return low, high

    @cached_property
    def _floor_range(self) -> tuple[float, float]:
        return float(np.min(self.floor)), float(np.max(self.floor))


def excess(problem: Problem, values: Floats, errors: Floats, tol: float) -> float:
    """By what factor the errors exceed what `tol` asks for; at most 1 means that they meet it."""
    tolerance = Tolerance.of(problem, tol / 2, values)
    if errors.max() <= (least := tolerance.between(values.min(), values.max())[0]) <= tol:
        return float(errors.max() / least)
    factor = float(np.max(errors / tolerance.at(values, rounding=0)))
    return np.inf if np.isnan(factor) else factor


def is_acceptable(problem: Problem, values: Floats, errors: Floats, tol: float) -> bool:
    """Whether errors that doubles cannot bring down to `tol` still leave six digits."""
    sizes = np.abs(values)
    if problem.sign:
        allowed = np.maximum(Tolerance.of(problem, tol).at(values), SIX_DIGITS * sizes)
    else:
        allowed = np.maximum(tol, SIX_DIGITS * sizes.max())
    return bool(np.isfinite(sizes).all() and (errors <= allowed).all())
