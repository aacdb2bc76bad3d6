"""The accuracy that an answer must have, and the residual tolerance that is likely to give it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats
from mdpkit.solvers.problem import TINY, Problem

SIX_DIGITS = 1e-6
"""The relative error beyond which an answer is refused, if it is beyond `tol` too."""

ROUNDING = 4 * EPSILON
"""The relative residual that rounding alone can keep up."""

EXACT = 16 * EPSILON
"""The relative residual that is asked of a direct solve."""

Criterion: TypeAlias = Callable[[Problem, Floats, Floats, float], bool]
"""Whether a problem's values have small enough errors, for a `tol`."""


@dataclass(frozen=True, eq=False)
class Tolerance:
    """An allowance by state: `relative * min(abs(value), 1)`, but at least `floor` and rounding."""

    floor: float | Floats
    relative: float = 0.0

    @classmethod
    def of(cls, problem: Problem, level: float, values: Floats | None = None) -> Tolerance:
        """Allow `level` for values of 1 or more, and ask as many digits of smaller ones.

        With payoffs of one sign that holds for each state, and else for the largest value.
        """
        if problem.sign:
            return cls(level * problem.least_size, level)
        size = problem.scale if values is None else float(np.abs(values).max())
        return cls(level * min(max(size, TINY), 1.0))

    @property
    def is_exact(self) -> bool:
        """Whether it allows no more than a direct solve leaves."""
        return max(self.relative, self._floor_range[1]) <= EXACT

    def at(self, values: Floats, rounding: float = ROUNDING) -> Floats:
        allowed: Floats = np.abs(values)
        least = np.maximum(allowed * rounding, self.floor) if rounding else self.floor
        np.minimum(allowed, 1.0, out=allowed)
        allowed *= self.relative
        return np.maximum(allowed, least, out=allowed)

    def between(self, least: float, most: float) -> tuple[float, float]:
        """Return the extremes of the allowance over values from `least` to `most`."""
        smallest, largest = max(least, -most, 0.0), max(-least, most)
        floors = self._floor_range
        low = max(floors[0], self.relative * min(smallest, 1.0), ROUNDING * smallest)
        high = max(floors[1], self.relative * min(largest, 1.0), ROUNDING * largest)
        return low, high

    @cached_property
    def _floor_range(self) -> tuple[float, float]:
        floor = self.floor
        return (floor.min(), floor.max()) if isinstance(floor, np.ndarray) else (floor, floor)


def excess(problem: Problem, values: Floats, errors: Floats, tol: float) -> float:
    """Return the factor by which the errors miss the aim: half of `tol`, relative below 1."""
    aim, worst = Tolerance.of(problem, tol / 2, values), errors.max()
    if worst <= (least := aim.between(values.min(), values.max())[0]) <= tol:
        return float(worst / least)
    factor = float(np.max(errors / aim.at(values, rounding=0)))
    return np.inf if np.isnan(factor) else factor


def meets_aim(problem: Problem, values: Floats, errors: Floats, tol: float) -> bool:
    return excess(problem, values, errors, tol) <= 1


def is_acceptable(problem: Problem, values: Floats, errors: Floats, tol: float) -> bool:
    """Whether each error is within `tol`, or else leaves six digits of a value beyond doubles."""
    return bool(errors.max() <= tol) or _has_six_digits(problem, values, errors, tol)


def has_relative_accuracy(problem: Problem, values: Floats, errors: Floats, tol: float) -> bool:
    """Whether the errors are acceptable, and small values of one sign have their digits too."""
    floor = Tolerance.of(problem, tol).at(values) if problem.sign else tol
    return _has_six_digits(problem, values, errors, floor)


def _has_six_digits(
    problem: Problem, values: Floats, errors: Floats, floor: Floats | float
) -> bool:
    sizes = np.where(np.isinf(values), 0.0, np.abs(values))
    allowed = np.maximum(floor, SIX_DIGITS * (sizes if problem.sign else sizes.max()))
    return bool((errors <= allowed).all())
