"""Each distribution here takes the number of rows and its arguments, and lists its outcomes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mdpkit import limits
from mdpkit.core.grouping import number_rows, sums_by
from mdpkit.core.rows import EPSILON, LEAST_PROBABILITY, SUM_TOLERANCE
from mdpkit.core.source import Place
from mdpkit.core.types import Ints
from mdpkit.language.evaluation import arithmetic, masses
from mdpkit.language.evaluation.arithmetic import natural, number
from mdpkit.language.evaluation.faults import Fault, blaming
from mdpkit.language.evaluation.values import (
    Lists,
    Value,
    column,
    columns_of,
    holds,
    item_rows,
    length,
    repeat,
    require,
    spread,
    take,
)


class Drawn(NamedTuple):
    """An entry for each outcome that is possible: its row, its value and its probability."""

    rows: Ints
    values: Value
    probabilities: Value


def as_probability(value: Value) -> Value:
    """Return the value as a real. One outside 0..1 is a fault."""
    probability = np.asarray(number(value), np.float64)[()]
    ok = (probability >= 0) & (probability <= 1 + SUM_TOLERANCE)
    require(ok, "a probability must be between 0 and 1, but this is {}", value)
    return probability


def require_whole(total: Value, subject: str = "the probabilities") -> None:
    """Raise a fault unless a `total` of probabilities is 1, within the tolerance."""
    try:
        require(abs(total - 1) <= SUM_TOLERANCE, f"{subject} sum to {{}}, not 1", total)
    except Fault as fault:
        if abs(fault.values[0] - 1) < 0.011:
            fault.help = "if they were rounded, write them as fractions, such as 1/3"
        raise


def without_rounding(probabilities: list[Value]) -> list[Value]:
    """Check that probabilities sum to 1, and scale them where that sum is visibly off."""
    total = sum(probabilities[1:], probabilities[0])
    if holds(abs(total - 1) <= len(probabilities) * EPSILON):
        return probabilities
    require_whole(total)
    return [probability / total for probability in probabilities]


def _scaled(drawn: Drawn, totals: Value) -> Drawn:
    """Return `drawn` with each row's probabilities summing to 1 but for their own rounding."""
    if abs(totals - 1).max() <= EPSILON:
        return drawn
    is_off = abs(totals - 1) > sums_by(drawn.rows, None, len(totals)) * EPSILON
    divisors = np.where(is_off, totals, 1).take(drawn.rows)
    return drawn._replace(probabilities=drawn.probabilities / divisors)


def remainder(*probabilities: Value) -> Value:
    """Return what these probabilities leave of 1."""
    rest = arithmetic.add(np.float64(1), *(-probability for probability in probabilities))
    require(rest >= -SUM_TOLERANCE, "the probabilities sum to {} without `else`", 1 - rest)
    return np.maximum(rest, 0)


def _outcomes(items: Value, size: int) -> tuple[Ints, Value]:
    lengths, values = spread(items, size, limits.OUTCOMES, "one step")
    return item_rows(lengths), values


def _uniform(size: int, items: Value) -> Drawn:
    require(length(items) > 0, "there is nothing to draw from: this range or list is empty")
    rows, values = _outcomes(items, size)
    return Drawn(rows, values, take(1 / length(items), rows))


def _indices(size: int, items: Value, check: Callable[[Value], Value]) -> tuple[Drawn, Value]:
    """Return each index of a list whose item is not 0, and the sum of each row's items."""
    rows, entries = _outcomes(items, size)
    with blaming(rows):
        weights = column(check(entries), len(rows))
    lengths = column(length(items), size)
    kept = np.flatnonzero(weights)
    indices = kept - (np.cumsum(lengths) - lengths)[rows[kept]]
    return Drawn(rows[kept], indices, weights[kept]), np.bincount(rows, weights, size)


def _categorical(size: int, probabilities: Value) -> Drawn:
    drawn, totals = _indices(size, probabilities, as_probability)
    require_whole(totals)
    return _scaled(drawn, totals)


def _weighted(size: int, weights: Value) -> Drawn:
    def weight(value: Value) -> Value:
        require(number(value) >= 0, "a weight cannot be negative, but this is {}", value)
        return number(value)

    drawn, totals = _indices(size, weights, weight)
    require(arithmetic.finite(totals) > 0, "the weights are all 0")
    return drawn._replace(probabilities=drawn.probabilities / totals[drawn.rows])


