"""This module holds `Run`, the result of `learn`, and compares several such results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, is_dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from mdpkit.core import progress
from mdpkit.core.arguments import whole_number
from mdpkit.core.dead_ends import dead_ends
from mdpkit.core.mdp import MDP
from mdpkit.core.outcomes import Outcomes
from mdpkit.core.results import Iterate
from mdpkit.core.rows import offsets_of, owners
from mdpkit.core.tables import Columns, Tabular
from mdpkit.core.types import Floats, Ints, Mask, freeze
from mdpkit.errors import Diagnostic, MdpError, counted
from mdpkit.learning.curves import CUMULATIVE, MEASURES, Curve, block_ends, block_means
from mdpkit.learning.phases import Phase
from mdpkit.learning.protocol import Agent, labels
from mdpkit.learning.scheduling import on_threads
from mdpkit.learning.trial import NEVER, Experiment, History, RawSnapshot
from mdpkit.learning.truth import GroundTruth

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True, eq=False)
class Snapshot(Iterate):
    """What the first run had learned at one time, with `values` and `policy` by state.

    Attributes:
        q: The action value of each pair of `world`.
        world: The model that held at that time.
        steps: The number of steps that had been taken.
        episodes: The number of episodes that had ended.
        visited: The mask of the states in which the agent had acted.
    """

    q: Floats
    world: MDP
    steps: int
    episodes: int
    visited: Mask


@dataclass(frozen=True, eq=False, repr=False)
class Run(Tabular):
    """The result of `learn`: independent runs of one agent, with a row of each array for each.

    Where runs differ in length, their rows are those of a masked array. Rewards and values have
    the model's sense: they are costs if it minimizes. Under a horizon, `q`, `values` and `policy`
    are those of the first stage. They raise `MdpError` for an agent that has no table.

    Attributes:
        mdp: The model that was learned.
        agent: The agent as it was given, before any learning.
    """

    mdp: MDP
    agent: Agent
    _experiment: Experiment
    _histories: Sequence[History]

    @property
    def by_step(self) -> bool:
        """Whether `steps` was given without `until`, so that there is a curve by step."""
        return self._experiment.by_step

    @property
    def has_table(self) -> bool:
        """Whether the agent has `q` or `values`, and so a learned policy."""
        return all(end.q is not None or end.values is not None for end in self._ends)

    @property
    def counts_updates(self) -> bool:
        """Whether the agent has the attribute `updates`."""
        return any(history.updates is not None for history in self._histories)

    @cached_property
    def episode_lengths(self) -> Ints:
        """The number of steps in each episode, of shape (runs, episodes)."""
        return _by_run([history.episodes["length"] for history in self._histories])

    @cached_property
    def returns(self) -> Floats:
        """The discounted sum of each episode's rewards, of shape (runs, episodes)."""
        return _by_run([history.episodes["return_"] for history in self._histories])

    @cached_property
    def truncated(self) -> Mask:
        """Whether a step budget cut each episode short, of shape (runs, episodes)."""
        return _by_run([history.episodes["truncated"] for history in self._histories])

    @cached_property
    def cumulative_reward(self) -> Floats:
        """The undiscounted sum of all rewards so far, of shape (runs, steps), if `by_step`."""
        if not self.by_step:
            raise MdpError("the cumulative reward is kept when steps is given, and until is not")
        return _by_run([history.cumulative_reward for history in self._histories])

    @cached_property
    def steps(self) -> Ints:
        """The number of real steps that each run took."""
        return _by_run([end.steps for end in self._ends])

    @cached_property
    def updates(self) -> Ints:
        """Each run's number of updates, real and planned; 0 if the agent does not count them."""
        return _by_run([history.updates or 0 for history in self._histories])

    @cached_property
    def satisfied(self) -> Mask:
        """Whether `until`, and not its budget, ended each run."""
        return _by_run([history.satisfied for history in self._histories])

    @property
    def world(self) -> MDP:
        """The last world that a run came to: `mdp`, unless that changes."""
        return self._phases[-1].mdp

    @cached_property
    def q(self) -> Floats:
        """The learned action values, or a lookahead on `values`, of shape (runs, pairs)."""
        return _by_run([self._signed(end.action_values(self._phases[-1])[0]) for end in self._ends])

    @cached_property
    def values(self) -> Floats:
        """The learned state values, or the best of `q`, of shape (runs, states)."""
        return _by_run([self._signed(end.state_values(self._phases[-1])) for end in self._ends])

    @cached_property
    def policy(self) -> Ints:
        """Each state's first action that `q` ranks best, of shape (runs, states)."""
        return _by_run([end.policy(self._phases[-1])[0] for end in self._ends])

    @cached_property
    def policy_value(self) -> Floats:
        """The true start value of each run's `policy`, or NaN if it cannot be proven."""
        return _by_run([self._truth.policy_value(end, self._phases[-1]) for end in self._ends])

    @property
    def optimal_value(self) -> float:
        """The best that `policy_value` can be; NaN if the model cannot be solved."""
        return float(self._truth.optimum["value"][-1])

    @cached_property
    def notes(self) -> tuple[Diagnostic, ...]:
        """A note if episodes got stuck in a dead end, the usual reason for a flat curve."""
        last_states = np.concatenate([each.episodes["last_state"] for each in self._histories])
        stuck = last_states[dead_ends(self.world)[last_states]]
        if not len(stuck):
            return ()
        share = f"{len(stuck):,} of {counted(len(last_states), 'episode')}"
        example = self.world.names.describe(int(np.bincount(stuck).argmax()))
        message = f"{share} got stuck in a state that is not terminal and that no action leaves"
        hint = "if play should end there, make it terminal; else truncate sooner, by max_steps"
        return (Diagnostic(message, notes=(f"most often in {example}",), help=hint),)

    @cached_property
    def snapshots(self) -> tuple[Snapshot, ...]:
        """The first run at its end and, with `snapshot_every`, at its start and that often."""
        snapshots = self._histories[0].snapshots
        is_asked = self._experiment.snapshot_every < NEVER
        return tuple(map(self._snapshot, snapshots if is_asked else snapshots[-1:]))

    def learned_model(self, number: int = 0) -> Outcomes:
        """Return the model that a planning agent has learned.

        Args:
            number: The number of the run.

        Returns:
            The outcomes that it believes each pair of `world` to have. An untried pair has none.

        Raises:
            MdpError: The agent is no planner, or there is no such run.
        """
        number = whole_number("the run's number", number, 0, len(self._histories) - 1)
        if (outcomes := self._histories[number].outcomes) is None:
            raise MdpError(f"{self.agent.name} learns no model; Dyna and prioritized sweeping do")
        rows = self._phases[-1].rows[outcomes["pair"]]
        kept = np.flatnonzero((rows >= 0) & (outcomes["probability"] > 0))
        outcomes = outcomes[kept[np.argsort(rows[kept], kind="stable")]]
        return Outcomes(
            offsets=offsets_of(np.bincount(rows[kept], minlength=self.world.n_pairs)),
            next_states=outcomes["next_state"].astype(np.int32),
            probabilities=outcomes["probability"].copy(),
            rewards=self._signed(outcomes["reward"]),
        )

    def predecessor_graph(self, number: int = 0) -> nx.MultiDiGraph[int]:
        """Return `learned_model` as a graph.

        Args:
            number: The number of the run.

        Returns:
            A graph in the form of `MDP.predecessor_graph`.

        Raises:
            MdpError: The agent is no planner, or there is no such run.
        """
        from mdpkit.core.graphs import predecessor_graph

        model = self.learned_model(number)
        entries = sp.coo_array(
            (model.probabilities, (owners(model.offsets), model.next_states)),
            shape=(self.world.n_pairs, self.world.n_states),
        )
        entries.sum_duplicates()
        edges = entries.row, entries.col, entries.data
        return predecessor_graph(self.world.offsets, self.world.names, *edges)

    def curve(
        self, measure: str | None = None, *, points: int | None = None, last: int | None = None
    ) -> Curve:
        """Return the mean over runs of a measure, with its confidence band and the optimum.

        Args:
            measure: `"return"` or `"length"`, by episode; `"cumulative reward"`, by step; or
                `"regret"`, `"rms error"` or `"policy value"`, by step if `by_step`, else by
                episode. The default is the cumulative reward if `by_step`, else the return.
            points: The most points of the curve.
            last: The step or episode at which the curve ends, if the shortest run goes further.

        Returns:
            The curve. It ends with the shortest run.

        Raises:
            MdpError: There is no such measure, or these runs do not have it.
        """
        measure = measure or (CUMULATIVE if self.by_step else "return")
        last = NEVER if last is None else whole_number("last", last, 1)
        if measure not in MEASURES:
            raise MdpError(f"a curve shows one of {', '.join(MEASURES)}; not {measure!r}")
        unit = "step" if self.by_step and measure not in ("return", "length") else "episode"
        if measure in ("rms error", "policy value"):
            at, samples, optimum = self._snapshot_measure(measure, points, last)
        else:
            samples, optimum = (each[..., :last] for each in self._reward_measure(measure))
            at = block_ends(len(optimum), points)
            is_running_sum = measure in (CUMULATIVE, "regret")
            samples, optimum = (
                each[..., at - 1] if is_running_sum else block_means(each, at)
                for each in (samples, optimum)
            )
        return Curve.of(measure, self._title(measure), unit, at, samples, optimum)

    def columns(self) -> Columns:
        """Return the default curve, as the columns of a table."""
        return self.curve().columns()

    def __repr__(self) -> str:
        agent = repr(self.agent) if is_dataclass(self.agent) else self.agent.name
        updates = f" and {self.updates.mean():,.0f} updates" * self.counts_updates
        summary = (
            f"<Run: {agent}, {len(self.steps):,} times; "
            f"on average {self.steps.mean():,.0f} steps{updates}>"
        )
        return "\n".join([summary, *(note.render("note") for note in self.notes)])

    def _title(self, measure: str) -> str:
        objective = self.mdp.objective
        amount = "cost" if objective.minimize else "reward"
        titles = {
            "return": f"{'discounted' if objective.discount < 1 else 'total'} {amount} per episode",
            "length": "steps per episode",
            CUMULATIVE: f"cumulative {amount}",
            "regret": "cumulative regret",
            "rms error": "root mean square error of the values",
            "policy value": "value of the greedy policy",
        }
        return titles[measure]

    def _reward_measure(self, measure: str) -> tuple[NDArray[Any], Floats]:
        """Return a measure of the steps taken, as (runs, n), and its optimum, as (n,)."""
        if measure == CUMULATIVE or (measure == "regret" and self.by_step):
            samples = _common_columns(self.cumulative_reward)
            optimum = self._truth.by_step(samples.shape[1])[None]
        else:
            lengths = _common_columns(self.episode_lengths)
            samples = lengths if measure == "length" else _common_columns(self.returns)
            optimum = self._truth.by_episode("length" if measure == "length" else "return", lengths)
        if measure != "regret":
            return samples, optimum.mean(axis=0)
        regret = self._signed(optimum - samples)
        return regret if self.by_step else regret.cumsum(axis=1), np.zeros(samples.shape[1])

    def _snapshot_measure(
        self, measure: str, points: int | None, last: int
    ) -> tuple[Ints, Floats, Floats]:
        """Return the times, the samples and the optimum of a measure of the snapshots."""
        by_time = [
            {each.steps if self.by_step else each.episodes: each for each in history.snapshots}
            for history in self._with_snapshots
        ]
        at = reduce(np.intersect1d, map(list, by_time), np.array([*by_time[0]]))
        if not len(at := at[(at > 0) & (at <= last)]):
            raise MdpError("these runs have no snapshot in common; give a smaller snapshot_every")
        at, phases = at[block_ends(len(at), points) - 1], self._experiment.phases
        measure_of = self._truth.rms_error if measure == "rms error" else self._truth.policy_value
        samples = np.empty((len(by_time), len(at)))
        for number, own in enumerate(by_time):
            progress.report("evaluating", number / len(by_time))
            with progress.listening(None):
                samples[number] = [measure_of(own[k], phases[own[k].phase]) for k in at.tolist()]
        if measure == "rms error":
            return at, samples, np.zeros(len(at))
        current = [[own[k].phase for k in at.tolist()] for own in by_time]
        return at, samples, self._truth.optimum["value"][current].mean(axis=0)

    @cached_property
    def _with_snapshots(self) -> Sequence[History]:
        """Each run with its snapshots. The kernel keeps none at first, and so repeats its runs."""
        if self._experiment.keeps_snapshots:
            return self._histories
        experiment = replace(self._experiment, keeps_snapshots=True)
        experiment.check_size()
        return on_threads(experiment)

    @cached_property
    def _ends(self) -> list[RawSnapshot]:
        return [history.snapshots[-1] for history in self._histories]

    @cached_property
    def _phases(self) -> tuple[Phase, ...]:
        """The phases that any run came to."""
        return self._experiment.phases[: 1 + max(end.phase for end in self._ends)]

    @cached_property
    def _truth(self) -> GroundTruth:
        return GroundTruth(self._phases, self.agent, self._experiment.max_steps)

    def _signed(self, amounts: Floats) -> Floats:
        """Convert amounts to be maximized to the model's sense, or back."""
        return self.mdp.objective.sign * amounts + 0.0

    def _snapshot(self, raw: RawSnapshot) -> Snapshot:
        phase = self._experiment.phases[raw.phase]
        q, policy = self._signed(raw.action_values(phase)[0]), raw.policy(phase)[0]
        values, visited = self._signed(raw.state_values(phase)), raw.visited
        assert visited is not None
        freeze(q, policy, values, visited)
        return Snapshot(values, policy, q, phase.mdp, raw.steps, raw.episodes, visited)


def curves_of(runs: Sequence[Run], measure: str | None = None, **options: Any) -> list[Curve]:
    """Return the labelled curve of each of several agents, if they measure the same thing."""
    if not runs or not all(isinstance(run, Run) for run in runs):
        raise MdpError("expected one or more results of `learn`")
    curves = [run.curve(measure, **options) for run in runs]
    if len(titles := sorted({f"{curve.title} by {curve.unit}" for curve in curves})) > 1:
        raise MdpError(f"these curves cannot be compared: they show {' and '.join(titles)}")
    named = zip(labels([run.agent for run in runs]), curves, strict=True)
    return [replace(curve, label=name + " (median)" * curve.is_median) for name, curve in named]


def _by_run(rows: Sequence[Any]) -> NDArray[Any]:
    """Return the rows as one read-only array, masked past the end of the shorter ones."""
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


def _common_columns(table: NDArray[Any]) -> NDArray[Any]:
    """Return the columns that every run has."""
    return np.asarray(table)[:, : np.ma.count(table, axis=1).min()]
