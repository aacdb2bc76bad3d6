"""This module defines what an agent is, what it may know of its task, and its schedules."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from mdpkit.core.arguments import real_number, whole_number
from mdpkit.core.types import Floats, Ints


class Agent:
    """The base class of every learner. Write `act`, and whichever other methods you need.

    `learn` gives each run its own deep copy. An agent always maximizes: a cost reaches it as a
    negative reward. If it has an attribute `q` (by pair) or `values` (by state), that gives the
    learned policy, the snapshots and the errors. Under a horizon, either may have a row for each
    stage. An attribute that holds a `decay` is replaced by its value for the current episode.

    Attributes:
        name: What tables and pictures call the agent. By default it is the name of the class.
        by_stage: Whether, under a horizon, the agent is shown a separate copy of each state for
            each stage. An agent that knows nothing of time can then learn the optimal policy.
    """

    name: ClassVar[str] = "Agent"
    by_stage: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.name = vars(cls).get("name", cls.__name__)

    def start(self, task: Task, rng: np.random.Generator) -> None:
        """Prepare for a run. By default, this keeps its arguments as `self.task` and `self.rng`.

        Args:
            task: The sizes of the model, without its dynamics.
            rng: The run's random numbers. Draw from no other source, so that the seed fixes it.
        """
        self.task, self.rng = task, rng

    def act(self, state: int) -> int:
        """Choose an action.

        Args:
            state: The number of the current state.

        Returns:
            The action's number within that state, which must be one of `task.actions(state)`.
        """
        raise NotImplementedError("an agent needs the method `act(self, state)`")

    def observe(self, state: int, action: int, reward: float, next_state: int, done: bool) -> None:
        """Learn from one step.

        Args:
            state: The state in which the agent acted.
            action: What `act` returned.
            reward: The step's reward. A cost is negative.
            next_state: The state that the step led to.
            done: Whether nothing more can be earned, as `next_state` is terminal or the horizon is
                reached. It is false if the episode is only truncated, so bootstrap then.
        """

    def end_episode(self) -> None:
        """Finish an episode, whether it was done or truncated."""


@dataclass(eq=False, kw_only=True)
class Task:
    """What an agent may know of a model. `learn` keeps it up to date while the run goes on.

    If the world changes, a state has a pair for each action that it allows at any time.

    Attributes:
        offsets: (n_states + 1,) the first pair of each state, and then `n_pairs`.
        terminal_pairs: The pairs of the terminal states, whose value is 0.
        discount: The objective's discount, which is 1 for `total` and `average`.
        horizon: The number of steps in an episode under `horizon`, or else None.
        is_average: Whether the objective is the long-run reward per step.
        policy: For a prediction agent, the probability that its policy takes each pair.
        episode: The number of episodes that have ended.
        stage: The number of steps that the current episode has taken.
        allowed_pairs: The offsets by state and the pairs that `allowed` reads, or None for all.
    """

    offsets: Ints
    terminal_pairs: Ints
    horizon: int | None
    is_average: bool
    discount: float = 1.0
    policy: Floats | None = None
    episode: int = 0
    stage: int = 0
    allowed_pairs: tuple[Ints, Ints] | None = None

    @property
    def n_states(self) -> int:
        """The number of states."""
        return len(self.offsets) - 1

    @property
    def n_pairs(self) -> int:
        """The number of state-action pairs, and so the size of a table `q`."""
        return self.offsets.item(-1)

    def pairs(self, state: int) -> slice:
        """Return where the actions of `state` are in an array by pair."""
        return slice(self.offsets.item(state), self.offsets.item(state + 1))

    def pair(self, state: int, action: int) -> int:
        """Return the number of the pair of `state` and `action`, which counts within the state."""
        return self.offsets.item(state) + action

    def state_of(self, pair: int) -> int:
        """Return the state that `pair` belongs to."""
        return int(self.offsets.searchsorted(pair, side="right")) - 1

    def allowed(self, state: int) -> Sequence[int]:
        """Return the pairs of `state` that may be taken now: all, unless the world changes."""
        if self.allowed_pairs is None:
            return range(self.offsets.item(state), self.offsets.item(state + 1))
        offsets, pairs = self.allowed_pairs
        allowed: list[int] = pairs[offsets[state] : offsets[state + 1]].tolist()
        return allowed

    def actions(self, state: int) -> list[int]:
        """Return the actions of `state` that may be taken now, as `act` numbers them."""
        first = self.offsets.item(state)
        return [pair - first for pair in self.allowed(state)]


@dataclass(frozen=True)
class Decay:
    """A linear schedule, as `decay` returns it. Calling it gives its value in some episodes."""

    start: float
    end: float
    episodes: int

    def __call__(self, episode: Any) -> Any:
        return np.interp(episode, (0, self.episodes), (self.start, self.end))

    def __repr__(self) -> str:
        return f"decay({self.start:g}, {self.end:g}, episodes={self.episodes})"


def decay(start: float, end: float, *, episodes: int) -> Decay:
    """Return a linear schedule for a setting such as `alpha` or `epsilon`.

    Args:
        start: The value in the first episode.
        end: The value once `episodes` episodes have ended, and from then on.
        episodes: The number of episodes over which the value moves, in equal steps.

    Returns:
        The schedule, to be given in place of a number.

    Raises:
        MdpError: An end is no finite number, or `episodes` is less than 1.
    """
    start = real_number("the start of a decay", start, -math.inf)
    end = real_number("the end of a decay", end, -math.inf)
    return Decay(start, end, whole_number("the episodes of a decay", episodes, 1, 10**18))


def settings_of(agent: Agent) -> dict[str, Any]:
    """Return the public attributes of an untrained agent that are numbers, words or schedules."""
    return {
        name: value
        for name, value in vars(agent).items()
        if isinstance(value, Real | str | Decay | None) and name != "name" and name[0] != "_"
    }


def labels(agents: Sequence[Agent]) -> list[str]:
    """Return the name of each agent, with the settings in which it differs from its namesakes."""

    def label(agent: Agent) -> str:
        namesakes = [settings_of(other) for other in agents if other.name == agent.name]
        differences = [
            f"{setting.replace('_', ' ')} {str(value).removesuffix('.0')}"
            for setting, value in settings_of(agent).items()
            if any(other.get(setting) != value for other in namesakes)
        ]
        return ", ".join([agent.name, *differences])

    return [label(agent) for agent in agents]
