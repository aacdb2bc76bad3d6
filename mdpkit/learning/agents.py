"""The six agents. An agent is only its settings, so one can serve any number of runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from mdpkit.core.arguments import real_number, whole_number

_MOST_PLANNING_STEPS = 1_000_000
"""A step and its planning cannot be interrupted, so they must stay short."""

_CHECKS: dict[str, Callable[[str, Any], float | None]] = {
    "alpha": partial(real_number, most=1),
    "epsilon": partial(real_number, most=1),
    "alpha_decay": partial(real_number, most=1),
    "initial_q": partial(real_number, least=-math.inf),
    "planning_steps": partial(whole_number, most=_MOST_PLANNING_STEPS),
    "memory": lambda name, value: None if value is None else whole_number(name, value, 1),
    "kappa": real_number,
    "theta": real_number,
}


@dataclass(frozen=True, kw_only=True)
class Agent:
    """An epsilon-greedy learner of action values, which all start at `initial_q`.

    The n-th update of a pair has the step size `alpha / n**alpha_decay`.
    """

    name: ClassVar[str]

    alpha: float = 0.1
    epsilon: float = 0.1
    alpha_decay: float = 0.0
    initial_q: float = 0.0

    def __post_init__(self) -> None:
        for setting, value in vars(self).items():
            object.__setattr__(self, setting, _CHECKS[setting](setting, value))


@dataclass(frozen=True, kw_only=True)
class QLearning(Agent):
    """Learns towards the best action of the next state."""

    name = "Q-learning"


@dataclass(frozen=True, kw_only=True)
class Sarsa(Agent):
    """Learns towards the action that it takes next."""

    name = "Sarsa"


@dataclass(frozen=True, kw_only=True)
class ExpectedSarsa(Agent):
    """Learns towards the mean of the next state's actions under its own policy."""

    name = "Expected Sarsa"


@dataclass(frozen=True, kw_only=True)
class Planner(Agent):
    """Learns a model too, and makes up to `planning_steps` updates from it after each step.

    The model weighs about the last `memory` outcomes of each pair. By default that is 1 in a
    deterministic MDP, all of them in a stochastic one, and 50 if that one also changes.
    """

    planning_steps: int = 5
    memory: int | None = None


@dataclass(frozen=True, kw_only=True)
class DynaQ(Planner):
    """Q-learning that also replays a random action that it has tried, of a random state."""

    name = "Dyna-Q"


@dataclass(frozen=True, kw_only=True)
class DynaQPlus(Planner):
    """Dyna-Q that plans with a bonus of `kappa * sqrt(steps since the pair was tried)`.

    It imagines an untried action of a visited state to stay there for no reward.
    """

    name = "Dyna-Q+"

    kappa: float = 1e-3


@dataclass(frozen=True, kw_only=True)
class PrioritizedSweeping(Planner):
    """Updates the pairs with the largest errors above `theta`, and queues their predecessors."""

    name = "Prioritized sweeping"

    theta: float = 1e-4

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("planning_steps of an agent that only plans", self.planning_steps, 1)


AGENTS = (QLearning, Sarsa, ExpectedSarsa, DynaQ, DynaQPlus, PrioritizedSweeping)


def labels(agents: Sequence[Agent]) -> list[str]:
    """The name of each agent, with the settings in which it differs from its namesakes."""

    def label(agent: Agent) -> str:
        namesakes = [vars(other) for other in agents if other.name == agent.name]
        differences = [
            f"{setting.replace('_', ' ')} {str(value).removesuffix('.0')}"
            for setting, value in vars(agent).items()
            if any(other[setting] != value for other in namesakes)
        ]
        return ", ".join([agent.name, *differences])

    return [label(agent) for agent in agents]