def _table_row(size: int, probabilities: Value, first: Value, places: Sequence[Place]) -> Drawn:
    """Draw as `categorical` does, but let a fault point at the table's row number `first`."""
    try:
        drawn, totals = _indices(size, probabilities, as_probability)
        require_whole(totals, "the probabilities of this state and action")
    except Fault as fault:
        fault.at = places[take(first, 0 if fault.rows is None else fault.rows[0])]
        raise
    return _scaled(drawn, totals)


def _counts(
    size: int, low: Value, high: Value, mass: Callable[..., Value], *arguments: Value
) -> Drawn:
    """Draw from `low..high`. `mass(k, *arguments)` is computed once for rows that agree.

    The range must be exactly the support: a mass of 0 is taken for underflow, and stays possible.
    """
    low, count = column(low, size), column(arithmetic.add(high, -low, np.int64(1)), size)
    firsts, numbers = number_rows([low, count, *columns_of(arguments)], size)
    rows, values = _outcomes(Lists(None, low, count), size)
    if is_distinct := len(firsts) == size:
        firsts, kinds, each = np.arange(size), rows, values
    else:
        kinds, each = _outcomes(Lists(None, low[firsts], count[firsts]), len(firsts))
    columns = (
        np.broadcast_to(repeat(take(a, firsts), count[firsts]), len(each)) for a in arguments
    )
    probabilities = np.maximum(mass(each, *columns), LEAST_PROBABILITY)
    totals = sums_by(kinds, probabilities, len(firsts))
    probabilities = _scaled(Drawn(kinds, each, probabilities), totals).probabilities
    if is_distinct:
        return Drawn(rows, values, probabilities)
    shifts = np.cumsum(count[firsts]) - count[firsts] - low[firsts]
    return Drawn(rows, values, probabilities.take(shifts[numbers].repeat(count) + values))


def _success_and_failure(probability: Value) -> tuple[Value, Value]:
    """Return the probabilities of success and of failure."""
    success = as_probability(probability)
    return np.minimum(success, 1), remainder(success)


def _binomial(size: int, trials: Value, probability: Value) -> Drawn:
    n, (p, q) = natural(trials, "the number of trials"), _success_and_failure(probability)
    return _counts(size, n * (q == 0), n * (p > 0), masses.binomial, n, p, q)


def _poisson(size: int, rate: Value, most: Value) -> Drawn:
    def mass(k: Ints, rate: Value, most: Value) -> Any:
        # Rows that differ only in their `max` share the masses below it.
        firsts, numbers = number_rows([k, rate], len(k)) if is_varied else (None, k)
        known = (k[firsts], rate[firsts]) if is_varied else (np.arange(k.max() + 1), rate[:1])
        probabilities, last = masses.poisson(*known).take(numbers), np.flatnonzero(k == most)
        probabilities[last] = masses.poisson_tail(k[last], rate[last])
        return probabilities

    most = natural(most, "`max`")
    require(number(rate) >= 0, "a rate cannot be negative, but this is {}", rate)
    rate, is_varied = number(rate).astype(np.float64), isinstance(rate, np.ndarray)
    return _counts(size, np.int64(0), most * (rate > 0), mass, rate, most)


def _geometric(size: int, probability: Value, most: Value) -> Drawn:
    def mass(k: Ints, p: Value, q: Value, most: Value) -> Any:
        return q**k * np.where(k == most, 1.0, p)

    most, (p, q) = natural(most, "`max`"), _success_and_failure(probability)
    return _counts(size, most * (p == 0), most * (q > 0), mass, p, q, most)


def _negative_binomial(size: int, successes: Value, probability: Value, most: Value) -> Drawn:
    from scipy.special import betainc, betaln, xlogy

    def mass(k: Ints, n: Value, p: Value, q: Value, most: Value) -> Any:
        ways = -betaln(n + 1, k + 1) - np.log(n + k + 1)
        probabilities = np.exp(ways + xlogy(n, p) + xlogy(k, q)) * (n / (n + k))
        last = k == most
        probabilities[last] = np.where(k[last] > 0, betainc(k[last], n[last], q[last]), 1.0)
        return probabilities

    n, most, (p, q) = (
        _positive(successes, "`n`"),
        natural(most, "`max`"),
        _success_and_failure(probability),
    )
    return _counts(size, most * (p == 0), most * (q > 0), mass, n, p, q, most)


