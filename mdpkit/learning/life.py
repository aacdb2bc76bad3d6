"""One run of one agent, in slices that are short enough to interrupt and that change no result."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mdpkit import limits
from mdpkit.core.types import Floats, Ints
from mdpkit.errors import MdpError
from mdpkit.learning.agents import Agent
from mdpkit.learning.learner import EPISODE, NEVER, Learner, Records, Settings
from mdpkit.learning.worlds import Timeline, World

_SLICE_SECONDS = 0.02
_FIRST_SLICE_UPDATES = 1 << 15
_SLICE_STEPS = 1 << 15
_SLICE_EPISODES = 1 << 11


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    """All that fixes a set of runs, and all that a worker needs. A limit not given is `NEVER`."""

    timeline: Timeline
    agent: Agent
    runs: int
    seed: int
    episodes: int
    steps: int
    max_steps: int
    until: Callable[[Ints], object] | None
    snapshot_every: int

    @property
    def by_step(self) -> bool:
        """Whether the learning curve goes by step rather than by episode."""
        return self.steps < NEVER and self.until is None


@dataclass(frozen=True, eq=False)
class Moment:
    """The learner's own `q` at some point of a run, when the timeline's world `era` ruled."""

    steps: int
    episodes: int
    era: int
    q: Floats


@dataclass(frozen=True, eq=False)
class History:
    """What remains of a finished run. The last of its `moments` is its end."""

    episodes: Records
    cumulative_reward: Floats
    moments: list[Moment]
    outcomes: Records
    updates: int
    satisfied: bool


class Life:
    """Run number `number` of a task. Call `advance` until it is `over`."""

    def __init__(self, task: Task, number: int) -> None:
        self._task = task
        self._settings = Settings.of(task.agent, task.timeline)
        seed = np.random.SeedSequence(task.seed, spawn_key=(number,))
        self._learner = Learner.blank(task.timeline, self._settings, seed)
        self._era = self._steps = self._episodes = self._updates = 0
        self._slice_updates = _FIRST_SLICE_UPDATES
        self._episode_chunks: list[Records] = []
        self._reward_chunks = [np.empty(0)]
        self._moments: list[Moment] = []
        self._next_snapshot = 0 if number == 0 and task.snapshot_every < NEVER else NEVER
        self._satisfied = False

    @property
    def progress(self) -> float:
        return max(self._steps / self._task.steps, self._episodes / self._task.episodes)

    @property
    def over(self) -> bool:
        return self._satisfied or self.progress >= 1

    def advance(self) -> None:
        """Live up to the next thing that needs attention, or for about 20 ms."""
        task = self._task
        if (self._steps if task.by_step else self._episodes) == self._next_snapshot:
            self._moments.append(self._moment())
            self._next_snapshot += task.snapshot_every
        next_change = self._follow_changes()
        last_step = min(task.steps, next_change, self._steps + _SLICE_STEPS)
        last_episode = min(task.episodes, self._episodes + (1 if task.until else _SLICE_EPISODES))
        if task.by_step:
            last_step = min(last_step, self._next_snapshot)
        else:
            last_episode = min(last_episode, self._next_snapshot)
        self._play(last_step - self._steps, last_episode - self._episodes)
        if task.until and self._episodes == last_episode:
            self._satisfied = bool(task.until(self._world.greedy(self._learner.q)))
        kept = self._episodes * task.runs + len(self._moments) * len(self._learner.q)
        limits.RECORDS.check(kept, "this experiment")

    def history(self) -> History:
        n_outcomes = self._learner.tally["n_outcomes"].item()
        return History(
            episodes=np.concatenate(self._episode_chunks),
            cumulative_reward=np.concatenate(self._reward_chunks),
            moments=[*self._moments, self._moment()],
            outcomes=self._learner.outcomes[1 : n_outcomes + 1].copy(),
            updates=self._updates,
            satisfied=self._satisfied,
        )

    @property
    def _world(self) -> World:
        return self._task.timeline.worlds[self._era]

    def _follow_changes(self) -> int:
        """Enter the world that now rules, and give the step at which the next one begins."""
        begins = *self._task.timeline.begins, NEVER
        if self._steps == begins[self._era + 1]:
            self._era += 1
            self._learner.revalue(self._world)
        return begins[self._era + 1]

    def _play(self, most_steps: int, most_episodes: int) -> None:
        from mdpkit.learning.kernels import play

        curve, log = np.empty(most_steps), np.empty(most_episodes, EPISODE)
        pause, began = self._updates + self._slice_updates, time.perf_counter()
        bounds = self._task.max_steps, self._task.steps, pause
        steps, episodes = play(self._learner, self._settings, self._world, bounds, curve, log)
        self._steps += steps
        self._episodes += episodes
        self._updates = self._learner.tally["updates"].item()
        self._episode_chunks.append(log[:episodes].copy())
        if self._task.by_step:
            self._reward_chunks.append(curve[:steps].copy())
        # An update takes nanoseconds in a small maze, and milliseconds to sweep a dense model.
        if time.perf_counter() - began > _SLICE_SECONDS:
            self._slice_updates = max(1, self._slice_updates // 2)
        elif self._updates >= pause:
            self._slice_updates *= 2

    def _moment(self) -> Moment:
        if not np.isfinite(self._learner.q).all():
            raise MdpError("the learned values have overflowed; scale the rewards down")
        return Moment(self._steps, self._episodes, self._era, self._learner.q.copy())
