"""Tabular agents that learn any MDP from its steps. numba is imported only once `learn` runs."""

from mdpkit.learning.agents import (
    Agent,
    DynaQ,
    DynaQPlus,
    ExpectedSarsa,
    PrioritizedSweeping,
    QLearning,
    Sarsa,
)
from mdpkit.learning.run import Run, Snapshot
from mdpkit.learning.training import learn

__all__ = [
    "Agent",
    "DynaQ",
    "DynaQPlus",
    "ExpectedSarsa",
    "PrioritizedSweeping",
    "QLearning",
    "Run",
    "Sarsa",
    "Snapshot",
    "learn",
]
