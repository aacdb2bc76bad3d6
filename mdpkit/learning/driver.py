"""This module is the episode loop in Python, which runs any agent on the model's step function."""

from __future__ import annotations

import linecache
import traceback
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator
from copy import deepcopy
from itertools import chain
from operator import index
from pathlib import Path
from typing import Any

import numpy as np

from mdpkit.analysis.simulation import is_tabulated
from mdpkit.core.policy import read_policy
from mdpkit.core.results import Solution
from mdpkit.core.rows import offsets_of, owners
from mdpkit.core.types import Floats, Ints, RecordArray
from mdpkit.errors import Diagnostic, MdpError, listed
from mdpkit.learning.agents import Planner
from mdpkit.learning.phases import UNAVAILABLE, Phase, final_values
from mdpkit.learning.prediction import Prediction
from mdpkit.learning.protocol import Decay, Task
from mdpkit.learning.tabular import TabularAgent
from mdpkit.learning.trial import EPISODE, OVERFLOW, Experiment, History, RawSnapshot, Trial

_LEARNED = np.dtype([("pair", "i8"), ("next_state", "i8"), ("reward", "f8"), ("probability", "f8")])
_FIRST_BLOCK, _LARGEST_BLOCK = 256, 8192
_MAX_LINES = 3
_NO_STATE = -1


class RunGenerator(np.random.Generator):
    """A NumPy generator whose plain `random()` and `choice(items)` follow the kernel's stream.

    The world draws from that stream too, as it does in the kernel.
    """

    def __init__(self, seed: np.random.SeedSequence) -> None:
        super().__init__(np.random.PCG64(seed))
        blocks = splitmix64(seed.generate_state(1, np.uint64))
        uniforms = (((bits >> np.uint64(11)) * 2.0**-53).tolist() for bits in blocks)
        self.next_uniform: Callable[[], float] = chain.from_iterable(uniforms).__next__

    def random(self, *arguments: Any, **options: Any) -> Any:
        if arguments or options:
            return super().random(*arguments, **options)
        return self.next_uniform()

    def choice(self, a: Any, *arguments: Any, **options: Any) -> Any:
        if arguments or options or not isinstance(a, (list, tuple, range)) or not a:
            return super().choice(a, *arguments, **options)
        return a[int(self.next_uniform() * 2**32) * len(a) >> 32]


def splitmix64(state: Any) -> Iterator[Any]:
    """Yield the output of SplitMix64 in growing blocks, from a state of shape (1,)."""
    size = _FIRST_BLOCK
    while True:
        bits = state + np.uint64(0x9E3779B97F4A7C15) * np.arange(1, size + 1, dtype=np.uint64)
        state, size = bits[-1:], min(2 * size, _LARGEST_BLOCK)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        yield bits ^ (bits >> np.uint64(31))


