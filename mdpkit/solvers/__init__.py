"""Solving, evaluating and simulating. docs/architecture.md has the way through these modules."""

from mdpkit.solvers.api import evaluate, solve
from mdpkit.solvers.simulation import Episodes, simulate

__all__ = ["Episodes", "evaluate", "simulate", "solve"]
