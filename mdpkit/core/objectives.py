"""This module defines the optimality criteria, and `OBJECTIVES`, the one registry of them.

Code outside this module reads an objective's `Traits`, or looks its `kind` up in a table. It does
not test the objective's class.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from mdpkit.core.arguments import float_array, real_number, state_mask, whole_number
from mdpkit.core.types import freeze
from mdpkit.errors import Diagnostic, MdpError, ModelError


class Traits:
    """What can be asked of every objective, with the answers of a plain undiscounted sum."""

    kind: ClassVar[str]
    """The objective's name in a `.mdp` file, and its key in `OBJECTIVES`."""
    is_average: ClassVar[bool] = False
    """Whether a value is a long-run gain."""
    is_probability: ClassVar[bool] = False
    """Whether a value is the probability of reaching `target`, so that rewards do not count."""
    discount: float = 1.0
    target: Any = None
    """The mask of the states in which the objective ends an episode, if there are any."""
    final: Any = None
    """The value of each state once `steps` steps have been taken, unless that is 0."""
    logit: float | None = None
    """The scale t of logit choice, under which a maximum becomes `t * log(sum(exp(q / t)))`."""
    must_arrive: ClassVar[bool] = False
    """Whether a value is infinite unless `target` is reached almost surely."""
    takes_constraints: ClassVar[bool] = False
    """Whether `subject to` applies, as long as there is neither a horizon nor logit choice."""

    @property
    def steps(self) -> int | None:
        """The number of steps that count, or None if there is no horizon."""
        return None

    @property
    def never(self) -> float | None:
        """Where a policy must arrive, the infinity that one is worth if it may not."""
        return None

    @property
    def is_total(self) -> bool:
        """Whether a value is a sum of rewards with neither a discount nor a horizon."""
        is_sum = not (self.is_average or self.is_probability)
        return is_sum and self.discount == 1 and self.steps is None


@dataclass(frozen=True, eq=False)
class Objective(Traits):
    """An optimality criterion. With `minimize=True`, a model's rewards are costs.

    `str` gives the words of a `.mdp` file, in which `written` stands for `target` or `final`.
    """

    minimize: bool = field(default=False, kw_only=True)
    written: str = field(default="...", kw_only=True, repr=False)

    @property
    def sign(self) -> float:
        """The factor that turns the model's rewards and values into ones to maximize."""
        return -1.0 if self.minimize else 1.0

    def for_states(self, n_states: int) -> Self:
        """Return this objective with its arrays checked and given one entry for each state."""
        return self

    def map_arrays(self, change: Callable[[Any], Any]) -> Self:
        """Return this objective with `change` applied to each array that goes by state."""
        arrays = {"target": self.target, "final": self.final}
        return replace(self, **{name: change(a) for name, a in arrays.items() if a is not None})

    def with_steps(self, steps: int) -> Self:
        """Return this objective with another number of steps to go. It must have a horizon."""
        raise NotImplementedError

    def _term(self) -> str:
        return self.kind

    def _check_logit(self) -> None:
        if self.logit is None:
            return
        object.__setattr__(self, "logit", real_number("logit", self.logit, -math.inf))
        if self.logit <= 0:
            raise MdpError(f"logit must be above 0, not {self.logit!r}")
        if self.is_total:
            raise MdpError("logit choice needs a discount below 1, or a horizon")

    def _logit_term(self) -> str:
        return "" if self.logit is None else f", logit={self.logit!r}"

    def __str__(self) -> str:
        return f"{'minimize' if self.minimize else 'maximize'} {self._term()}"

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and all(
            np.array_equal(value, vars(other)[name])
            for name, value in vars(self).items()
            if name != "written"
        )

    def __hash__(self) -> int:
        return hash((type(self), self.minimize))


@dataclass(frozen=True, eq=False)
class Discounted(Objective):
    """The expected discounted sum.

    Args:
        discount: From 0 to 1. A discount of 1 means `Total`.
        logit: The scale t of logit choice: the maximum over actions is `t * log(sum(exp(q / t)))`.
        minimize: Whether the model's rewards are costs, to be made small.

    Raises:
        MdpError: An argument is out of its range, or `logit` goes with a discount of 1.
    """

    kind = "discounted"
    takes_constraints = True
    # A `field` hides the default in `Traits`. mkdocstrings would show an empty one as a default.
    discount: float = field(kw_only=False)
    logit: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "discount", real_number("the discount", self.discount, 0, 1))
        self._check_logit()

    def _term(self) -> str:
        return f"discounted({self.discount!r}{self._logit_term()})"


@dataclass(frozen=True, eq=False)
class Total(Objective):
    """The limit of the expected sum, which may be infinite. A free loop is worth 0.

    Args:
        minimize: Whether the model's rewards are costs, to be made small.
    """

    kind = "total"
    takes_constraints = True


