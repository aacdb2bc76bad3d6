"""What a policy is judged by. With `minimize=True`, a model's rewards are costs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from mdpkit.core.arguments import float_array, real_number, state_mask, whole_number
from mdpkit.core.types import freeze
from mdpkit.errors import Diagnostic, MdpError, ModelError


@dataclass(frozen=True, eq=False)
class Objective:
    """The base of the five objectives. `str` gives the words of a `.mdp` file.

    Among them, `written` stands for the array `target` or `final`.
    """

    minimize: bool = field(default=False, kw_only=True)
    written: str = field(default="...", kw_only=True, repr=False)

    @property
    def sign(self) -> float:
        """The factor that turns the model's rewards and values into ones to maximize."""
        return -1.0 if self.minimize else 1.0

    def for_states(self, n_states: int) -> Self:
        """This objective with its arrays checked and given one entry for each state."""
        return self

    def _term(self) -> str:
        return type(self).__name__.lower()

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
    """The expected discounted sum. A discount of 1 means `Total`."""

    discount: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "discount", real_number("the discount", self.discount, 0, 1))

    def _term(self) -> str:
        return f"discounted({self.discount!r})"


@dataclass(frozen=True, eq=False)
class Total(Objective):
    """The limit of the expected sum, which may be infinite. A free loop is worth 0."""

    discount = 1.0


@dataclass(frozen=True, eq=False)
class Horizon(Objective):
    """The sum over `n` steps, plus `final[s]` for ending them in a state that is not terminal."""

    n: int
    discount: float = 1.0
    final: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", whole_number("the horizon", self.n))
        object.__setattr__(self, "discount", real_number("the discount", self.discount, 0, 1))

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
        return f"horizon({self.n}{discount}{final})"


@dataclass(frozen=True, eq=False)
class Average(Objective):
    """The long-run gain of a step, state by state. A terminal state has gain 0."""


@dataclass(frozen=True, eq=False)
class Reach(Objective):
    """The chance of ever being in `target`: a mask, or state numbers. A model holds the mask."""

    target: Any

    def for_states(self, n_states: int) -> Self:
        target = state_mask("the target", self.target, n_states)
        freeze(target)
        return replace(self, target=target)

    def _term(self) -> str:
        return f"reach({self.written})"


def check_objective(objective: object) -> None:
    if not isinstance(objective, Objective):
        message = f"expected an objective such as Discounted(0.9) or Average(), not {objective!r}"
        mend = f"words go to `load`, as in `mdpkit.load(path, objective={objective!r})`"
        raise MdpError(Diagnostic(message, help=mend if isinstance(objective, str) else None))
    if not isinstance(objective.minimize, bool | np.bool_):
        raise MdpError(f"minimize must be True or False, not {objective.minimize!r}")
