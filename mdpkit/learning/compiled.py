"""This module runs the six classes of `agents` on the compiled episode loop in `kernels`.

Importing it loads numba.
"""

from __future__ import annotations

import time
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from mdpkit.core.types import Ints, RecordArray, freeze
from mdpkit.errors import MdpError
from mdpkit.learning import agents, kernels
from mdpkit.learning.kernels import Learner, PhaseArrays, Settings
from mdpkit.learning.phases import Phase
from mdpkit.learning.protocol import Decay
from mdpkit.learning.trial import EPISODE, OVERFLOW, Experiment, History, RawSnapshot, Trial

_SLICE_SECONDS = 0.02
_FIRST_SLICE_UPDATES = 1 << 15

_phase_arrays: WeakKeyDictionary[Phase, PhaseArrays] = WeakKeyDictionary()


class CompiledTrial(Trial):
    """A run whose slices are calls of `kernels.play`, which releases the GIL."""

    def __init__(self, experiment: Experiment, number: int) -> None:
        super().__init__(experiment, number)
        given = dict(vars(experiment.agent))
        self.rates = given["alpha"], given["epsilon"]
        given["alpha"] = given["epsilon"] = 0.0
        self.settings = Settings(agents.AGENTS.index(type(experiment.agent)), **given)
        self.learner = _blank_learner(experiment.phases, self.settings)
        self.learner.status["random"] = self.seed.generate_state(1, np.uint64)
        self.arrays = _arrays_of(self.phase)
        if self.settings.initial_q:
            self.enter_phase()
        self.updates, self.slice_updates = 0, _FIRST_SLICE_UPDATES
        self.episode_chunks: list[RecordArray] = []
        self.reward_chunks = [np.empty(0)]

    def enter_phase(self) -> None:
        self.arrays, q = _arrays_of(self.phase), self.phase.by_row(self.learner.q)
        self.learner.states["value"] = np.maximum.reduceat(q, self.arrays.offsets[:-1])

    def play(self, last_step: int, last_episode: int) -> None:
        """Run the kernel for one slice of time, so that Ctrl-C is seen between two slices."""
        experiment = self.experiment
        curve = np.empty(last_step - self.steps)
        log = np.empty(last_episode - self.episodes, EPISODE)
        pause, began = self.updates + self.slice_updates, time.perf_counter()
        bounds = experiment.max_steps, experiment.steps, pause
        rates: Any = tuple(_by_episode(rate, self.episodes, last_episode) for rate in self.rates)
        agent = self.learner, self.settings, rates
        steps, episodes = kernels.play(*agent, self.arrays, bounds, curve, log)
        self.steps += steps
        self.episodes += episodes
        self.updates = self.learner.status["updates"].item()
        self.episode_chunks.append(log[:episodes].copy())
        if experiment.by_step:
            self.reward_chunks.append(curve[:steps].copy())
        # An update takes nanoseconds in a small maze, and milliseconds to sweep a dense model.
        if time.perf_counter() - began > _SLICE_SECONDS:
            self.slice_updates = max(1, self.slice_updates // 2)
        elif self.updates >= pause:
            self.slice_updates *= 2

    def greedy_policy(self) -> Ints:
        policy = np.empty(len(self.learner.states), np.int32)
        kernels.greedy(self.learner.q, self.arrays, policy)
        return policy

    def snapshot(self) -> RawSnapshot:
        q = self.learner.q[None].copy()
        if not np.isfinite(q).all():
            raise MdpError(OVERFLOW)
        visited = self.learner.states["visited"].copy() if self.number == 0 else None
        return RawSnapshot(self.steps, self.episodes, self.phase_number, q, None, visited)

    def history(self) -> History:
        outcomes = self.learner.outcomes[1 : self.learner.status["n_outcomes"].item() + 1]
        return History(
            episodes=np.concatenate(self.episode_chunks),
            cumulative_reward=np.concatenate(self.reward_chunks),
            snapshots=[*self.snapshots, self.snapshot()],
            outcomes=outcomes.copy() if isinstance(self.experiment.agent, agents.Planner) else None,
            updates=self.updates,
            satisfied=self.satisfied,
        )


def _by_episode(rate: float | Decay, first: int, stop: int) -> Any:
    return rate(np.arange(first, stop)) if isinstance(rate, Decay) else np.full(stop - first, rate)


def _blank_learner(phases: tuple[Phase, ...], agent: Settings) -> Learner:
    """Return the arrays of an agent that has not yet taken a step."""
    offsets = phases[0].offsets
    n_states, n_pairs = len(offsets) - 1, offsets.item(-1)
    n_outcomes = sum(len(phase.mdp.outcomes.next_states) for phase in phases)
    learner = Learner(
        q=np.zeros(n_pairs),
        n_updates=np.zeros(n_pairs, np.int64),
        states=np.zeros(n_states, kernels.STATE),
        pairs=np.zeros(n_pairs, kernels.PAIR),
        outcomes=np.zeros(1 + n_outcomes, kernels.OUTCOME),
        visited=np.zeros(n_states, np.uint32),
        known=np.zeros(n_pairs, np.uint32),
        plan=np.zeros(agent.planning_steps, kernels.PLANNED),
        queue=np.zeros(1 + n_pairs, kernels.QUEUED),
        status=np.zeros(1, kernels.STATUS),
    )
    learner.states["first"] = offsets[:-1]
    if agent.initial_q:
        learner.q[:] = agent.initial_q
        for phase in phases:
            learner.q[phase.terminal_pairs] = 0.0
    return learner


def _arrays_of(phase: Phase) -> PhaseArrays:
    """Return a phase in the form that the kernel takes. All runs share one copy."""
    if phase in _phase_arrays:
        return _phase_arrays[phase]
    mdp, outcomes = phase.mdp, phase.mdp.outcomes
    arrays = PhaseArrays(
        offsets=np.asarray(mdp.offsets, np.int32),
        pairs=phase.pairs,
        rows=phase.rows,
        renumbered=phase.is_renumbered,
        outcome_offsets=np.asarray(outcomes.offsets, np.int32),
        next_states=np.asarray(outcomes.next_states, np.int32),
        rewards=outcomes.rewards,
        cumulative=outcomes.cumulative,
        starts=phase.start[0],
        start_sums=phase.start[1],
        terminal=mdp.terminal,
        discount=mdp.objective.discount,
        sign=mdp.objective.sign,
    )
    # To numba a writable array is another type, for which it would compile the loop again.
    freeze(*(part for part in arrays if isinstance(part, np.ndarray)))
    return _phase_arrays.setdefault(phase, arrays)
