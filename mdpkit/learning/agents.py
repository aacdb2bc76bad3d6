"""These agents do one-step temporal-difference control and planning (Sutton and Barto, 6 and 8).

`kernels` repeats these six classes, down to the order of their random draws and additions. A test
holds the two to the same bits, so change them together.
"""

from __future__ import annotations

import heapq
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from mdpkit.core.arguments import whole_number
from mdpkit.core.types import Floats
from mdpkit.learning.protocol import Task
from mdpkit.learning.tabular import LearnedModel, Outcome, TabularAgent


@dataclass(kw_only=True, unsafe_hash=True)
class ActionValueAgent(TabularAgent):
    """An epsilon-greedy learner of the action values `q`, which breaks ties at random.

    Args:
        alpha: The step size, or a `decay` of it.
        alpha_decay: The n-th update of a pair has the step size `alpha / n**alpha_decay`.
        epsilon: The probability of a random action, or a `decay` of it.
        initial_q: The first value of each action; under `minimize`, a cost.

    Raises:
        MdpError: A setting is out of its range.
    """

    epsilon: Any = 0.1
    initial_q: float = 0.0

    def start(self, task: Task, rng: np.random.Generator) -> None:
        super().start(task, rng)
        self.q: Floats = np.full(task.n_pairs, self.initial_q)
        self.q[task.terminal_pairs] = 0.0

    def act(self, state: int) -> int:
        return self.choose(state) - self.task.pair(state, 0)

    def choose(self, state: int) -> int:
        """Return a pair of `state` that is epsilon-greedy for `preference`."""
        pairs = self.task.allowed(state)
        if self.rng.random() < self.epsilon:
            return int(self.rng.choice(pairs))
        preferences = [self.preference(pair) for pair in pairs]
        highest = max(preferences)
        best = [pair for pair, each in zip(pairs, preferences, strict=True) if each == highest]
        return best[0] if len(best) == 1 else self.rng.choice(best)

    def preference(self, pair: int) -> float:
        """Return what the agent maximizes when it acts, which is the pair's value."""
        return self.q.item(pair)

    def value(self, state: int) -> float:
        """Return the largest action value of `state`, which is 0 if it is terminal."""
        return max(map(self.q.item, self.task.allowed(state)))

    def update(self, pair: int, target: float, /) -> None:
        """Move the value of `pair` one step towards `target`."""
        self.q[pair] += self.increment(pair, target - self.q.item(pair))


class QLearning(ActionValueAgent):
    """Q-learning learns towards the best action of the next state.

    Its settings are those of `ActionValueAgent`.
    """

    name = "Q-learning"

    def observe(self, state: int, action: int, reward: float, next_state: int, done: bool) -> None:
        self.update(self.task.pair(state, action), self.target(reward, self.value(next_state)))


class Sarsa(ActionValueAgent):
    """Sarsa learns towards the action that it takes next.

    Its settings are those of `ActionValueAgent`.
    """

    name = "Sarsa"

    next_pair: int | None = None

    def act(self, state: int) -> int:
        if self.next_pair is None or self.next_pair not in self.task.allowed(state):
            return super().act(state)
        return self.next_pair - self.task.pair(state, 0)

    def observe(self, state: int, action: int, reward: float, next_state: int, done: bool) -> None:
        self.next_pair = self.choose(next_state)
        self.update(self.task.pair(state, action), self.target(reward, self.q[self.next_pair]))

    def end_episode(self) -> None:
        self.next_pair = None


class ExpectedSarsa(ActionValueAgent):
    """Expected Sarsa learns towards the mean action value of the next state, under its policy.

    Its settings are those of `ActionValueAgent`.
    """

    name = "Expected Sarsa"

    def observe(self, state: int, action: int, reward: float, next_state: int, done: bool) -> None:
        pairs = self.task.allowed(next_state)
        # Unlike Python's floats, NumPy's are summed without compensation, as in the kernel.
        exploring = self.epsilon * sum(self.q[pair] for pair in pairs) / len(pairs)
        expected = (1 - self.epsilon) * self.value(next_state) + exploring
        self.update(self.task.pair(state, action), self.target(reward, expected))


@dataclass(kw_only=True, unsafe_hash=True)
class Planner(ActionValueAgent):
    """An agent that also learns a `model`, and plans with it after each real step.

    Args:
        planning_steps: The most updates from the model after each step.
        memory: About how many of a pair's last outcomes the model weighs. By default that is 1 in
            a deterministic MDP, all of them in a stochastic one, and 50 if that one also changes.
    """

    planning_steps: int = 5
    memory: int | None = None

    def start(self, task: Task, rng: np.random.Generator) -> None:
        super().start(task, rng)
        self.model = LearnedModel(self.memory or math.inf)


