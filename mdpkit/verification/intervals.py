"""This module does interval arithmetic for the language's functions, over columns.

Each result holds the exact one for every point of its arguments, rounding included. A comparison
gives an interval of bools: `lower` where it surely holds, `upper` where it may. Comparisons and
rounding jump, so they have a sound version and a lenient one.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.language.evaluation import arithmetic, lists
from mdpkit.language.evaluation.faults import Fault
from mdpkit.language.evaluation.values import Lists, Value, column, is_list, item_rows, spread, take

DECIMAL_ERROR = 1e-9
"""How far a real may be, relatively, from the decimals or the formula that it was made from."""

_DOUBLES = np.finfo(np.float64)

COMPARISONS = ("<", ">", "<=", ">=", "==", "!=", "between", "close", "in")


@dataclass(frozen=True)
class Interval:
    """A lower and an upper bound, which are values of one shape: numbers, bools or lists."""

    lower: Value
    upper: Value

    def map(self, function: Callable[[Value], Value]) -> Interval:
        """Return the image under a function that never decreases."""
        return Interval(function(self.lower), function(self.upper))

    def take(self, index: Any) -> Interval:
        return self.map(lambda end: take(end, index))

    @property
    def is_numeric(self) -> bool:
        return not is_list(self.lower) and self.lower.dtype.kind != "u"


def as_interval(value: Value | Interval) -> Interval:
    """Return an ordinary value as an interval: a point, but for the rounding in its reals."""
    if isinstance(value, Interval):
        return value
    return Interval(_shifted(value, -DECIMAL_ERROR), _shifted(value, DECIMAL_ERROR))


def _shifted(value: Value, share: float) -> Value:
    """Return `value` with each real moved up by `share` of its magnitude."""
    if isinstance(value, tuple):
        return tuple(_shifted(item, share) for item in value)
    if isinstance(value, Lists):
        pool = None if value.pool is None else _shifted(value.pool, share)
        return Lists(pool, value.starts, value.lengths)
    return value * (1 + share * np.sign(value)) if value.dtype.kind == "f" else value


def outward(lower: Value, upper: Value, margin: Any = _DOUBLES.smallest_subnormal) -> Interval:
    """Round outward. A result that is no number, such as inf - inf, could be any number."""
    if lower.dtype.kind != "f":
        return Interval(lower, upper)
    lower, upper = _shifted(lower, -4 * EPSILON) - margin, _shifted(upper, 4 * EPSILON) + margin
    unknown = np.isnan(lower) | np.isnan(upper)
    return Interval(np.where(unknown, -np.inf, lower)[()], np.where(unknown, np.inf, upper)[()])


def add(*terms: Interval) -> Interval:
    return reduce(lambda x, y: outward(x.lower + y.lower, x.upper + y.upper, 0.0), terms)


def negate(x: Interval) -> Interval:
    return Interval(-x.upper, -x.lower)


def absolute(x: Interval) -> Interval:
    return Interval(np.maximum(np.maximum(x.lower, -x.upper), 0), np.maximum(-x.lower, x.upper))


def by_corners(function: Callable[..., Value], *box: Interval, breaks: Any = False) -> Interval:
    """Apply a function that is monotone in each argument, except in the rows where it `breaks`."""
    corners = [function(*corner) for corner in product(*((x.lower, x.upper) for x in box))]
    lower, upper = reduce(np.minimum, corners), reduce(np.maximum, corners)
    if lower.dtype.kind == "f":
        # An infinite result of finite arguments is only a large one.
        finite = reduce(operator.and_, (np.isfinite(x.lower) for x in box))
        largest = np.where(finite, _DOUBLES.max, np.inf)
        lower = np.where(breaks, np.nan, np.minimum(lower, largest))
        upper = np.maximum(upper, -largest)
    return outward(lower, upper)


def has_zero(x: Interval) -> Value:
    return ~((x.lower > 0) | (x.upper < 0))


def multiply(x: Interval, y: Interval) -> Interval:
    return by_corners(operator.mul, x, y)


def divide(x: Interval, y: Interval) -> Interval:
    return by_corners(operator.truediv, x, y, breaks=has_zero(y))


def power(base: Interval, exponent: Interval) -> Interval:
    """Return a power. At a base of 0, an even one has its minimum and a negative one a pole."""
    breaks = (has_zero(base) & (exponent.lower < 0)) | (
        (base.lower < 0) & (exponent.lower != exponent.upper)
    )
    x = by_corners(np.float_power, base, exponent, breaks=breaks)
    lower: Value = np.where(has_zero(base), np.minimum(x.lower, 0), x.lower)
    return Interval(lower[()], x.upper)


def of_positive(function: np.ufunc, x: Interval) -> Interval:
    """Apply an increasing function, such as `sqrt`, to the part of `x` that is not negative."""
    return by_corners(function, Interval(np.maximum(x.lower, 0), x.upper))


def log(x: Interval, base: Interval | None = None) -> Interval:
    natural = of_positive(np.log, x)
    return natural if base is None else divide(natural, log(base))


def clamp(x: Interval, low: Interval, high: Interval) -> Interval:
    return Interval(
        np.clip(x.lower, low.lower, high.lower), np.clip(x.upper, low.upper, high.upper)
    )


def list_of(*items: Interval) -> Interval:
    return Interval(tuple(item.lower for item in items), tuple(item.upper for item in items))


def items_of(size: int, arguments: tuple[Interval, ...]) -> tuple[Any, Interval]:
    """Return each row's number of items, and all in one column. Several values are one list."""
    whole = list_of(*arguments) if len(arguments) > 1 else arguments[0]
    (lengths, lower), (_, upper) = spread(whole.lower, size), spread(whole.upper, size)
    try:
        items = Interval(lower, upper).map(arithmetic.number)
    except Fault as fault:
        raise fault.through(item_rows(lengths)) from None
    return lengths, items.map(lambda end: column(end, lengths.sum()))


