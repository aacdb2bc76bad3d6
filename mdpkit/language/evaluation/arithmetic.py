"""This module does Python's arithmetic on columns, and raises the faults that NumPy ignores."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Ints
from mdpkit.language.evaluation.faults import Fault
from mdpkit.language.evaluation.values import (
    Powers,
    Value,
    holds,
    is_list,
    is_name,
    length,
    require,
    take,
)

ROUNDING = "`//`, `floor`, `ceil` and `round` give integers"

_INTEGERS = 2**63
_MANY_ROWS = 5000
_NO_OVERFLOW = 1e290
"""Adding less than this to a finite double gives a finite one."""
_OVERFLOW = "integer overflow: {} does not fit in 64 bits"


def number(value: Value) -> Value:
    """Return the value as int64 or float64."""
    if is_list(value):
        raise Fault("expected a number, but this is the list {}", take(value, 0))
    kind = value.dtype.kind
    if kind == "u":
        require(~is_name(value), "expected a number, but this is the name `{}`", value)
    return value if kind in "if" else value.astype(np.int64)


def integer(value: Value, what: str, hint: str = ROUNDING) -> Value:
    """Return the value as int64. A real is a fault, whose message calls the value `what`."""
    value = number(value)
    if value.dtype.kind == "f":
        message = f"{what} must be an integer, but this is the real number {{}}"
        # One real makes a whole column real, so a row with a fraction is the likelier cause.
        require(value == np.floor(value), message, value, help=hint)
        if isinstance(value, Powers):
            require(abs(value) <= 2**53, "{} is too large to be an exact integer here", value)
            return np.asarray(value, np.int64)
        raise Fault(message, take(value, 0), help=hint)
    return value


def natural(value: Value, what: str) -> Value:
    """Return the value as an integer that is not negative."""
    count = integer(value, what)
    require(count >= 0, f"{what} cannot be negative, but this is {{}}", count)
    return count


def truth(value: Value) -> Value:
    """Return the value as a bool, by Python's rules. A name is a fault."""
    if is_list(value):
        return length(value) > 0
    if value.dtype.kind == "u":
        message = "expected a condition, but this is the name `{}`"
        hint = "to test for one of several, write `x in {a, b}`"
        require(~is_name(value), message, value, help=hint)
    return value if value.dtype.kind == "b" else value != 0


def finite(value: Value) -> Value:
    """Return a real value. One that has overflowed is a fault."""
    require(np.isfinite(value), "overflow: the result is too large for a real number")
    return value


def magnitude(value: Value) -> int:
    """Return the largest absolute value of an integer in any row."""
    if isinstance(value, np.ndarray):
        return max(int(value.max(initial=0)), -int(value.min(initial=0)))
    return abs(int(value))


def fitted(exact: Any) -> Value:
    """Return Python's integers, one or an array of them, as int64."""
    ok = (exact >= -_INTEGERS) & (exact < _INTEGERS)
    require(ok, _OVERFLOW, "the result")
    return exact.astype(np.int64) if isinstance(exact, np.ndarray) else np.int64(exact)


def _exact(operation: Callable[[Any, Any], Any], *terms: Value) -> Value:
    """Fold integers with a sum or a product; slowly only where it might overflow."""
    if reduce(operation, map(magnitude, terms)) < _INTEGERS:
        return reduce(operation, terms)
    return reduce(lambda a, b: fitted(operation(_python(a), _python(b))), terms)


def _python(value: Value) -> Any:
    return value.astype(object) if isinstance(value, np.ndarray) else value.item()


def without_noise(total: Value, error: Value) -> Value:
    """Zero where a sum is no more than its rounding `error`."""
    noise = abs(total) <= error
    if not isinstance(noise, np.ndarray):
        return np.float64(0) if noise else total
    return total * ~noise + 0.0 if noise.any() else total


def add(*terms: Value) -> Value:
    """Return the sum of numbers. A real sum that is zero but for rounding is zero."""
    terms = tuple(map(number, terms))
    if all(term.dtype.kind == "i" for term in terms):
        return _exact(operator.add, *terms) if terms else np.int64(0)
    reals = [term.astype(np.float64, copy=False) for term in terms]
    total = reduce(operator.add, reals)
    if (rows := _near_zero(total, reals)) is None:
        return _rounded_to_zero(finite(total), reals)
    if len(rows):
        total[rows] = _rounded_to_zero(total[rows], take(tuple(reals), rows))
    return total


def _rounded_to_zero(total: Value, terms: Sequence[Value]) -> Value:
    error = reduce(operator.add, (abs(term) * (len(terms) * EPSILON / 2) for term in terms))
    return without_noise(total, error)


