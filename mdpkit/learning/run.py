"""What `learn` gives back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from mdpkit.core.arguments import whole_number
from mdpkit.core.mdp import MDP
from mdpkit.core.outcomes import Outcomes
from mdpkit.core.results import Iterate
from mdpkit.core.rows import offsets_of, owners
from mdpkit.core.tables import Columns, Tabular
from mdpkit.core.types import Floats, Ints, Mask, freeze
from mdpkit.errors import Diagnostic, MdpError
from mdpkit.learning.agents import Agent, Planner
from mdpkit.learning.curves import CUMULATIVE, Curve
from mdpkit.learning.life import History, Moment, Task
from mdpkit.learning.notes import explain_dead_ends
from mdpkit.learning.optimum import Optimum
from mdpkit.learning.worlds import discount_of, eras
from mdpkit.solvers import evaluate

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True, eq=False)
class Snapshot(Iterate):
    """A learner after `steps` steps and `episodes` episodes, with `q` by pair of `world`."""

    q: Floats
    world: MDP
    steps: int
    episodes: int


@dataclass(frozen=True, eq=False, repr=False)
class Run(Tabular):
    """Independent runs of one agent. Each array has a row or a number for each run.

    Where runs differ in length, their rows are those of a masked array. Rewards and values have
    the model's sense: they are costs if it minimizes.
    """

    mdp: MDP
    _task: Task
    _histories: Sequence[History]

    @property
    def agent(self) -> Agent:
        return self._task.agent

    @property
    def by_step(self) -> bool:
        """Whether `steps` was given without `until`, so that there is a curve by step."""
        return self._task.by_step

    @cached_property
    def episode_lengths(self) -> Ints:
        """(runs, episodes)."""
        return _rows([history.episodes["length"] for history in self._histories])

    @cached_property
    def returns(self) -> Floats:
        """(runs, episodes): the discounted sum of each episode's rewards."""
        return _rows([history.episodes["return_"] for history in self._histories])

    @cached_property
    def truncated(self) -> Mask:
        """(runs, episodes): whether a step budget cut the episode short."""
        return _rows([history.episodes["truncated"] for history in self._histories])

    @cached_property
    def cumulative_reward(self) -> Floats:
        """(runs, steps): the sum of all rewards so far, not discounted."""
        if not self.by_step:
            raise MdpError("the cumulative reward is kept when steps is given, and until is not")
        return _rows([history.cumulative_reward for history in self._histories])

    @cached_property
    def steps(self) -> Ints:
        """(runs,): the real steps taken."""
        return _rows([history.moments[-1].steps for history in self._histories])

    @cached_property
    def updates(self) -> Ints:
        """(runs,): how often an action value was updated, from a real step or in planning."""
        return _rows([history.updates for history in self._histories])

    @cached_property
    def satisfied(self) -> Mask:
        """(runs,): whether `until` ended the run, rather than its budget."""
        return _rows([history.satisfied for history in self._histories])

    @property
    def world(self) -> MDP:
        """The last world that a run came to: `mdp`, unless that changes."""
        return eras(self.mdp)[1][self._era]

    @cached_property
    def q(self) -> Floats:
        """(runs, pairs of `world`): the learned action values."""
        return _rows([self._q(history.moments[-1], self._era) for history in self._histories])

    @cached_property
    def policy(self) -> Ints:
        """(runs, states): the first of each state's actions in `world` that `q` ranks best."""
        world = self._task.timeline.worlds[self._era]
        return _rows([world.greedy(history.moments[-1].q) for history in self._histories])

    @cached_property
    def policy_value(self) -> Floats:
        """(runs,): the true start value of each `policy` in `world`."""
        return _rows([evaluate(self.world, policy).start_value for policy in self.policy])

    @property
    def optimal_value(self) -> float:
        """The best that `policy_value` can be."""
        return float(self._best.start_values[-1])

    @cached_property
    def notes(self) -> tuple[Diagnostic, ...]:
        """What kept the agent from learning, where that can be told."""
        last_states = [history.episodes["last_state"] for history in self._histories]
        return explain_dead_ends(self.world, np.concatenate(last_states))

    @cached_property
    def snapshots(self) -> tuple[Snapshot, ...]:
        """The first run at its start, as often as `snapshot_every` asked, and at its end."""
        return tuple(map(self._snapshot, self._histories[0].moments))

    def learned_model(self, number: int = 0) -> Outcomes:
        """What one run believes of each pair of `world`. An untried pair has no outcome."""
        if not isinstance(self.agent, Planner):
            raise MdpError(f"{self.agent.name} learns no model; Dyna and prioritized sweeping do")
        number = whole_number("the run's number", number, 0, len(self._histories) - 1)
        world, outcomes = self._task.timeline.worlds[self._era], self._histories[number].outcomes
        rows = world.rows[outcomes["pair"]]
        kept = np.flatnonzero((rows >= 0) & (outcomes["probability"] > 0))
        outcomes = outcomes[kept[np.argsort(rows[kept], kind="stable")]]
        return Outcomes(
            offsets=offsets_of(np.bincount(rows[kept], minlength=len(world.pairs))),
            next_states=outcomes["next_state"].astype(np.int32),
            probabilities=outcomes["probability"].copy(),
            rewards=world.sign * outcomes["reward"] + 0.0,
        )

    def predecessor_graph(self, number: int = 0) -> nx.MultiDiGraph[int]:
        """As `MDP.predecessor_graph`, for the model that one run has learned."""
        from mdpkit.core.graphs import predecessor_graph

        model = self.learned_model(number)
        entries = sp.coo_array(
            (model.probabilities, (owners(model.offsets), model.next_states)),
            shape=self.world.transitions.shape,
        )
        entries.sum_duplicates()
        return predecessor_graph(self.world, entries.row, entries.col, entries.data)

    def curve(
        self, measure: str | None = None, *, points: int | None = None, last: int | None = None
    ) -> Curve:
        """The `"return"` or `"length"` by episode, or the `"cumulative reward"` by step.

        The default is the last if there is one, else the first. The curve ends with the shortest
        run, or at step or episode `last`, and has at most `points` points.
        """
        measure = measure or (CUMULATIVE if self.by_step else "return")
        objective, best = self.mdp.objective, self._best
        amount = "cost" if objective.minimize else "reward"
        if measure == CUMULATIVE:
            title, samples = f"cumulative {amount}", _shared_part(self.cumulative_reward)
            optimum = best.by_step(samples.shape[1])
        elif measure == "length":
            title, samples = "steps per episode", _shared_part(self.episode_lengths)
            optimum = best.by_episode(best.lengths, samples)
        elif measure == "return":
            kind = "discounted" if discount_of(objective) < 1 else "total"
            title, samples = f"{kind} {amount} per episode", _shared_part(self.returns)
            optimum = best.by_episode(best.returns, _shared_part(self.episode_lengths))
        else:
            raise MdpError(f"a curve shows return, length or {CUMULATIVE}, not {measure!r}")
        last = None if last is None else whole_number("last", last, 1)
        return Curve.of(measure, title, samples[:, :last], optimum[:last], points)

    def columns(self) -> Columns:
        """The default curve, as the columns of a table."""
        return self.curve().columns()

    def __repr__(self) -> str:
        summary = (
            f"<Run: {self.agent!r}, {len(self.steps):,} times; "
            f"on average {self.steps.mean():,.0f} steps and {self.updates.mean():,.0f} updates>"
        )
        return "\n".join([summary, *(note.render("note") for note in self.notes)])

    @cached_property
    def _era(self) -> int:
        return max(history.moments[-1].era for history in self._histories)

    @cached_property
    def _best(self) -> Optimum:
        begins, worlds = eras(self.mdp)
        return Optimum.of(begins[: self._era + 1], worlds[: self._era + 1], self._task.max_steps)

    def _q(self, moment: Moment, era: int) -> Floats:
        world = self._task.timeline.worlds[era]
        return world.sign * world.by_row(moment.q) + 0.0

    def _snapshot(self, moment: Moment) -> Snapshot:
        world, q = eras(self.mdp)[1][moment.era], self._q(moment, moment.era)
        policy = self._task.timeline.worlds[moment.era].greedy(moment.q)
        values = q[world.offsets[:-1] + policy]
        freeze(q, policy, values)
        return Snapshot(values, policy, q, world, moment.steps, moment.episodes)


def _rows(rows: Sequence[Any]) -> NDArray[Any]:
    """The rows as one read-only array, masked past the end of the shorter ones."""
    sizes = np.array([np.size(row) for row in rows])
    if (sizes == sizes[0]).all():
        table = np.array(rows)
    else:
        absent = np.arange(sizes.max()) >= sizes[:, None]
        table = np.zeros(absent.shape, rows[0].dtype)
        table[~absent] = np.concatenate(rows)
        table = np.ma.MaskedArray(table, absent)
    freeze(table)
    return table


def _shared_part(table: NDArray[Any]) -> NDArray[Any]:
    """The columns that every run has."""
    return np.asarray(table)[:, : np.ma.count(table, axis=1).min()]
