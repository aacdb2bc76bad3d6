"""The floating-point model behind every proven bound.

Each operation has a relative error of at most half a `unit`, apart from underflow, and so a sum of
k products is off by at most about k / 2 units of the sum of their absolute values (Higham, Accuracy
and Stability of Numerical Algorithms, chapter 3). The constants here are rounded generously up,
which also covers the terms of second order and the rounding of the bounds themselves.
"""

import decimal
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats
from mdpkit.solvers.problem import Bounds, Problem, Reals

UNDERFLOW = 1e-300
"""This is more than all that the products of one row can lose by being too small for a double."""

BIAS_ROUNDING = 1e-9
"""The bias may miss its equation by this share of the numbers in it. No bound rests on that."""


class ResidualRounding(NamedTuple):
    """The error of the residual `r + g * sum(p * d) - (1 - g) * v`, over k differences d.

    It is at most `(per_entry * k + per_row) * g * sum(p * abs(d))`, plus `per_term` times the
    absolute values of the two other terms. `per_entry` has 2 units for the row's deviation from
    sum 1, which is a relative error because the terms are differences, and 1/2 for the summation.
    """

    per_entry: Any
    per_row: Any
    per_term: Any

    @classmethod
    def of(cls, problem: Problem, unit: Any = EPSILON) -> "ResidualRounding":
        return cls(3 * unit, 4 * unit + type(unit)(problem.probability_error), 3 * unit)


def backup_rounding(problem: Problem) -> float:
    """Return the error of `r + g * P @ v` in doubles, relative to `abs(result) + P @ abs(v)`."""
    return problem.operator.rounding + problem.probability_error + 3 * EPSILON


def precision_of(values: Reals) -> AbstractContextManager[Any]:
    """Return a context that computes in the precision of `values`, and gives its unit."""
    if values.dtype == object:
        return in_digits(max(30, *(len(x.as_tuple().digits) for x in convert(values, values))))
    return nullcontext(EPSILON if values.dtype == float else np.finfo(values.dtype).eps)


@contextmanager
def in_digits(digits: int) -> Iterator[Decimal]:
    """Compute with decimals of so many digits, which never underflow, and yield their unit."""
    context = decimal.Context(digits, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
    with decimal.localcontext(context):
        yield Decimal(10) ** (1 - digits)


def convert(numbers: Any, like: Reals) -> Any:
    """Return doubles, exactly, in the type of `like`."""
    if like.dtype == object:
        return np.frompyfunc(Decimal, 1, 1)(numbers)
    return numbers if like.dtype == np.float64 else like.dtype.type(numbers)


def round_up(numbers: Reals) -> Floats:
    """Return the least doubles that are not below `numbers`."""
    if numbers.dtype == np.float64:
        return numbers
    nearest = numbers.astype(float)
    return np.where(nearest >= numbers, nearest, np.nextafter(nearest, np.inf))


def round_down(numbers: Reals) -> Floats:
    """Return the greatest doubles that are not above `numbers`."""
    if numbers.dtype == np.float64:
        return numbers
    nearest = numbers.astype(float)
    return np.where(nearest <= numbers, nearest, np.nextafter(nearest, -np.inf))


def shifted(bounds: Bounds, shift: Floats, error: Floats | float) -> Bounds:
    """Return bounds in doubles on the sum of the values and a `shift` that is known to `error`."""
    lower, upper = round_down(bounds.lower), round_up(bounds.upper)
    sizes = np.nan_to_num(np.abs([lower, upper]), posinf=0).max(axis=0) * (
        np.abs(shift) + error > 0
    )
    margin = error + 2 * EPSILON * (np.abs(shift) + error + sizes)
    return Bounds(
        bounds.values + shift, lower + shift - margin, upper + shift + margin, bounds.policy
    )


def errors_of(bounds: Bounds) -> Floats:
    """Return, by state, how far `values` can be from any number within the bounds.

    A value that equals both its bounds is exact, even if it is infinite.
    """
    values, lower, upper = bounds.values, round_down(bounds.lower), round_up(bounds.upper)
    errors: Floats = upper - values
    np.maximum(errors, values - lower, out=errors)
    errors *= 1 + 2 * EPSILON
    if np.isnan(errors.max()):
        is_exact = (lower == values) & (values == upper)
        return np.where(is_exact, 0.0, np.where(np.isnan(errors), np.inf, errors))
    return errors
