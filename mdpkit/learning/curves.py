"""Learning curves: the mean over runs, its confidence band, and what an optimal policy gets."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mdpkit.core.statistics import margin_of_error
from mdpkit.core.tables import Columns, Tabular
from mdpkit.core.types import Floats, freeze


@dataclass(frozen=True)
class Estimate:
    """A mean over runs, and half the width of its confidence interval."""

    mean: float
    margin: float = 0.0

    @classmethod
    def of(cls, samples: NDArray[Any]) -> Estimate:
        return cls(float(samples.mean()), float(margin_of_error(samples)))

    def __str__(self) -> str:
        """Four digits of the mean, and the margin if it shows in as many."""
        if not 1e-4 <= abs(self.mean) < 1e15:
            return f"{self.mean:.4g}" + (f" ± {self.margin:.2g}" if self.margin > 0 else "")
        decimals = max(0, 3 - math.floor(math.log10(abs(self.mean))))
        if round(self.margin, decimals) > 0:
            return f"{self.mean:,.{decimals}f} ± {self.margin:,.{decimals}f}"
        return f"{self.mean:,.4g}" if decimals else f"{self.mean:,.0f}"


@dataclass(frozen=True, eq=False)
class Curve(Tabular):
    """A `measure` at each `unit` (step or episode), counted from 1. `title` names it for people.

    `low` and `high` bound the mean with 95% confidence, by Student's t; one run gives NaN.
    """

    measure: str
    title: str
    unit: str
    mean: Floats
    low: Floats
    high: Floats
    optimum: Floats

    def __post_init__(self) -> None:
        freeze(self.mean, self.low, self.high, self.optimum)

    @classmethod
    def of(cls, measure: str, title: str, unit: str, samples: NDArray[Any], best: Floats) -> Curve:
        """From `samples` (runs, points)."""
        mean, margin = samples.mean(axis=0), margin_of_error(samples)
        return cls(measure, title, unit, mean, mean - margin, mean + margin, best)

    def columns(self) -> Columns:
        return {
            self.unit: np.arange(1, len(self.mean) + 1),
            self.measure.replace(" ", "_"): self.mean,
            "low": self.low,
            "high": self.high,
            "optimum": self.optimum,
        }
