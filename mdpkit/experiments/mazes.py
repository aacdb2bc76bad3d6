"""This module compares the planning agents in mazes, after chapter 8 of Sutton and Barto."""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mdpkit.analysis.simulation import simulate
from mdpkit.core.mdp import MDP
from mdpkit.core.tables import Columns
from mdpkit.core.types import Ints
from mdpkit.core.workers import thread_count
from mdpkit.experiments.finding import Finding, compare_agents, titled
from mdpkit.learning import DynaQ, DynaQPlus, Estimate, PrioritizedSweeping, Run, learn
from mdpkit.loading import load
from mdpkit.plot.canvas import COLOURS, Picture, style_chart
from mdpkit.solvers import solve

_PLANNERS = DynaQ(alpha=0.5), PrioritizedSweeping(alpha=0.5, theta=1e-4)
_MAX_DETOUR = 1.2
_MAX_STEPS = 2_000_000
_SIZES_TITLE = "Updates until the greedy path is within 1.2 times the shortest"


def dyna_maze(runs: int = 500, seed: int = 0) -> Finding:
    """Compare Dyna-Q with 0, 5 and 50 planning steps (Figure 8.2)."""
    mdp, agents = load("dyna_maze"), [DynaQ(alpha=0.1, planning_steps=n) for n in (0, 5, 50)]
    title = "Dyna maze: planning speeds up learning"
    return compare_agents(title, mdp, agents, _lengths, "length", episodes=50, runs=runs, seed=seed)


def blocking_maze(runs: int = 500, seed: int = 0) -> Finding:
    """Compare Dyna-Q and Dyna-Q+ where the short path closes (Figure 8.4)."""
    mdp = load("blocking_maze")
    agents = DynaQ(alpha=1, planning_steps=10), DynaQPlus(alpha=1, planning_steps=10, kappa=1e-4)
    title = "Blocking maze: the short way closes, and a longer one opens"
    return compare_agents(title, mdp, agents, _rewards, steps=3000, runs=runs, seed=seed)


def shortcut_maze(runs: int = 500, seed: int = 0) -> Finding:
    """Compare Dyna-Q and Dyna-Q+ where a shorter path opens (Figure 8.5)."""
    mdp, title = load("shortcut_maze"), "Shortcut maze: a shorter way opens"
    agents = DynaQ(alpha=1, planning_steps=50), DynaQPlus(alpha=1, planning_steps=50, kappa=1e-3)
    sum_up = partial(_rewards, old_length=_shortest_path(mdp))
    return compare_agents(title, mdp, agents, sum_up, steps=6000, runs=runs, seed=seed)


def _shortest_path(maze: MDP) -> int:
    return int(simulate(maze, solve(maze), episodes=1).lengths[0])


def _lengths(run: Run) -> dict[str, Estimate]:
    return {
        "steps in episodes 2 to 50": Estimate.of(run.episode_lengths[:, 1:].sum(axis=1)),
        "steps in each of the last ten": Estimate.of(run.episode_lengths[:, -10:].mean(axis=1)),
    }


def _rewards(run: Run, old_length: float = np.inf) -> dict[str, Estimate]:
    """Sum up a changing maze. Without the new gap, an episode takes at least `old_length` steps."""
    lengths = run.episode_lengths
    after_change = lengths.cumsum(axis=1) - lengths >= run.mdp.changes[0].steps
    by_new_way = after_change & ~run.truncated & (lengths < old_length)
    return {
        "final reward": Estimate.of(run.cumulative_reward[:, -1]),
        "share of runs that take the new way": Estimate.of(np.array(by_new_way.any(axis=1))),
    }


def maze_sizes(runs: int = 20, seed: int = 0, scales: Iterable[int] = range(1, 13)) -> Finding:
    """Compare prioritized sweeping and Dyna-Q as the maze grows (Example 8.4)."""
    with ThreadPoolExecutor(thread_count()) as pool:
        options = {"runs": runs, "seed": seed, "executor": pool}
        results = {(k, run.agent.name): run for k in scales for run in _trained(k, **options)}
    summary = {
        f"scale {scale}, {agent}": {
            "updates": Estimate.of(run.updates),
            "steps": Estimate.of(run.steps),
            "share of runs that get there": Estimate(run.satisfied.mean()),
        }
        for (scale, agent), run in results.items()
    }
    rows = [
        (*key, *astuple(Estimate.of(run.updates)), run.satisfied.mean())
        for key, run in results.items()
    ]
    titles = "scale", "agent", "updates", "margin", "solved"
    columns = dict(zip(titles, map(np.array, zip(*rows, strict=True)), strict=True))
    return Finding(_SIZES_TITLE, summary, columns, partial(_sizes_figure, columns))


def _trained(scale: int, **options: Any) -> list[Run]:
    maze = load("dyna_maze", params={"scale": scale})
    until = partial(_arrives, maze, int(_MAX_DETOUR * _shortest_path(maze)))
    return [
        learn(maze, a, until=until, steps=_MAX_STEPS, max_steps=_MAX_STEPS, **options)
        for a in _PLANNERS
    ]


def _arrives(maze: MDP, most_steps: int, policy: Ints) -> bool:
    """Return whether a policy comes to the goal in time. Each pair of a maze has one outcome."""
    following, first_pair = maze.outcomes.next_states.item, maze.offsets.item
    state = int(maze.start.argmax())
    for _ in range(most_steps):
        state = following(first_pair(state) + policy.item(state))
    return bool(maze.terminal[state])


def _sizes_figure(columns: Columns) -> Figure:
    ax = Picture().add_subplot(yscale="log", xticks=np.unique(columns["scale"]))
    for agent, colour in zip(_PLANNERS, COLOURS, strict=False):
        own = columns["agent"] == agent.name
        x, y, margin, solved = (columns[n][own] for n in ("scale", "updates", "margin", "solved"))
        ever = solved > 0
        ax.plot(x[ever], y[ever], "o-", color=colour, markersize=5, label=agent.name)
        ax.fill_between(x, y - margin, y + margin, ever, color=colour, alpha=0.2, linewidth=0)
        for failed, marker, who in (ever & (solved < 1), "o", "some"), (~ever, "x", "all"):
            if failed.any():
                label = f"{who} runs give up, after {_MAX_STEPS:,} steps"
                ax.plot(x[failed], y[failed], marker, color=colour, mfc="white", label=label)
    style_chart(ax, "scale of the maze", "updates")
    ax.legend(frameon=False, fontsize=9)
    return titled(ax, _SIZES_TITLE)
