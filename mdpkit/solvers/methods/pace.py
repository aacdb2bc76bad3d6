"""Watching a residual fall, to tell how far along a method is and whether it will get there."""

import math
from dataclasses import dataclass, field


@dataclass
class Pace:
    """`history` holds, for each round, the log of how many times too large the residual was."""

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
    def fall(self) -> float:
        """What a round has taken off the log, over the latter half of those so far."""
        span = self.rounds // 2
        return (self.history[-1 - span] - self.history[-1]) / max(span, 1)

    @property
    def rounds_left(self) -> float:
        """The rounds still needed at that rate."""
        return self.history[-1] / self.fall if self.fall > 0 else math.inf
