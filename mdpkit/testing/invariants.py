"""This module defines `Invariant`, and the assertions that the three `*_laws` modules make.

An assertion compares values by state. Its failure names the worst state and both sides.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mdpkit.core.arguments import whole_number
from mdpkit.core.mdp import MDP, check_model
from mdpkit.core.objectives import Arrival, Average, Discounted, Horizon, Objective, Reach, Total
from mdpkit.core.results import Solution
from mdpkit.core.types import Floats
from mdpkit.errors import MdpError, SolveError
from mdpkit.solvers import solve

_ALL = (Discounted, Total, Horizon, Average, Reach, Arrival)

_MAX_FLATTENED = 1_000_000
"""A factored model with more transitions than this is checked on a sample of its rows."""

ROUNDING = 1e-10
"""The share of the largest number in a check that its own arithmetic may be off by."""


@dataclass(frozen=True)
class Invariant:
    """A law that holds of every model, or of every optimum.

    Attributes:
        name: Its key in `INVARIANTS`.
        law: A function of the model or the solution, and of a random generator.
        objectives: The classes that it applies to. `Discounted(1)` counts as `Total`.
        cheap: Whether it costs a few backups. The others solve again, learn, or build a graph.
        of_solution: Whether `law` takes a solution.
        needs_matrix: Whether it is only for models whose transitions fit in one matrix.
        needs_plain: Whether it is only for models without constraints, logit choice and durations.
        needs_stationary: Whether it is only for objectives that have no horizon.
    """

    name: str
    law: Callable[[Any, np.random.Generator], None]
    objectives: tuple[type[Objective], ...] = _ALL
    cheap: bool = False
    of_solution: bool = True
    needs_matrix: bool = False
    needs_plain: bool = True
    needs_stationary: bool = False

    def applies_to(self, mdp: MDP) -> bool:
        """Return whether the law is about the objective of `mdp`, and can be checked on it.

        Args:
            mdp: The model, with its objective.
        """
        objective = mdp.objective
        is_total = objective.kind == Discounted.kind and objective.is_total
        kinds = [each.kind for each in self.objectives]
        is_plain = not mdp.constraints and objective.logit is None and mdp.durations is None
        if self.needs_plain and not is_plain:
            return False
        if self.needs_stationary and objective.steps is not None:
            return False
        fits = not self.needs_matrix or has_matrix(mdp)
        return fits and (Total.kind if is_total else objective.kind) in kinds

    def check(self, subject: MDP | Solution, *, seed: int = 0) -> None:
        """Check the law.

        Args:
            subject: A solution, or a model, which is solved first if the law needs that.
            seed: Laws of all values or all policies are tried on random ones, which it decides.

        Raises:
            AssertionError: The law fails.
            MdpError: It does not apply, or the model cannot be solved.
        """
        mdp = subject.mdp if isinstance(subject, Solution) else subject
        check_model(mdp)
        if not self.applies_to(mdp):
            raise MdpError(f'"{self.name}" does not apply to `{mdp.objective}` on this model')
        rng = np.random.default_rng(whole_number("the seed", seed))
        if self.of_solution and not isinstance(subject, Solution):
            subject = solve(mdp)
        try:
            self.law(subject if self.of_solution else mdp, rng)
        except Violation as violation:
            violation.add_note(f'This breaks the invariant "{self.name}".')
            raise
        except SolveError as error:
            if has_no_limit(error):
                message = f"a model or policy that must have values has none: {error}"
                raise Violation(message) from None
            raise


def invariant(name: str, *objectives: type[Objective], **options: bool) -> Callable[..., Invariant]:
    """Return a decorator that makes a law an `Invariant`; without `objectives`, of all of them."""
    return lambda law: Invariant(name, law, objectives or _ALL, **options)


def has_matrix(mdp: MDP) -> bool:
    """Return whether the model is flat, or small enough to be multiplied out."""
    return mdp.operator.is_flat or mdp.operator.flat_size <= _MAX_FLATTENED


def has_no_limit(error: SolveError) -> bool:
    """Return whether the error says that a total has no limit, and not that a proof fell short."""
    return error.lower is None


class Violation(AssertionError):
    """A check failed in the state whose number is `state`."""

    def __init__(self, message: str, state: int | None = None) -> None:
        super().__init__(message)
        self.state = state


def rounding(*terms: Any) -> float:
    """Return an allowance for arithmetic on numbers as large as the finite ones among these."""
    sizes = (np.max(np.abs(term), initial=0, where=np.isfinite(term)) for term in terms)
    return ROUNDING * float(max(sizes))


def assert_close(mdp: MDP, left: Any, right: Any, allowed: Any, message: str) -> None:
    """Assert that the sides differ by at most `allowed`. An infinity is close only to itself.

    `message` has a `{}` for each side.
    """
    with np.errstate(invalid="ignore"):
        _assert_small(mdp, np.abs(left - right) - allowed, left, right, message)


def assert_at_most(mdp: MDP, left: Any, right: Any, allowed: Any, message: str) -> None:
    """Assert that `left` exceeds `right` by at most `allowed`."""
    with np.errstate(invalid="ignore"):
        _assert_small(mdp, left - right - allowed, left, right, message)


def assert_no_better(mdp: MDP, left: Any, right: Any, allowed: Any, message: str) -> None:
    """Assert that `left` is at most `right` or, if the model minimizes, at least."""
    with np.errstate(invalid="ignore"):
        _assert_small(mdp, mdp.objective.sign * (left - right) - allowed, left, right, message)


def _assert_small(mdp: MDP, excess: Floats, left: Any, right: Any, message: str) -> None:
    excess = np.where(left == right, 0.0, excess)
    if not (excess <= 0).all():
        state = int(excess.argmax())
        sides = (f"{np.broadcast_to(side, excess.shape)[state]:.12g}" for side in (left, right))
        raise Violation(f"in state {mdp.names.describe(state)}, {message.format(*sides)}", state)
