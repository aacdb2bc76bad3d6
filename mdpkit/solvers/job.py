"""What the caller asked of one solve, and the account of what it has spent."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from mdpkit.core import progress
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.core.workers import Stopped, check_time, time_left
from mdpkit.solvers.problem import Bounds, Problem

if TYPE_CHECKING:
    from mdpkit.solvers.checkpoint import Checkpoint

AnyStage = TypeVar("AnyStage", bound=tuple[Any, ...])


class Unproven(Exception):
    """No accurate answer was proven. `bounds` are the best that were, on the problem at hand."""

    def __init__(self, reason: str, bounds: Bounds | None = None) -> None:
        super().__init__(reason)
        self.bounds = bounds


class Uncertified(Unproven):
    """Everything was tried, and no limit on time or iterations was the cause."""

    def __init__(self, bounds: Bounds | None = None) -> None:
        reason = "doubles cannot certify these values to within `tol`, or to six digits"
        super().__init__(reason, bounds)


@dataclass
class Job:
    """The user's model has `n_states`, and policy iteration starts from its `preferred` pairs."""

    n_states: int = 0
    method: str = "auto"
    tol: float = 1e-6
    max_iterations: float = math.inf
    preferred: Mask | None = None
    iterates: list[Bounds] | None = None
    iterations: int = 0
    methods_used: list[str] = field(default_factory=list)
    activity: str = "solving"
    is_auxiliary: bool = False
    checkpoint: Checkpoint | None = None

    def auxiliary(self, activity: str | None = None, tol: float | None = None) -> Job:
        """Return a job for another problem on the way to this one's, whose work is not counted."""
        activity, tol = activity or self.activity, tol or self.tol
        return Job(self.n_states, tol=tol, activity=activity, is_auxiliary=True)

    @contextmanager
    def tightened(self, share: float) -> Iterator[None]:
        """Ask for only this share of the tolerance, since other errors will be added."""
        tol, self.tol = self.tol, share * self.tol
        try:
            yield
        finally:
            self.tol = tol

    def using(self, method: str) -> None:
        if method not in self.methods_used:
            self.methods_used.append(method)

    def keep(self, values: Floats, policy: Ints) -> None:
        if self.iterates is not None:
            self.iterates.append(Bounds.unknown(values.copy(), policy.copy()))

    def spend(
        self,
        iterations: int,
        values: Floats | Callable[[], Floats] | None,
        done: float | None = None,
    ) -> None:
        """Count iterations that are about to run, or raise `Stopped` with the latest `values`.

        Where those are costly to list, `values` is a function that returns them.
        """
        values = None if self.is_auxiliary else values
        latest: Callable[[], Any] = values if callable(values) else lambda: values
        if self.checkpoint and values is not None:
            self.checkpoint.note(lambda: [latest()])
        if self.iterations + iterations > self.max_iterations:
            raise Stopped(f"max_iterations={self.max_iterations} was reached", latest())
        if time_left() < 0:
            check_time(latest())
        self.iterations += iterations
        progress.report(self.activity, done)

    def resumed(self, problem: Problem, values: Floats | None) -> Floats | None:
        """Return where a run of a method starts: at what the checkpoint has, or at `values`."""
        saved = self.checkpoint and self.checkpoint.next_run()
        if saved and len(saved[0]) == problem.n_states and np.isfinite(saved[0]).all():
            return np.where(problem.decided, problem.terminal_values, saved[0])
        return values

    def resumed_stage(self, final: AnyStage) -> AnyStage:
        """Return the stage of a horizon that the checkpoint has, or else the `final` one."""
        saved = self.checkpoint and self.checkpoint.next_run()
        kind: Callable[..., AnyStage] = type(final)
        return kind(int(saved[0]), *saved[1:]) if saved else final

    def keep_stage(self, stage: tuple[Any, ...]) -> None:
        if self.checkpoint:
            self.checkpoint.note(lambda: stage)
