"""Each rule's interval holds the exact result for every point of its arguments, and little else."""

import math
import operator
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from mdpkit.language.evaluation import budget
from mdpkit.verification.intervals import Arithmetic, Interval

OF_NUMBERS, OF_LISTS = Arithmetic().of_numbers, Arithmetic().of_lists


def decimal(x):
    return Decimal(x.numerator) / x.denominator


EXACT = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "+": operator.add,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": lambda x, y: decimal(x) ** decimal(y),
    "log": lambda x, y: decimal(x).ln() / decimal(y).ln(),
    "min": lambda x, y: min(x, y),
    "max": lambda x, y: max(x, y),
    "neg": lambda x: -x,
    "abs": lambda x: abs(x),
    "floor": lambda x: math.floor(x),
    "ceil": lambda x: math.ceil(x),
    "round": lambda x: round(x),
    "sqrt": lambda x: decimal(x).sqrt(),
    "exp": lambda x: decimal(x).exp(),
    "between": lambda x, low, high: low <= x <= high,
    "close": lambda x, y, tolerance: abs(x - y) <= tolerance,
    "clamp": lambda x, low, high: min(max(x, low), high),
    "sum": lambda x, y, z: x + y + z,
    "prod": lambda x, y, z: x * y * z,
    "any": lambda x, y, z: any((x, y, z)),
    "all": lambda x, y, z: all((x, y, z)),
}
NUMBERS = [0, 1, -1, 2, -2, 3, 0.1, -0.1, 0.3, 0.5, 1 / 3, -2.5, 7.7, 1e-9]
ROWS = 600


@pytest.mark.parametrize("name", EXACT)
def test_the_exact_result_is_inside(name):
    exact, rng = EXACT[name], np.random.default_rng(0)
    arity = exact.__code__.co_argcount if hasattr(exact, "__code__") else 2
    points = rng.choice(NUMBERS, (arity, ROWS))
    below, above = rng.choice([0, 0, 1e-7, 0.6, 3], (2, arity, ROWS)) * (np.arange(ROWS) % 2)
    boxes = [Interval(*ends) for ends in zip(points - below, points + above, strict=True)]
    with budget.fresh():
        result = OF_NUMBERS[name](*boxes) if name in OF_NUMBERS else OF_LISTS[name](ROWS, *boxes)
    widths = []
    for row, point in enumerate(points.T.tolist()):
        try:
            value = exact(*map(Fraction, point))
        except ArithmeticError:
            continue
        lower, upper = result.lower.item(row), result.upper.item(row)
        assert lower <= value <= upper, (point, [box.take(row) for box in boxes])
        if row % 2 == 0 and math.isfinite(value):
            widths.append((upper - lower) / (1 + abs(float(value))))
    assert np.median(widths) < 1e-13