class PythonTrial(Trial):
    """A run that calls the methods of its own copy of the agent.

    `state` is the model's. An agent that learns by stage sees it as `state + stage * n_states`.
    """

    def __init__(self, experiment: Experiment, number: int) -> None:
        super().__init__(experiment, number)
        self.agent = deepcopy(experiment.agent)
        self.rng, self.task = RunGenerator(self.seed), _task(experiment)
        self.schedules = {k: v for k, v in vars(self.agent).items() if isinstance(v, Decay)}
        self.state, self.is_playing = _NO_STATE, False
        self.return_, self.weight = 0.0, 1.0
        self.log: list[tuple[int, float, int, bool]] = []
        self.rewards = array("d")
        self.visited = bytearray(self.phase.mdp.n_states)
        self.enter_phase()
        self._follow_schedules()
        try:
            self.agent.start(self.task, self.rng)
        except MdpError:
            raise
        except Exception as error:
            raise self._failure("start", error) from error

    def enter_phase(self) -> None:
        phase, stages, mdp = self.phase, self.experiment.stages, self.phase.mdp
        self.task.discount, self.task.allowed_pairs = mdp.objective.discount, None
        if phase.is_renumbered:
            pairs = _staged(phase.pairs, phase, stages)
            self.task.allowed_pairs = _repeated(mdp.offsets, stages), pairs
        if isinstance(self.agent, Prediction):
            self.task.policy = np.tile(_probabilities(phase, self.agent.policy), stages)
        # Indexing a memoryview gives a Python number, several times as fast as indexing an array.
        self.starts, self.start_sums = (each.data for each in phase.start)
        self.terminal, self.take_step = mdp.terminal.data, self._step_function()

    def play(self, last_step: int, last_episode: int) -> None:
        experiment, task, take_step = self.experiment, self.task, self.take_step
        longest = min(experiment.max_steps, task.horizon or experiment.max_steps)
        while self.episodes < last_episode and (self.is_playing or self.steps < last_step):
            if not self.is_playing:
                self._begin_episode()
            done = self.terminal[self.state] != 0
            while not done and task.stage < longest and self.steps < last_step:
                done = take_step()
            if not (done or task.stage == longest or self.steps == experiment.steps):
                return
            self._end_episode(done)

    def _begin_episode(self) -> None:
        if self.state == _NO_STATE:
            is_random = len(self.starts) > 1
            drawn = bisect_right(self.start_sums, self.rng.next_uniform()) if is_random else 0
            self.state = self.starts[drawn]
        self.is_playing, self.task.stage, self.return_, self.weight = True, 0, 0.0, 1.0
        if self.schedules:
            self._follow_schedules()

    def _follow_schedules(self) -> None:
        for name, schedule in self.schedules.items():
            vars(self.agent)[name] = float(schedule(self.episodes))

    def _step_function(self) -> Callable[[], bool]:
        """Return a function that takes one step in this phase, and says whether it is done.

        It is a closure so that what it reads in every step is looked up only once.
        """
        agent, task, phase, mdp = self.agent, self.task, self.phase, self.phase.mdp
        offsets, rows, terminal = phase.offsets.data, phase.rows.data, mdp.terminal.data
        uniform, visited = self.rng.next_uniform, self.visited
        sign, discount, by_step = mdp.objective.sign, task.discount, self.experiment.by_step
        horizon, final = task.horizon, final_values(mdp).data
        stride = mdp.n_states if self.experiment.stages > 1 else 0
        # To draw what the kernel does, read the same table and spend nothing on a certain outcome.
        sample = mdp.outcomes.sample if is_tabulated(mdp) else mdp.sampler
        is_deterministic = phase.is_deterministic.data

        def take_step() -> bool:
            state, stage = self.state, task.stage
            seen, visited[state] = state + stage * stride, True
            try:
                action = agent.act(seen)
            except Exception as error:
                raise self._failure("act", error) from error
            try:
                action = index(action)
            except TypeError:
                raise self._illegal(action) from None
            pair = offsets[state] + action
            if action < 0 or pair >= offsets[state + 1] or (row := rows[pair]) == UNAVAILABLE:
                raise self._illegal(action)

            state, reward = sample(row, 0.0 if is_deterministic[row] else uniform())
            task.stage = stage = stage + 1
            done = terminal[state] != 0
            if stage == horizon:
                reward, done = reward + discount * final[state], True
            try:
                agent.observe(seen, action, sign * reward + 0.0, state + stage * stride, done)
            except Exception as error:
                raise self._failure("observe", error) from error

            self.state = state
            self.steps += 1
            self.return_ += self.weight * reward
            self.weight *= discount
            if by_step:
                self.rewards.append(reward)
            return done

        return take_step

    def _end_episode(self, done: bool) -> None:
        try:
            self.agent.end_episode()
        except Exception as error:
            raise self._failure("end_episode", error) from error
        self.log.append((self.task.stage, self.return_, self.state, not done))
        self.episodes = self.task.episode = self.episodes + 1
        self.is_playing = False
        # A long-run average is a continuing task, whose episodes only divide the time.
        if done or not self.task.is_average:
            self.state = _NO_STATE

    def snapshot(self) -> RawSnapshot:
        q = self._table("q", self.phase.offsets.item(-1))
        values = self._table("values", len(self.visited)) if q is None else None
        visited = np.array(self.visited, bool) if self.number == 0 else None
        return RawSnapshot(self.steps, self.episodes, self.phase_number, q, values, visited)

    def _table(self, name: str, size: int) -> Floats | None:
        """Return a copy of the agent's attribute as (stages, size), if it has such a shape."""
        try:
            table = np.array(getattr(self.agent, name), float)
        except (AttributeError, TypeError, ValueError):
            return None
        if table.shape == (size,):
            return table[None]
        # A table by stage may have one more row, for the end of the horizon.
        horizon, (stages, rest) = self.task.horizon, divmod(table.size, size)
        is_by_stage = not rest and table.shape[:1] in ((stages,), (table.size,))
        if horizon and is_by_stage and stages in (horizon, horizon + 1):
            return table.reshape(-1, size)[:horizon]
        offsets = self.phase.offsets
        if name == "q" and table.shape == (len(offsets) - 1, np.diff(offsets).max()):
            states = owners(offsets)
            return table[None, states, np.arange(size) - offsets[states]]
        return None

    def history(self) -> History:
        agent, end = self.agent, self.snapshot()
        updates = getattr(agent, "updates", None)
        del self.take_step  # It refers back to this run, and would keep the agent's tables alive.
        if self._has_overflowed():
            raise MdpError(OVERFLOW)
        return History(
            episodes=np.array(self.log, EPISODE),
            cumulative_reward=np.cumsum(self.rewards),
            snapshots=[*self.snapshots, end],
            outcomes=self._learned(agent) if isinstance(agent, Planner) else None,
            updates=int(updates) if isinstance(updates, int | np.integer) else None,
            satisfied=self.satisfied,
        )

    def _learned(self, agent: Planner) -> RecordArray:
        """Return the outcomes that a planner believes in; under a horizon, at the first stage."""
        n_pairs, n_states = len(self.phase.rows), len(self.terminal)
        rows = [
            (pair, next_state % n_states, reward, probability)
            for pair, outcomes in agent.model.outcomes.items()
            for (next_state, reward), probability in outcomes.items()
            if pair < n_pairs
        ]
        return np.array(rows, _LEARNED)

    def _has_overflowed(self) -> bool:
        q = getattr(self.agent, "q", 0.0) if isinstance(self.agent, TabularAgent) else 0.0
        return bool(np.isnan(q).any())

    def _failure(self, method: str, error: Exception) -> MdpError:
        """Return the error to report for an exception in one of the agent's methods."""
        if self._has_overflowed():
            return MdpError(OVERFLOW)
        agent, hint = self.agent, None
        if isinstance(error, AttributeError) and error.obj is agent:
            is_inherited = error.name in ("task", "rng") or isinstance(agent, TabularAgent)
            if is_inherited and not (hasattr(agent, "task") and hasattr(agent, "rng")):
                hint = "begin your `start` with `super().start(task, rng)`"
        subject = f"{type(agent).__name__}.{method}"
        return explain_exception(subject, error, self._place(), help=hint)

    def _illegal(self, action: object) -> MdpError:
        """Return the error to report when `act` returns something that is no allowed action."""
        mdp, first = self.phase.mdp, self.phase.offsets[self.state]
        numbers = self.phase.pairs[mdp.pairs(self.state)] - first
        actions = [f"{n} ({a})" for n, a in zip(numbers, mdp.actions(self.state), strict=True)]
        message = f"{type(self.agent).__name__}.act returned {action!r}, which is no legal action"
        hint = f"return one of the numbers that `task.actions(state)` gives: {listed(actions)}"
        return MdpError(Diagnostic(message, notes=(self._place(),), help=hint))

    def _place(self) -> str:
        if self.state == _NO_STATE:
            return f"in run {self.number}, before step 1"
        state = f"state {self.state} {self.phase.mdp.names.describe(self.state)}"
        return f"in run {self.number}, episode {self.episodes + 1}, step {self.steps + 1}, {state}"


