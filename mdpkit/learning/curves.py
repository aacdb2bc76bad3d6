"""Learning curves: the mean over runs, its confidence band, and what an optimal policy gets."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mdpkit.core.arguments import whole_number
from mdpkit.core.statistics import margin_of_error
from mdpkit.core.tables import Columns, Tabular
from mdpkit.core.types import Floats, Ints, freeze

CUMULATIVE = "cumulative reward"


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
    """A `measure`, which people call `title`, `at` some steps or episodes, counted from 1.

    A point by episode is the mean of all episodes since the last point. `low` and `high` bound the
    mean over runs with 95% confidence, by Student's t; with one run they are NaN.
    """

    measure: str
    title: str
    at: Ints
    mean: Floats
    low: Floats
    high: Floats
    optimum: Floats

    def __post_init__(self) -> None:
        freeze(self.at, self.mean, self.low, self.high, self.optimum)

    @classmethod
    def of(
        cls, measure: str, title: str, samples: NDArray[Any], optimum: Floats, points: int | None
    ) -> Curve:
        """From `samples` (runs, n) and `optimum` (n,), at no more than `points` of the n."""
        n = len(optimum)
        points = n if points is None else min(n, whole_number("points", points, 1))
        edges = np.arange(points + 1) * n // points
        samples, optimum = (
            y[..., edges[1:] - 1]
            if measure == CUMULATIVE
            else np.add.reduceat(y, edges[:-1], axis=-1) / np.diff(edges)
            for y in (samples, optimum)
        )
        mean, margin = samples.mean(axis=0), margin_of_error(samples)
        return cls(measure, title, edges[1:], mean, mean - margin, mean + margin, optimum)

    @property
    def unit(self) -> str:
        return "step" if self.measure == CUMULATIVE else "episode"

    def columns(self) -> Columns:
        return {
            self.unit: self.at,
            self.measure.replace(" ", "_"): self.mean,
            "low": self.low,
            "high": self.high,
            "optimum": self.optimum,
        }