def reduction(
    reducer: Callable[..., Value], prepare: Callable[[Interval], Interval] = lambda x: x
) -> Callable[..., Interval]:
    """Lift a function of lists that never decreases in any item, once `prepare` has run on each."""

    def reduced(size: int, *arguments: Interval) -> Interval:
        lengths, items = items_of(size, arguments)
        return prepare(items).map(lambda end: reducer(size, Lists.packed(end, lengths)))

    return reduced


def list_sum(size: int, *arguments: Interval) -> Interval:
    """Return the sum of each row's items, widened by the rounding of its additions."""
    lengths, items = items_of(size, arguments)
    owner = item_rows(lengths)
    sums = items.map(lambda end: np.bincount(owner, end, size).astype(end.dtype))
    sizes = np.nan_to_num(absolute(items).upper, posinf=0)
    return outward(sums.lower, sums.upper, EPSILON * lengths * np.bincount(owner, sizes, size))


def list_product(size: int, *arguments: Interval) -> Interval:
    lengths, items = items_of(size, arguments)
    starts, result = np.cumsum(lengths) - lengths, as_interval(np.int64(1))
    padded = items.map(lambda end: np.append(end, 1))
    for k in range(lengths.max()):
        result = multiply(result, padded.take(np.where(k < lengths, starts + k, -1)))
    return result


