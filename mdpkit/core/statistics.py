"""How far a mean of samples may be from the truth."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mdpkit.core.types import Floats

CONFIDENCE = 0.95


def margin_of_error(samples: NDArray[Any]) -> Floats:
    """Half the width of Student's interval for the mean along axis 0; NaN for one sample."""
    from scipy.special import stdtrit

    if (n := len(samples)) == 1:
        return np.full(samples.shape[1:], np.nan)
    with np.errstate(invalid="ignore"):
        deviation = samples.std(axis=0, ddof=1)
    return np.asarray(stdtrit(n - 1, (1 + CONFIDENCE) / 2) * deviation / n**0.5)
