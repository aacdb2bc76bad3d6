"""The sizes past which mdpkit refuses a job. An environment variable raises each of them."""

import os
from dataclasses import dataclass

from mdpkit.errors import Diagnostic, LimitError, MdpError, Span


@dataclass(frozen=True)
class Limit:
    """A ceiling on the number of `unit`, which the environment `variable` replaces."""

    unit: str
    variable: str
    default: int

    @property
    def value(self) -> int:
        setting = os.environ.get(self.variable, str(self.default))
        try:
            return int(float(setting))
        except (ValueError, OverflowError):
            raise MdpError(f"{self.variable} must be a number, not {setting!r}") from None

    def check(self, count: float, subject: str, span: Span | None = None) -> None:
        """Refuse `subject`, a phrase such as "this map", if it has too many of the unit."""
        if count > self.value:
            message = f"{subject} has more than {self.value:,} {self.unit}"
            mend = f"to raise the limit, set the environment variable {self.variable}"
            raise LimitError(Diagnostic(message, span, help=mend))


STATES = Limit("states", "MDPKIT_MAX_STATES", 20_000_000)
PAIRS = Limit("state-action pairs", "MDPKIT_MAX_PAIRS", 100_000_000)
