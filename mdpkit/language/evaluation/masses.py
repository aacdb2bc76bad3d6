"""This module computes Poisson and binomial probabilities to a small relative error.

It follows Loader, "Fast and accurate computation of binomial probabilities" (2000). SciPy's Poisson
law subtracts log-gammas, which leaves nine digits at a rate of a million, and importing
`scipy.stats` takes longer than compiling most models. All arguments are columns that broadcast.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats, Ints

_FEW = 56
"""Up to this many trials, each binomial coefficient is an exact double."""

_STIRLING_RATIOS = np.array([math.factorial(n) / n**n * math.exp(n) for n in range(_FEW + 1)])


def poisson(k: Ints, rate: Floats) -> Any:
    """Return the probability of the count `k`."""
    return np.exp(-_deviance(k, rate)) / _stirling_ratio(k)


def poisson_tail(k: Ints, rate: Floats) -> Floats:
    """Return the probability of `k` or more.

    Of the two sides, the one whose terms fall off is summed.
    """
    above = k > rate
    count = np.where(above, k, k - 1)
    term = np.where(count < 0, 0.0, poisson(np.maximum(count, 0), rate))
    total = term.copy()
    while (term > total * (EPSILON / 1024)).any():
        term *= np.where(above, rate / (count + 1), np.where(count > 0, count / rate, 0.0))
        count += np.where(above, 1, -1)
        total += term
    return np.where(above, total, 1 - total)


def binomial(k: Ints, n: Ints, p: Floats, q: Floats) -> Any:
    """Return the probability of `k` successes in `n` trials, where `q` is `1 - p`.

    With few trials this is the plain product, which keeps 1/4 exact.
    """
    masses, few = np.zeros(len(k)), slice(None) if n.max() <= _FEW else np.flatnonzero(n <= _FEW)
    powers = p[few] ** k[few] * q[few] ** (n - k)[few]
    masses[few] = _pascal()[n[few], k[few]] * powers * (powers >= np.finfo(float).tiny)
    hard = np.flatnonzero(masses == 0)
    k, n, p, q = k[hard], n[hard], p[hard], q[hard]
    masses[hard] = poisson(k, n * p) * poisson(n - k, n * q) * _stirling_ratio(n)
    return masses


@cache
def _pascal() -> Floats:
    return np.array([[math.comb(n, k) for k in range(_FEW + 1)] for n in range(_FEW + 1)], float)


def _stirling_ratio(n: Ints) -> Any:
    """Return `n! / (n / e)**n`."""
    if (count := int(np.max(n, initial=0)) + 1) < np.size(n):
        return _stirling_ratio(np.arange(count)).take(n)
    many = np.maximum(n, _FEW).astype(float)
    square = many * many
    series = (1 / 12 - (1 / 360 - (1 / 1260 - 1 / 1680 / square) / square) / square) / many
    by_series = np.sqrt(2 * np.pi * many) * np.exp(series)
    return np.where(n > _FEW, by_series, _STIRLING_RATIOS.take(n, mode="clip"))


def _deviance(k: Ints, mean: Floats) -> Any:
    """Return `k log(k / mean) + mean - k`."""
    excess = k - mean
    logs = np.where(2 * k < mean, np.log(k / mean), np.log1p(excess / mean))
    return np.where(k > 0, k * logs, 0.0) - excess