@dataclass(frozen=True, eq=False)
class Horizon(Objective):
    """The expected sum over a fixed number of steps.

    Args:
        n: The number of steps.
        discount: From 0 to 1, and 1 by default.
        final: The value of ending those steps in a state that is not terminal: a number, or one
            for each state.
        logit: The scale of logit choice, as for `Discounted`.
        minimize: Whether the model's rewards are costs, to be made small.

    Raises:
        MdpError: An argument is out of its range.
    """

    kind = "horizon"
    n: int
    discount: float = 1.0
    final: Any = None
    logit: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", whole_number("the horizon", self.n))
        object.__setattr__(self, "discount", real_number("the discount", self.discount, 0, 1))
        self._check_logit()

    @property
    def steps(self) -> int:
        return self.n

    def with_steps(self, steps: int) -> Self:
        return replace(self, n=steps)

    def for_states(self, n_states: int) -> Self:
        if self.final is None:
            return self
        final = float_array("final", self.final)
        if final.shape not in ((), (n_states,)) or not np.isfinite(final).all():
            raise ModelError(f"final must be a finite number for each of the {n_states} states")
        return replace(self, final=np.broadcast_to(final, n_states))

    def _term(self) -> str:
        discount = f", discount={self.discount!r}" if self.discount < 1 else ""
        final = "" if self.final is None else f", final={self.written}"
        return f"horizon({self.n}{discount}{final}{self._logit_term()})"


@dataclass(frozen=True, eq=False)
class Average(Objective):
    """The long-run gain per unit of time, state by state. A terminal state has gain 0.

    Args:
        minimize: Whether the model's rewards are costs, to be made small.
    """

    kind = "average"
    is_average = True
    takes_constraints = True


@dataclass(frozen=True, eq=False)
class _Targeted(Objective):
    """An objective that ends an episode in `target`, which is a mask or state numbers."""

    target: Any = field(kw_only=False)

    def for_states(self, n_states: int) -> Self:
        target = state_mask("the target", self.target, n_states)
        freeze(target)
        return replace(self, target=target)


@dataclass(frozen=True, eq=False)
class Reach(_Targeted):
    """The probability of being in a target state. Rewards do not count.

    Args:
        target: A mask, or state numbers.
        within: The most steps that it may take. By default there is no limit.
        minimize: Whether to make the probability small.

    Raises:
        MdpError: `within` is no whole number.
    """

    kind = "reach"
    is_probability = True
    takes_constraints = True
    within: int | None = None

    def __post_init__(self) -> None:
        if self.within is not None:
            object.__setattr__(self, "within", whole_number("within", self.within))

    @property
    def steps(self) -> int | None:
        return self.within

    def with_steps(self, steps: int) -> Self:
        return replace(self, within=steps)

    def _term(self) -> str:
        within = "" if self.within is None else f", within={self.within}"
        return f"reach({self.written}{within})"


@dataclass(frozen=True, eq=False)
class Arrival(_Targeted):
    """The expected sum until a target is reached. A policy that may never arrive is the worst.

    Args:
        target: A mask, or state numbers.
        never_is_inf: Whether such a policy is worth `inf` under either sense, as in PRISM's
            `R=? [F c]`.
        minimize: Whether the model's rewards are costs, to be made small.
    """

    kind = "arrival"
    must_arrive = True
    never_is_inf: bool = False

    @property
    def never(self) -> float:
        return math.inf if self.never_is_inf or self.minimize else -math.inf

    def _term(self) -> str:
        return f"arrival({self.written})"


OBJECTIVES: dict[str, type[Objective]] = {
    each.kind: each for each in (Discounted, Total, Horizon, Average, Reach, Arrival)
}


@dataclass(frozen=True)
class Constraint:
    """A limit on `totals()[name]`, for `MDP.constraints`.

    Args:
        name: One of the model's amounts.
        bound: The limit.
        at_most: True for an upper limit, and False for a lower one.

    Raises:
        MdpError: `bound` is no finite number.
    """

    name: str
    bound: float
    at_most: bool = True

    def __post_init__(self) -> None:
        bound = real_number(f"the bound on `{self.name}`", self.bound, -math.inf)
        object.__setattr__(self, "bound", bound)

    @property
    def sign(self) -> float:
        """The factor that turns the amount and the bound into those of an upper limit."""
        return 1.0 if self.at_most else -1.0

    def __str__(self) -> str:
        return f"{self.name} {'<=' if self.at_most else '>='} {self.bound:.12g}"


def check_objective(objective: Any) -> None:
    """Refuse an object whose class is not in `OBJECTIVES`. A subclass could mean anything."""
    if not isinstance(objective, Objective):
        message = f"expected an objective such as Discounted(0.9) or Average(), not {objective!r}"
        hint = f"words go to `load`, as in `mdpkit.load(path, objective={objective!r})`"
        raise MdpError(Diagnostic(message, help=hint if isinstance(objective, str) else None))
    if type(objective) not in OBJECTIVES.values():
        known = ", ".join(each.__name__ for each in OBJECTIVES.values())
        message = f"there is no solver for the objective class {type(objective).__name__}"
        raise MdpError(Diagnostic(message, help=f"the objectives are {known}"))
    if not isinstance(objective.minimize, bool | np.bool_):
        raise MdpError(f"minimize must be True or False, not {objective.minimize!r}")