def _positive(value: Value, what: str) -> Value:
    require(number(value) > 0, f"{what} must be above 0, but this is {{}}", value)
    return number(value) * 1.0


def _discretized(
    size: int, items: Value, least: float, tails: Callable[..., Any], *arguments: Value
) -> Drawn:
    """Draw a real above `least`, and land on the nearest of `items`.

    `tails(x, *arguments)` gives the probabilities below and above `x`. A cell's probability is a
    difference of the smaller ones, which keeps its digits. Rows that agree share the work.
    """
    require(length(items) > 0, "there is nothing to land on: this range or list is empty")
    firsts, numbers = number_rows(columns_of((items, *arguments)), size)
    kinds, points = _outcomes(take(items, firsts), len(firsts))
    with blaming(firsts[kinds]):
        points = column(number(points), len(kinds))
    if not ((points[1:] >= points[:-1]) | (kinds[1:] != kinds[:-1])).all():
        points = points[np.lexsort((points, kinds))]
    counts = column(length(take(items, firsts)), len(firsts))
    starts = np.cumsum(counts) - counts
    edges = points / 2
    edges[:-1] += edges[1:]
    edges[starts + counts - 1] = np.inf
    own = (repeat(take(each, firsts), counts) for each in arguments)
    below, above = tails(np.maximum(edges, least), *own)
    with blaming(firsts[kinds]):
        require(np.isfinite(below + above), "this distribution's arguments are too large")
    rises, falls = np.diff(below, prepend=0.0), -np.diff(above, prepend=1.0)
    rises[starts], falls[starts] = below[starts], 1 - above[starts]
    probabilities = np.maximum(np.where(below < 0.5, rises, falls), LEAST_PROBABILITY)
    # The cells that lie wholly below `least` come first.
    skipped = np.add.reduceat(edges <= least, starts, dtype=np.int64)
    cells = Lists(None, (starts + skipped)[numbers], (counts - skipped)[numbers])
    rows, entries = _outcomes(cells, size)
    return Drawn(rows, points.take(entries), probabilities.take(entries))


def _normal_tails(x: Value, mean: Value, deviation: Value) -> tuple[Value, Value]:
    from scipy.special import ndtr

    is_below, tail = x < mean, ndtr(-np.abs((x - mean) / deviation))
    rest = 1 - tail
    return np.where(is_below, tail, rest), np.where(is_below, rest, tail)


def _normal(size: int, mean: Value, deviation: Value, items: Value) -> Drawn:
    return _discretized(
        size, items, -np.inf, _normal_tails, number(mean), _positive(deviation, "`sd`")
    )


def _lognormal(size: int, mu: Value, sigma: Value, items: Value) -> Drawn:
    def tails(x: Value, mu: Value, sigma: Value) -> tuple[Value, Value]:
        return _normal_tails(np.log(x), mu, sigma)

    return _discretized(size, items, 0.0, tails, number(mu), _positive(sigma, "`sigma`"))


def _gamma(size: int, shape: Value, scale: Value, items: Value) -> Drawn:
    from scipy.special import gammainc, gammaincc

    def tails(x: Value, shape: Value, scale: Value) -> tuple[Value, Value]:
        return gammainc(shape, x / scale), gammaincc(shape, x / scale)

    arguments = _positive(shape, "the shape"), _positive(scale, "the scale")
    return _discretized(size, items, 0.0, tails, *arguments)


def _exponential(size: int, rate: Value, items: Value) -> Drawn:
    def tails(x: Value, rate: Value) -> tuple[Value, Value]:
        return -np.expm1(-rate * x), np.exp(-rate * x)

    return _discretized(size, items, 0.0, tails, _positive(rate, "the rate"))


DISTRIBUTIONS: dict[str, Callable[..., Drawn]] = {
    "uniform": _uniform,
    "categorical": _categorical,
    "weighted": _weighted,
    "table row": _table_row,
    "binomial": _binomial,
    "poisson": _poisson,
    "geometric": _geometric,
    "negative_binomial": _negative_binomial,
    "normal": _normal,
    "lognormal": _lognormal,
    "gamma": _gamma,
    "exponential": _exponential,
}
"""`bernoulli` is missing because it lowers to `chance`."""