class Arithmetic:
    """Sound interval arithmetic: a result covers every point of its arguments.

    Attributes:
        of_numbers: The functions of integers and reals.
        of_lists: The functions of lists, each of which takes the number of rows first.
    """

    is_lenient = False

    def __init__(self) -> None:
        self.of_numbers: dict[str, Callable[..., Interval]] = {
            "<": self._less,
            ">": lambda x, y: self._less(y, x),
            "<=": self._at_most,
            ">=": lambda x, y: self._at_most(y, x),
            "==": self._equal,
            "!=": lambda x, y: _not(self._equal(x, y)),
            "between": self._between,
            "close": lambda x, y, most: self._at_most(absolute(add(x, negate(y))), most),
            "+": add,
            "neg": negate,
            "*": multiply,
            "/": divide,
            "//": self._floor_divide,
            "%": lambda x, y: add(x, negate(multiply(y, self._floor_divide(x, y)))),
            "**": power,
            "abs": absolute,
            "clamp": clamp,
            "floor": lambda x: self._at_jump(x).map(np.floor),
            "ceil": lambda x: self._at_jump(x).map(np.ceil),
            "round": self._round,
            "sqrt": partial(of_positive, np.sqrt),
            "exp": partial(by_corners, np.exp),
            "log": log,
        }
        self.of_lists: dict[str, Callable[..., Interval]] = {
            "list": lambda size, *items: list_of(*items),
            "in": self._contains,
            "min": reduction(lists.least),
            "max": reduction(lists.greatest),
            "any": reduction(lists.some, self.truth),
            "all": reduction(lists.every, self.truth),
            "sum": list_sum,
            "prod": list_product,
        }

    def truth(self, x: Interval) -> Interval:
        """Return whether `x` counts as true, as any number but 0 does."""
        if not x.is_numeric or x.lower.dtype.kind == "b":
            return x.map(arithmetic.truth)
        return _not(self._equal(x, as_interval(np.int64(0))))

    def _less(self, x: Interval, y: Interval) -> Interval:
        return Interval(x.upper < y.lower, x.lower < y.upper)

    def _at_jump(self, x: Interval, offset: float = 0.0) -> Interval:
        """Return the argument of a step function, which jumps at each integer plus `offset`."""
        return x

    def _at_most(self, x: Interval, y: Interval) -> Interval:
        return _not(self._less(y, x))

    def _between(self, x: Interval, low: Interval, high: Interval) -> Interval:
        above, below = self._at_most(low, x), self._at_most(x, high)
        return Interval(above.lower & below.lower, above.upper & below.upper)

    def _equal(self, x: Interval, y: Interval) -> Interval:
        return self._between(x, y, y)

    def _contains(self, size: int, x: Interval, members: Interval) -> Interval:
        lengths, items = items_of(size, (members,))
        found = self._equal(x.take(item_rows(lengths)), items)
        return found.map(lambda end: lists.some(size, Lists.packed(end, lengths)))

    def _floor_divide(self, x: Interval, y: Interval) -> Interval:
        are_integers = "f" not in (x.lower.dtype.kind, y.lower.dtype.kind)
        if are_integers and not np.any(has_zero(y)):
            return by_corners(operator.floordiv, x, y)
        return self._at_jump(divide(x, y)).map(np.floor)

    def _round(self, x: Interval, digits: Interval | None = None) -> Interval:
        if digits is None:
            return self._at_jump(x, 0.5).map(np.rint)
        scale = by_corners(lambda end: 10.0**end, digits)
        return divide(self._round(multiply(x, scale)), scale)


class LenientArithmetic(Arithmetic):
    """Arithmetic in which two numbers are equal if the error bounds cannot tell them apart.

    So `a <= b` holds at such a tie and `a < b` does not. An unbounded interval ties with nothing.
    """

    is_lenient = True

    def _less(self, x: Interval, y: Interval) -> Interval:
        less = super()._less(x, y)
        is_bounded = np.isfinite(x.upper - x.lower) & np.isfinite(y.upper - y.lower)
        return Interval(less.lower, less.lower | (less.upper & ~is_bounded))

    def _at_jump(self, x: Interval, offset: float = 0.0) -> Interval:
        if x.lower.dtype.kind != "f":
            return x
        first, last = np.ceil(x.lower - offset), np.floor(x.upper - offset)
        return x.map(lambda end: np.where(first == last, first + offset, end)[()])


def _not(holds: Interval) -> Interval:
    return Interval(~holds.upper, ~holds.lower)
