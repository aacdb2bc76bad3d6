"""This module shrinks a failing setting to one with small, round numbers that fails too.

Hypothesis shrinks only what it drew itself, and most failures show at the defaults or a corner.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from mdpkit.language import EvaluatedParameter
from mdpkit.verification.ranges import Ranges, Setting, bounds, coarsest_digits

_MAX_TRIES = 500
_NEAREST = 10
"""So many of the simplest numbers are all tried, since a failure need not be monotone."""


def shrink(ranges: Ranges, setting: Setting, fails: Callable[[Setting], bool]) -> Setting:
    """Change one number at a time to a simpler one, for as long as the setting still fails."""
    tried: set[str] = set()

    def still_fails(candidate: Setting) -> bool:
        if repr(candidate) in tried or len(tried) >= _MAX_TRIES:
            return False
        tried.add(repr(candidate))
        return ranges.admits(candidate) and fails(candidate)

    def improved(setting: Setting, parameter: EvaluatedParameter) -> Setting | None:
        values = _simpler(setting[parameter.name], *bounds(ranges.under(setting, parameter)))
        return next(filter(still_fails, ({**setting, parameter.name: v} for v in values)), None)

    before = None
    while setting != before:
        before = setting
        for parameter in ranges.free:
            while simpler := improved(setting, parameter):
                setting = simpler
    return setting


def _simpler(value: Any, low: Any, high: Any) -> Iterator[Any]:
    """Yield simpler values, simplest first: inside the range, then rounder, then nearer to 0."""
    if isinstance(value, list):
        for k, item in enumerate(value):
            yield from ([*value[:k], each, *value[k + 1 :]] for each in _simpler(item, low, high))
        return
    first = coarsest_digits(low, high)
    grids = range(first, first + 4) if isinstance(low, float) else [0]

    def complexity(number: Any) -> tuple[Any, ...]:
        decimals = sum(round(number, digits) != number for digits in grids)
        return not low <= number <= high, decimals * (number not in (low, high)), abs(number)

    origin, near = (min(max(number, low), high) for number in (0, value))
    numbers = {type(low)(x) for digits in grids for x in _candidates(origin, near, digits)}
    inside = (number for number in {low, high, *numbers} if low <= number <= high)
    yield from sorted((x for x in inside if complexity(x) < complexity(value)), key=complexity)


def _candidates(origin: float, value: float, digits: int) -> Iterator[float]:
    """Return numbers with these decimals: next to `origin`, then ever closer to `value`."""
    scale = 10**digits
    first, last = round(origin * scale), math.floor(value * scale)
    steps = [first + k for k in range(-_NEAREST, _NEAREST + 1)] + [last + 1]
    steps += [
        last - int((last - first) / 2**k) for k in range(1, abs(last - first).bit_length() + 1)
    ]
    return (round(step / scale, digits) if digits else step for step in steps)
