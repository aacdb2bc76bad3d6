"""One run of one agent, in slices that are short enough to interrupt and that change no result."""

from __future__ import annotations

import time
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mdpkit import limits
from mdpkit.core.types import Floats, Ints
from mdpkit.errors import MdpError
from mdpkit.learning.agents import Agent
from mdpkit.learning.learner import EPISODE, NEVER, Learner, Records, Settings, greedy
from mdpkit.learning.worlds import Timeline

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
    """A learner's `q`, still to be maximized and with the shared pairs, at some point of a run."""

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
        self._era = self._steps = self._episodes = 0
        self._slice = max(1, _FIRST_SLICE_UPDATES // (1 + self._settings.planning_steps))
        self._snapshot_every = task.snapshot_every if number == 0 else NEVER
        self._moments = [self._moment()] if self._snapshot_every < NEVER else []
        self._episode_chunks: list[Records] = []
        self._reward_chunks = [np.empty(0)]
        self._satisfied = False

    @property
    def progress(self) -> float:
        return max(self._steps / self._task.steps, self._episodes / self._task.episodes)

    @property
    def over(self) -> bool:
        return self._satisfied or self.progress >= 1

    def advance(self) -> None:
        """Live up to the next thing that needs attention, or for about 20 ms."""
        task, timeline = self._task, self._task.timeline
        self._enter(bisect_right(timeline.begins, self._steps) - 1)
        next_change = (*timeline.begins, NEVER)[self._era + 1]
        steps = min(self._slice, task.steps - self._steps, next_change - self._steps)
        episodes = 1 if task.until else min(_SLICE_EPISODES, task.episodes - self._episodes)
        before = self._steps if task.by_step else self._episodes
        to_snapshot = self._snapshot_every - before % self._snapshot_every
        if task.by_step:
            steps, episodes = self._play(min(steps, to_snapshot), episodes)
        else:
            steps, episodes = self._play(steps, min(episodes, to_snapshot))
        if task.until and episodes:
            world = timeline.worlds[self._era]
            self._satisfied = bool(task.until(greedy(world.by_row(self._learner.q), world.offsets)))
        if (steps if task.by_step else episodes) == to_snapshot and not self.over:
            self._moments.append(self._moment())
        kept = self._episodes * task.runs + len(self._moments) * len(self._learner.q)
        limits.RECORDS.check(kept, "this experiment")

    def history(self) -> History:
        learner, tally = self._learner, self._learner.tally[0]
        return History(
            episodes=np.concatenate(self._episode_chunks),
            cumulative_reward=np.concatenate(self._reward_chunks),
            moments=[*self._moments, self._moment()],
            outcomes=learner.outcomes[1 : tally["n_outcomes"] + 1].copy(),
            updates=int(tally["updates"]),
            satisfied=self._satisfied,
        )

    def _play(self, most_steps: int, most_episodes: int) -> tuple[int, int]:
        from mdpkit.learning.kernels import play

        task, world = self._task, self._task.timeline.worlds[self._era]
        curve, log = np.empty(most_steps), np.empty(most_episodes, EPISODE)
        cutoff = task.max_steps, task.steps
        began = time.perf_counter()
        steps, episodes = play(self._learner, self._settings, world, cutoff, curve, log)
        in_time = steps * _SLICE_SECONDS / (time.perf_counter() - began + 1e-9)
        self._slice = int(min(in_time + 1, 8 * self._slice, _SLICE_STEPS))
        self._steps += steps
        self._episodes += episodes
        self._episode_chunks.append(log[:episodes].copy())
        if task.by_step:
            self._reward_chunks.append(curve[:steps].copy())
        return steps, episodes

    def _enter(self, era: int) -> None:
        if era != self._era:
            self._era = era
            self._learner.revalue(self._task.timeline.worlds[era])

    def _moment(self) -> Moment:
        if not np.isfinite(self._learner.q).all():
            raise MdpError("the learned values have overflowed; scale the rewards down")
        return Moment(self._steps, self._episodes, self._era, self._learner.q.copy())
