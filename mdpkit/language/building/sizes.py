"""How large a model has grown, beside the limits on that."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from mdpkit import limits
from mdpkit.language.building.pieces import Piece

_LIMITS = limits.STATES, limits.PAIRS, limits.TRANSITIONS


class Size(NamedTuple):
    states: int = 0
    pairs: int = 0
    transitions: int = 0

    def plus(self, pieces: Iterable[Piece]) -> Size:
        sizes = ((len(each.keys), len(each.rewards), len(each.targets)) for each in pieces)
        return Size(*map(sum, zip(self, *sizes, strict=True)))

    def check(self) -> None:
        for limit, count in zip(_LIMITS, self, strict=True):
            limit.check(count, "the model")

    def share(self) -> float:
        """How much of the nearest limit this is."""
        return max(count / max(limit.value, 1) for limit, count in zip(_LIMITS, self, strict=True))

    def would_fit(self, states: int) -> bool:
        """Would so many states like these be within the limits?"""
        return self.share() * min(states, 2**62) <= self.states