def explain_exception(
    subject: str, error: Exception, *notes: str, help: str | None = None
) -> MdpError:
    """Return the error to report for an exception in a user's code, with its first lines."""
    package = str(Path(__file__).parents[1])
    # `extract_tb` would ask for a loader, and Python 3.15 warns that a file from `runpy` has none.
    linecache.checkcache()
    frames = [
        traceback.FrameSummary(frame.f_code.co_filename, number, "")
        for frame, number in traceback.walk_tb(error.__traceback__)
    ]
    own = [frame for frame in frames if frame.line and not frame.filename.startswith(package)]
    lines = (f"{frame.filename}:{frame.lineno}: {frame.line}" for frame in own[:_MAX_LINES])
    message = f"{subject} raised {type(error).__name__}: {error}"
    return MdpError(Diagnostic(message, notes=(*notes, *lines), help=help))


def _probabilities(phase: Phase, policy: Any) -> Floats:
    """Return the probability that `policy`, in any form, takes each of the learner's pairs."""
    if isinstance(policy, Solution) and policy.mdp.objective.steps:
        hint = "to follow its first policy, pass `solution.policy`"
        raise MdpError(Diagnostic("this solution changes its policy with the stage", help=hint))
    _, rows, probabilities = read_policy(phase.mdp, policy)
    return np.bincount(phase.pairs[rows], probabilities, len(phase.rows)).astype(float)


def _task(experiment: Experiment) -> Task:
    """Return the agent's view of the model, with a copy of each state for each stage."""
    first, stages = experiment.phases[0], experiment.stages
    terminal = np.concatenate([phase.terminal_pairs for phase in experiment.phases])
    if stages > 1:
        last_stage = np.arange(len(first.rows)) + (stages - 1) * len(first.rows)
        terminal = np.union1d(_staged(terminal, first, stages), last_stage)
    return Task(
        offsets=_repeated(first.offsets, stages),
        terminal_pairs=terminal,
        horizon=first.mdp.objective.steps,
        is_average=first.mdp.objective.is_average,
    )


def _repeated(offsets: Ints, stages: int) -> Ints:
    """Return the offsets of `stages` copies of the same groups."""
    return offsets if stages == 1 else offsets_of(np.tile(np.diff(offsets), stages))


def _staged(pairs: Ints, phase: Phase, stages: int) -> Ints:
    """Return the copies of `pairs` in each stage, one stage after another."""
    return np.ravel(pairs + len(phase.rows) * np.arange(stages)[:, None])
