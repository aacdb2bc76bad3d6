"""The language's functions on intervals. Each result holds the exact one, rounding included.

A condition is an interval of bools: `lower` where it surely holds, `upper` where it may.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.language.running import arithmetic
from mdpkit.language.running.values import Lists, Value, is_list, take

AS_WRITTEN = 1e-9
"""How far a real may be, relatively, from the decimals or the formula that it was made from."""

_DOUBLES = np.finfo(np.float64)


@dataclass(frozen=True)
class Interval:
    """Two values of the language that have one shape: numbers, conditions or lists of them."""

    lower: Value
    upper: Value

    def map(self, function: Callable[[Value], Value]) -> Interval:
        """The image under a function that never decreases."""
        return Interval(function(self.lower), function(self.upper))

    def take(self, index: Any) -> Interval:
        return self.map(lambda end: take(end, index))

    @property
    def is_numeric(self) -> bool:
        return not is_list(self.lower) and self.lower.dtype.kind != "u"


def around(value: Value | Interval) -> Interval:
    """An ordinary value as an interval: a point, but for the rounding in its reals."""
    if isinstance(value, Interval):
        return value
    return Interval(_moved(value, -AS_WRITTEN), _moved(value, AS_WRITTEN))


def _moved(value: Value, share: float) -> Value:
    if isinstance(value, tuple):
        return tuple(_moved(item, share) for item in value)
    if isinstance(value, Lists):
        pool = None if value.pool is None else _moved(value.pool, share)
        return Lists(pool, value.starts, value.lengths)
    return value * (1 + share * np.sign(value)) if value.dtype.kind == "f" else value


def outward(lower: Value, upper: Value, margin: Any = _DOUBLES.smallest_subnormal) -> Interval:
    """Room for the rounding of a result. One that is no number, as inf - inf, could be any."""
    if lower.dtype.kind != "f":
        return Interval(lower, upper)
    lower, upper = _moved(lower, -4 * EPSILON) - margin, _moved(upper, 4 * EPSILON) + margin
    unknown = np.isnan(lower) | np.isnan(upper)
    return Interval(np.where(unknown, -np.inf, lower)[()], np.where(unknown, np.inf, upper)[()])


def truth(x: Interval) -> Interval:
    if not x.is_numeric or x.lower.dtype.kind == "b":
        return x.map(arithmetic.truth)
    return Interval((x.lower > 0) | (x.upper < 0), (x.lower != 0) | (x.upper != 0))


def negation(x: Interval) -> Interval:
    holds = truth(x)
    return Interval(~holds.upper, ~holds.lower)


def both(x: Interval, y: Interval) -> Interval:
    return Interval(x.lower & y.lower, x.upper & y.upper)


def _less(x: Interval, y: Interval) -> Interval:
    return Interval(x.upper < y.lower, x.lower < y.upper)


def _at_most(x: Interval, y: Interval) -> Interval:
    return negation(_less(y, x))


def equal(x: Interval, y: Interval) -> Interval:
    return both(_at_most(x, y), _at_most(y, x))


def _add(*terms: Interval) -> Interval:
    return reduce(lambda x, y: outward(x.lower + y.lower, x.upper + y.upper, 0.0), terms)


def _negate(x: Interval) -> Interval:
    return Interval(-x.upper, -x.lower)


def absolute(x: Interval) -> Interval:
    return Interval(np.maximum(np.maximum(x.lower, -x.upper), 0), np.maximum(-x.lower, x.upper))


def _by_corners(function: Callable[..., Value], *box: Interval, breaks: Any = False) -> Interval:
    """A function that is monotone in each argument, except in the rows where it `breaks`."""
    corners = [function(*corner) for corner in product(*((x.lower, x.upper) for x in box))]
    lower, upper = reduce(np.minimum, corners), reduce(np.maximum, corners)
    if lower.dtype.kind == "f":
        # An infinite result of finite arguments is only a large one.
        finite = reduce(operator.and_, (np.isfinite(x.lower) for x in box))
        largest = np.where(finite, _DOUBLES.max, np.inf)
        lower = np.where(breaks, np.nan, np.minimum(lower, largest))
        upper = np.maximum(upper, -largest)
    return outward(lower, upper)


def _has_zero(x: Interval) -> Value:
    return ~truth(x).lower


def multiply(x: Interval, y: Interval) -> Interval:
    return _by_corners(operator.mul, x, y)


def _divide(x: Interval, y: Interval) -> Interval:
    return _by_corners(operator.truediv, x, y, breaks=_has_zero(y))


def _floor_divide(x: Interval, y: Interval) -> Interval:
    if "f" not in (x.lower.dtype.kind, y.lower.dtype.kind) and not np.any(_has_zero(y)):
        return _by_corners(operator.floordiv, x, y)
    return _divide(x, y).map(np.floor)


def _power(base: Interval, exponent: Interval) -> Interval:
    """Around a base of 0, an even power is least inside the interval, and a negative one jumps."""
    breaks = (_has_zero(base) & (exponent.lower < 0)) | (
        (base.lower < 0) & (exponent.lower != exponent.upper)
    )
    x = _by_corners(np.float_power, base, exponent, breaks=breaks)
    lower: Value = np.where(_has_zero(base), np.minimum(x.lower, 0), x.lower)
    return Interval(lower[()], x.upper)


def _of_positive(function: np.ufunc, x: Interval) -> Interval:
    return _by_corners(function, Interval(np.maximum(x.lower, 0), x.upper))


def _log(x: Interval, base: Interval | None = None) -> Interval:
    natural = _of_positive(np.log, x)
    return natural if base is None else _divide(natural, _log(base))


def _round(x: Interval, digits: Interval | None = None) -> Interval:
    if digits is None:
        return x.map(np.rint)
    scale = _by_corners(lambda end: 10.0**end, digits)
    return _divide(multiply(x, scale).map(np.rint), scale)


def _clamp(x: Interval, low: Interval, high: Interval) -> Interval:
    return Interval(
        np.clip(x.lower, low.lower, high.lower), np.clip(x.upper, low.upper, high.upper)
    )


COMPARISONS: dict[str, Callable[..., Interval]] = {
    "<": _less,
    ">": lambda x, y: _less(y, x),
    "<=": _at_most,
    ">=": lambda x, y: _at_most(y, x),
    "==": equal,
    "!=": lambda x, y: negation(equal(x, y)),
    "between": lambda x, low, high: both(_at_most(low, x), _at_most(x, high)),
    "close": lambda x, y, tolerance: _at_most(absolute(_add(x, _negate(y))), tolerance),
}

OF_NUMBERS: dict[str, Callable[..., Interval]] = {
    **COMPARISONS,
    "not": negation,
    "+": _add,
    "neg": _negate,
    "*": multiply,
    "/": _divide,
    "//": _floor_divide,
    "%": lambda x, y: _add(x, _negate(multiply(y, _floor_divide(x, y)))),
    "**": _power,
    "abs": absolute,
    "clamp": _clamp,
    "floor": lambda x: x.map(np.floor),
    "ceil": lambda x: x.map(np.ceil),
    "round": _round,
    "sqrt": lambda x: _of_positive(np.sqrt, x),
    "exp": lambda x: _by_corners(np.exp, x),
    "log": _log,
}
"""Each takes intervals of integers or reals."""
