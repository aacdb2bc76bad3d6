"""Solve a model over a grid of parameters, and find where its policy changes."""

from mdpkit.sweeping.results import Point, Sweep
from mdpkit.sweeping.sweeper import sweep

__all__ = ["Point", "Sweep", "sweep"]
