"""What solving a problem gives, before it is put in the user's terms."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from mdpkit.core.types import Floats, Mask


@dataclass(frozen=True, eq=False)
class Answer:
    """`values` within `errors` of the optimum, by state. Any policy of `choices` attains them.

    `choices` is a mask by pair, with none in a fixed state. If `failure` says why the job fell
    short, the bounds still hold, but they are wide.
    """

    values: Floats
    errors: Floats
    choices: Mask
    failure: str | None = None
    iterates: tuple[Answer, ...] = ()
    bias: Floats | None = None

    def lifted(self, lift: Callable[[Answer], Answer]) -> Answer:
        """This answer and its iterates, each taken back to a larger problem by `lift`."""
        return replace(lift(self), iterates=tuple(map(lift, self.iterates)))