def _near_zero(total: Value, terms: list[Value]) -> Ints | None:
    """Return the rows of a long sum that may be mere rounding, going by one bound for all.

    Where terms cancel, one is no larger than the others together, so it need not be read. The
    result is None if the sum is short, or may have overflowed.
    """
    if not (isinstance(total, np.ndarray) and total.size > _MANY_ROWS):
        return None
    most = sum(max(term.max(), -term.min()) for term in sorted(terms, key=np.size)[:-1])
    if not most < _NO_OVERFLOW:
        return None
    rows: Ints = np.flatnonzero(abs(total) <= 2 * most * len(terms) * EPSILON)
    return rows.compress(total[rows] != 0)


def negate(value: Value) -> Value:
    value = number(value)
    if value.dtype.kind == "f":
        return 0.0 - value
    require(value != -_INTEGERS, _OVERFLOW, "the result")
    return -value


def multiply(*factors: Value) -> Value:
    factors = tuple(map(number, factors))
    if all(factor.dtype.kind == "i" for factor in factors):
        return _exact(operator.mul, *factors) if factors else np.int64(1)
    return finite(reduce(operator.mul, factors[1:], factors[0].astype(np.float64, copy=False)))


def dividing(operation: Callable[[Any, Any], Any]) -> Callable[[Value, Value], Value]:
    """Return `/`, `//` or `%` with checks for division by zero and for overflow."""

    def divide(left: Value, right: Value) -> Value:
        left, right = number(left), number(right)
        require(right != 0, "division by zero")
        result = operation(left, right)
        if result.dtype.kind == "f":
            return finite(result)
        require(result != -_INTEGERS, _OVERFLOW, "the result")
        return result

    return divide


def power(base: Value, exponent: Value) -> Value:
    base, exponent = number(base), number(exponent)
    require((base != 0) | (exponent >= 0), "division by zero: 0 has no negative power")
    real = np.power(base, exponent, dtype=np.float64)
    require(~np.isnan(real), "({}) ** {} is not a real number", base, exponent)
    if base.dtype.kind == "f" or exponent.dtype.kind == "f" or holds(exponent < 0):
        return finite(real)
    if np.any(exponent < 0):
        return finite(real).view(Powers)
    message, hint = _OVERFLOW.format("{} ** {}"), "a real, such as 2.0, may be larger"
    require(abs(real) < _INTEGERS, message, base, exponent, help=hint)
    return np.power(base, exponent)


def absolute(value: Value) -> Value:
    return np.maximum(number(value), negate(value))


def rounding(method: np.ufunc) -> Callable[[Value], Value]:
    """Return `floor`, `ceil` or `rint` as a function that gives integers."""

    def to_integer(value: Value) -> Value:
        value = number(value)
        if value.dtype.kind == "i":
            return value
        require(abs(value) < _INTEGERS, _OVERFLOW, value)
        return np.asarray(method(value), np.int64)[()]

    return to_integer


def round_to(value: Value, digits: Value = None) -> Value:
    if digits is None:
        return rounding(np.rint)(value)
    digits = np.clip(integer(digits, "the number of digits"), -400, 400)
    require((digits >= 0) | (abs(number(value)) < 1e308), "overflow: {} cannot be rounded", value)
    rounded = np.frompyfunc(round, 2, 1)(_python(number(value)), _python(digits))
    return fitted(rounded) if number(value).dtype.kind == "i" else np.float64(rounded)


def clamp(value: Value, low: Value, high: Value) -> Value:
    low, high = number(low), number(high)
    require(low <= high, "`clamp` has its bounds the wrong way round: {} and {}", low, high)
    return np.minimum(np.maximum(number(value), low), high)


def sqrt(value: Value) -> Value:
    require(number(value) >= 0, "sqrt({}) is not a real number", value)
    return np.sqrt(number(value))


def exp(value: Value) -> Value:
    return finite(np.exp(number(value)))


def log(value: Value, base: Value = None) -> Value:
    require(number(value) > 0, "log({}) is not a real number", value)
    natural = np.log(number(value))
    return natural if base is None else dividing(operator.truediv)(natural, log(base))


def lgamma(value: Value) -> Value:
    from scipy.special import gammaln

    result = gammaln(number(value))
    require(np.isfinite(result), "lgamma({}) is not a real number", value)
    return result


def comb(n: Value, k: Value) -> Value:
    n, k = (integer(value, "an argument of `comb`") for value in (n, k))
    require((n >= 0) & (k >= 0), "comb({}, {}) has a negative argument", n, k)
    require(np.minimum(k, n - k) < 64, _OVERFLOW.format("comb({}, {})"), n, k)
    return fitted(np.frompyfunc(math.comb, 2, 1)(_python(n), _python(k)))
