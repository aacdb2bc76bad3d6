"""What the caller asked of one solve, and the account of what it has spent."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field

from mdpkit.core import progress
from mdpkit.core.types import Floats, Ints, Mask


class Stopped(Exception):
    """A limit was reached. `values` are the latest, if the method had any."""

    def __init__(self, reason: str, values: Floats | None = None) -> None:
        super().__init__(reason)
        self.values = values


@dataclass
class Job:
    """The user's model has `n_states`, and policy iteration starts from its `preferred` pairs."""

    n_states: int = 0
    method: str = "auto"
    tol: float = 1e-6
    max_iterations: float = math.inf
    deadline: float = math.inf
    preferred: Mask | None = None
    iterates: list[tuple[Floats, Ints]] | None = None
    iterations: int = 0
    methods_used: list[str] = field(default_factory=list)
    activity: str = "solving"
    is_aside: bool = False
    stubborn: set[int] = field(default_factory=set)
    """The sizes of the chains on which iteration has failed, in this job or one aside from it."""

    def aside(self, activity: str = "proving the bound") -> Job:
        """A job for work beside the method's own: it shares the deadline, but is not counted."""
        return Job(
            self.n_states,
            tol=self.tol,
            deadline=self.deadline,
            activity=activity,
            is_aside=True,
            stubborn=self.stubborn,
        )

    def using(self, method: str) -> None:
        if method not in self.methods_used:
            self.methods_used.append(method)

    def keep(self, values: Floats, policy: Ints) -> None:
        if self.iterates is not None:
            self.iterates.append((values.copy(), policy.copy()))

    def spend(self, iterations: int, values: Floats | None, done: float | None = None) -> None:
        """Count iterations that are about to be run, if the limits leave room for them."""
        if self.iterations + iterations > self.max_iterations:
            raise self.stopped(f"max_iterations={self.max_iterations} was reached", values)
        if time.monotonic() > self.deadline:
            raise self.stopped("the time limit was reached", values)
        self.iterations += iterations
        progress.report(self.activity, done)

    def stopped(self, reason: str, values: Floats | None) -> Stopped:
        """The values of a job aside are those of some other problem, so they are not passed on."""
        return Stopped(reason, None if self.is_aside else values)
