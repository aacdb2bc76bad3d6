"""This module solves a 4x4 grid with two barriers, by value iteration and policy iteration."""

from __future__ import annotations

from functools import partial

import numpy as np
from matplotlib.figure import Figure

from mdpkit import plot
from mdpkit.core.results import Evaluation, Solution
from mdpkit.core.tables import state_columns
from mdpkit.experiments.finding import Finding
from mdpkit.learning import Estimate
from mdpkit.loading import load
from mdpkit.plot.canvas import Picture
from mdpkit.solvers import evaluate, solve

_TITLE = "Barrier grid: both iterations find the shortest ways"


def barrier_grid(runs: int = 1, seed: int = 0) -> Finding:
    """Compare the two methods. Nothing is random, so `runs` and `seed` are ignored."""
    mdp = load("barrier_grid")
    random = evaluate(mdp, "uniform")
    q = mdp.rewards + mdp.operator.expect(random.values)
    greedy = [q[mdp.pairs(state)].argmax() for state in range(mdp.n_states)]
    by_values = solve(mdp, method="value-iteration", keep_iterates=True)
    by_policies = solve(mdp, method="policy-iteration", initial_policy=greedy)
    summary = {
        solution.method.replace("-", " "): {
            "iterations": Estimate(solution.iterations),
            "mean value": Estimate(solution.start_value),
            "lowest value": Estimate(solution.values.min()),
            "error bound": Estimate(solution.error_bound),
        }
        for solution in (by_values, by_policies)
    }
    figure = partial(_figure, by_values, random, by_policies)
    values = {"value_iteration": by_values.values, "policy_iteration": by_policies.values}
    return Finding(
        _TITLE, summary, state_columns(mdp.names, np.arange(mdp.n_states)) | values, figure
    )


def _figure(by_values: Solution, random: Evaluation, by_policies: Solution) -> Figure:
    figure = Picture(8.0, 5.9)
    halves = figure.add_gridspec(1, 2, width_ratios=[2, 1], wspace=0.08)
    left, right = (figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1]))
    draw = partial(plot.grid, path=False, key=False)
    steps = np.linspace(0, len(by_values.iterates) - 1, 4).astype(int).tolist()
    ends = by_values.values.min(), 0.0
    for panel, step in enumerate(steps, 1):
        ax = draw(by_values, ax=left.add_subplot(2, 2, panel), step=step, limits=ends)
        ax.set_title(f"after sweep {step + 1}", fontsize=10)
    draw(random, ax=right.add_subplot(2, 1, 1)).set_title("the random policy", fontsize=10)
    ax = draw(by_policies, ax=right.add_subplot(2, 1, 2), limits=ends)
    ax.set_title("improved until it is stable", fontsize=10)
    left.suptitle("Value iteration")
    right.suptitle("Policy iteration")
    return figure
