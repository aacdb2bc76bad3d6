"""What a method returns, and how its convergence is watched."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from mdpkit.core.types import Floats, Ints


class MethodResult(NamedTuple):
    """Values by state, and whether their residuals are within the tolerance.

    A method adds what it has found on the way: a greedy `policy`; that the values are that policy's
    own, up to rounding; a bound on every `residual`; and a cheap way to a Lyapunov function, which
    may fail.
    """

    values: Floats
    converged: bool = True
    policy: Ints | None = None
    is_exact: bool = False
    residual: float | None = None
    lyapunov: Callable[[], Floats | None] | None = None


class NearlyImproper(Exception):
    """Sweeps have stalled at `values`, which may rest on policies that take 1e30 steps to end."""

    def __init__(self, values: Floats) -> None:
        self.values = values


class SlowMixing(Exception):
    """Sweeps have not made the residuals alike, in a problem that `may_be_multichain`."""


@dataclass
class Convergence:
    """`history` holds, for each round, the log of the residual in units of the tolerance."""

    history: list[float] = field(default_factory=list)

    def record(self, factor: float) -> None:
        self.history.append(math.log(max(factor, 1.0)) if factor < math.inf else math.inf)

    @property
    def rounds(self) -> int:
        return len(self.history)

    @property
    def done(self) -> float | None:
        """The share of the way that is behind."""
        if not self.history or not 0 < self.history[0] < math.inf:
            return None
        return max(0.0, 1 - self.history[-1] / self.history[0])

    @property
    def rate(self) -> float:
        """What a round has taken off the log, over the latter half of those so far."""
        span = self.rounds // 2
        return (self.history[-1 - span] - self.history[-1]) / max(span, 1)

    @property
    def rounds_left(self) -> float:
        """The rounds that are still needed at that rate."""
        return self.history[-1] / self.rate if self.rate > 0 else math.inf