class DynaQ(Planner):
    """Tabular Dyna-Q does Q-learning on real steps, and on steps drawn from its learned model.

    Its settings are those of `Planner` and `ActionValueAgent`.

    Attributes:
        visited: The states in which the agent has acted.
        known: For each of those, the pairs that planning may draw.
    """

    name = "Dyna-Q"

    def start(self, task: Task, rng: np.random.Generator) -> None:
        super().start(task, rng)
        self.visited: list[int] = []
        self.known: dict[int, list[int]] = {}

    def observe(self, state: int, action: int, reward: float, next_state: int, done: bool) -> None:
        pair = self.task.pair(state, action)
        self.update(pair, self.target(reward, self.value(next_state)))
        self.model.observe(state, pair, next_state, reward)
        self.remember(state, pair)
        self.plan()

    def remember(self, state: int, pair: int) -> None:
        """Let planning draw `pair`, which has just been taken in `state`."""
        if state not in self.known:
            self.visited.append(state)
        if pair not in self.known.setdefault(state, []):
            self.known[state].append(pair)

    def plan(self) -> None:
        """Update random known pairs of random visited states."""
        states = [self.rng.choice(self.visited) for _ in range(self.planning_steps)]
        pairs = [self.rng.choice(self.known[state]) for state in states]
        for state, pair in zip(states, pairs, strict=True):
            next_state, reward = self.sample_model(state, pair)
            if pair in self.task.allowed(state):
                self.update(pair, self.target(reward + self.bonus(pair), self.value(next_state)))

    def sample_model(self, state: int, pair: int) -> Outcome:
        """Return a next state and a reward from the model. An untried pair stays, with reward 0."""
        return self.model.sample(pair, self.rng) if self.model.tries[pair] else (state, 0.0)

    def bonus(self, pair: int) -> float:
        """Return what planning adds to the reward of `pair`."""
        return 0.0


@dataclass(kw_only=True, unsafe_hash=True)
class DynaQPlus(DynaQ):
    """Dyna-Q+ also plans with untried actions, and adds a bonus for those that are long untried.

    Args:
        kappa: The bonus of a pair is `kappa * sqrt(staleness)`.
    """

    name = "Dyna-Q+"

    kappa: float = 1e-3

    def start(self, task: Task, rng: np.random.Generator) -> None:
        super().start(task, rng)
        self.steps = 0
        self.tried_at: Counter[int] = Counter()

    def remember(self, state: int, pair: int) -> None:
        self.steps += 1
        self.tried_at[pair] = self.steps
        for other in self.task.allowed(state):
            super().remember(state, other)

    def staleness(self, pair: int) -> int:
        """Return the number of real steps since `pair` was last taken."""
        return self.steps - self.tried_at[pair]

    def bonus(self, pair: int) -> float:
        return self.kappa * math.sqrt(self.staleness(pair))


@dataclass(kw_only=True, unsafe_hash=True)
class PrioritizedSweeping(Planner):
    """Prioritized sweeping updates the pair with the largest error, and queues its predecessors.

    Args:
        theta: The error above which a pair is queued.
    """

    name = "Prioritized sweeping"

    theta: float = 1e-4

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("planning_steps of an agent that only plans", self.planning_steps, 1)

    def start(self, task: Task, rng: np.random.Generator) -> None:
        super().start(task, rng)
        self.priorities: dict[int, float] = {}
        self.heap: list[tuple[float, int]] = []

    def observe(self, state: int, action: int, reward: float, next_state: int, done: bool) -> None:
        pair = self.task.pair(state, action)
        self.model.observe(state, pair, next_state, reward)
        self.enqueue(pair)
        self.plan()

    def plan(self) -> None:
        """Update the most urgent pairs, working backwards along the model's graph."""
        for _ in range(self.planning_steps):
            if not self.priorities:
                return
            pair = self.dequeue()
            state = self.task.state_of(pair)
            if pair in self.task.allowed(state):
                self.update(pair, self.expected_target(pair))
                for predecessor in self.model.predecessors(state):
                    self.enqueue(predecessor)

    def expected_target(self, pair: int) -> float:
        """Return the mean target of `pair` under the learned model."""
        mean = 0.0
        for (next_state, reward), probability in self.model.distribution(pair):
            mean += probability * self.target(reward, self.value(next_state))
        return mean

    def enqueue(self, pair: int) -> None:
        """Queue `pair` by the size of its error, unless it already has a higher priority."""
        priority = abs(self.expected_target(pair) - self.q.item(pair))
        if priority > self.priorities.get(pair, self.theta):
            self.priorities[pair] = priority
            heapq.heappush(self.heap, (-priority, pair))

    def dequeue(self) -> int:
        """Remove and return the pair of the highest priority, skipping the heap's stale entries."""
        while True:
            negated, pair = heapq.heappop(self.heap)
            if self.priorities.get(pair) == -negated:
                del self.priorities[pair]
                return pair


AGENTS = QLearning, Sarsa, ExpectedSarsa, DynaQ, DynaQPlus, PrioritizedSweeping
"""The classes that have a kernel."""
