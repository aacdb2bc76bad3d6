"""This module turns the samples of several runs into a learning curve with a confidence band."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mdpkit.analysis.statistics import margin_of_error, median_interval
from mdpkit.core.arguments import whole_number
from mdpkit.core.tables import Columns, Tabular
from mdpkit.core.types import Floats, Ints, freeze

CUMULATIVE = "cumulative reward"
MEASURES = ("return", "length", CUMULATIVE, "regret", "rms error", "policy value")


@dataclass(frozen=True, eq=False)
class Curve(Tabular):
    """A learning curve, as `Run.curve` returns it.

    Attributes:
        measure: The name that `Run.curve` takes, such as "return".
        title: The measure in the model's own terms, such as "total cost per episode".
        unit: Whether `at` counts each "step" or each "episode", from 1.
        at: The place of each point. A return or length is the mean since the point before.
        mean: The mean over runs; or their median, if `is_median`.
        low: With `high`, the 95% confidence interval of `mean`. With one run, both are NaN.
        optimum: What an optimal policy would get.
        is_median: Whether some run has no finite value, so that a mean would say nothing.
        label: What tables and pictures call it, beside other agents' curves.
    """

    measure: str
    title: str
    unit: str
    at: Ints
    mean: Floats
    low: Floats
    high: Floats
    optimum: Floats
    is_median: bool
    label: str = ""

    def __post_init__(self) -> None:
        freeze(self.at, self.mean, self.low, self.high, self.optimum)

    @classmethod
    def of(
        cls, measure: str, title: str, unit: str, at: Ints, samples: NDArray[Any], optimum: Floats
    ) -> Curve:
        """Return the curve of `samples` (runs, points), with Student's interval for a mean."""
        if np.isfinite(samples).all():
            mean, margin = samples.mean(axis=0), margin_of_error(samples)
            return cls(measure, title, unit, at, mean, mean - margin, mean + margin, optimum, False)
        median, low, high = np.transpose([median_interval(column) for column in samples.T])
        return cls(measure, title, unit, at, median, low, high, optimum, True)

    def columns(self) -> Columns:
        """Return a row for each point."""
        return {
            self.unit: self.at,
            self.measure.replace(" ", "_"): self.mean,
            "low": self.low,
            "high": self.high,
            "optimum": self.optimum,
        }


def stacked(curves: Sequence[Curve]) -> Columns:
    """Return the columns of several curves, one under another, with their labels as `agent`."""
    tables = [{"agent": np.full(len(c.at), c.label, object)} | c.columns() for c in curves]
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def block_ends(count: int, points: int | None) -> Ints:
    """Return the ends of at most `points` nearly equal blocks of `count` items, counted from 1."""
    points = count if points is None else min(count, whole_number("points", points, 1))
    return np.arange(1, points + 1) * count // points


def block_means(samples: NDArray[Any], ends: Ints) -> Floats:
    """Return the mean of each block along the last axis."""
    sizes = np.diff(ends, prepend=0)
    return np.asarray(np.add.reduceat(samples, ends - sizes, axis=-1) / sizes)
