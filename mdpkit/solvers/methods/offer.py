"""What a method gives back."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from mdpkit.core.types import Floats


class Offer(NamedTuple):
    """Values by state, and whether their residuals are as small as was asked.

    A method that can find weights for the proof at little cost offers those too, on demand.
    """

    values: Floats
    settled: bool = True
    weights: Callable[[], Iterator[Floats]] = lambda: iter(())
