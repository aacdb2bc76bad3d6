"""Tabular agents that learn any MDP from its steps. numba is imported only once `learn` runs."""

from mdpkit.learning.agents import (
    Agent,
    DynaQ,
    DynaQPlus,
    ExpectedSarsa,
    PrioritizedSweeping,
    QLearning,
    Sarsa,
    labels,
)
from mdpkit.learning.comparison import compare, curves_of
from mdpkit.learning.curves import Curve, Estimate
from mdpkit.learning.run import Run, Snapshot
from mdpkit.learning.training import learn

__all__ = [
    "Agent",
    "Curve",
    "DynaQ",
    "DynaQPlus",
    "Estimate",
    "ExpectedSarsa",
    "PrioritizedSweeping",
    "QLearning",
    "Run",
    "Sarsa",
    "Snapshot",
    "compare",
    "curves_of",
    "labels",
    "learn",
]
