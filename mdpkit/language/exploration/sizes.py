"""How large a model has grown, or is going to, beside the limits on that."""

from __future__ import annotations

from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from mdpkit import limits
from mdpkit.core.types import Ints
from mdpkit.errors import listed
from mdpkit.language.evaluation.space import Keys
from mdpkit.language.evaluation.world import World
from mdpkit.language.exploration.expansion import Expander

_LIMITS = limits.STATES, limits.PAIRS, limits.TRANSITIONS

_SAMPLE = 64

_HUGE = 10_000
"""Transitions of one state, from which a whole sample takes a noticeable time."""

MARGIN = 1.5
"""A model is refused from an estimate only if that is this many times the limit."""


class Size(NamedTuple):
    states: int = 0
    pairs: int = 0
    transitions: int = 0

    def plus(self, others: Iterable[Size]) -> Size:
        return Size(*map(sum, zip(self, *others, strict=True)))

    def check(self, expander: Expander, is_estimate: bool = False) -> None:
        """Raise the expander's refusal if this is past a limit."""
        for limit, count in zip(_LIMITS, self, strict=True):
            if count > limit.value * (MARGIN if is_estimate else 1):
                notes = self._drivers(limit, expander.world, "its" if is_estimate else "its first")
                estimate = (f"by an estimate it has at least {count:.1e}",) * is_estimate
                raise expander.refusal(limit, limit.error("the model", notes=(*estimate, *notes)))

    def check_estimate(self, expander: Expander, keys: Keys) -> None:
        """Raise `LimitError` if a sample of `keys` shows that they would go far past a limit."""
        if len(keys) < 64 * _SAMPLE:
            return
        sample, found = keys[spread_sample(len(keys), _SAMPLE)], Size()
        # Where steps are huge, a few of them settle it.
        for part in np.split(
            sample, [_SAMPLE // 16] if self.transitions > _HUGE * self.states else []
        ):
            found = found.plus([Size(len(part), *expander.count(part))])
            total = self.plus([Size(*(count * len(keys) // _SAMPLE for count in found))])
            total.check(expander, is_estimate=True)

    def would_fit(self, states: int) -> bool:
        """Would so many states like these be within the limits?"""
        shares = (count / max(limit.value, 1) for limit, count in zip(_LIMITS, self, strict=True))
        return max(shares) * min(states, 2**62) <= self.states

    def _drivers(self, limit: limits.Limit, world: World, whose: str) -> tuple[str, ...]:
        if limit is limits.STATES:
            variables = sorted(world.space.variables.values(), key=lambda each: -each.size)
            sizes = [f"`{each.name}` ({_rounded(each.size)})" for each in variables]
            return (f"the variables with the most values are {listed(sizes, 3)}",)
        note = f"{whose} {self.states:,} states have about {self.pairs / self.states:,.0f} actions"
        if limit is limits.TRANSITIONS:
            note += f" of {self.transitions / self.pairs:,.0f} next states"
        return (f"{note} each",)


def spread_sample(size: int, count: int) -> Ints:
    """Return a number from each of `count` stretches below `size`. A stride may hit a pattern."""
    return ((np.arange(count) + np.random.default_rng(0).random(count)) / count * size).astype(int)


def _rounded(count: int) -> str:
    return f"{count:,}" if count < 10**12 else f"{Decimal(count):.1e}"
