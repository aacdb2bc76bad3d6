"""This module compares temporal-difference methods, after chapter 6 of Sutton and Barto."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from mdpkit.experiments.finding import Finding, compare_agents, titled
from mdpkit.learning import (
    Agent,
    Curve,
    DoubleQLearning,
    Estimate,
    MonteCarloPrediction,
    QLearning,
    Run,
    Sarsa,
    TDPrediction,
    learn,
)
from mdpkit.learning.curves import stacked
from mdpkit.loading import load, loads
from mdpkit.plot.canvas import axes
from mdpkit.plot.curves import draw_curves

_RANDOM_WALK = """
var position: 0..6 = 3
action walk { chance { 0.5: position += 1; else: position -= 1 }; reward position == 6 }
terminal when position in {0, 6}
maximize total
"""

# The book's normal rewards, of mean -0.1 and variance 1, are a scaled binomial here.
_BIAS = """
var state: {A, B} = A
action left when state == A { state = B }
action right when state == A { stop }
action gamble(arm: 1..10) when state == B {
    heads ~ binomial(100, 0.5)
    reward (heads - 50) / 5 - 0.1
    stop
}
maximize total
"""
_BIAS_TITLE = "Maximization bias: Q-learning is lured by noise"
_MIN_LEFT = 0.05
"""With epsilon 0.1 and two actions, even the optimal policy goes left this often."""


def random_walk(runs: int = 100, seed: int = 0) -> Finding:
    """Compare TD(0) and Monte Carlo prediction on a walk of five states (Example 6.2)."""
    agents: list[Agent] = [TDPrediction(alpha=a, initial_value=0.5) for a in (0.05, 0.1, 0.15)]
    agents += [MonteCarloPrediction(alpha=a, initial_value=0.5) for a in (0.02, 0.04, 0.08)]
    mdp, title = loads(_RANDOM_WALK), "Random walk: TD learns faster than Monte Carlo"
    return compare_agents(
        title, mdp, agents, _errors, "rms error", episodes=100, runs=runs, seed=seed
    )


def _errors(run: Run) -> dict[str, Estimate]:
    curve = run.curve("rms error", points=4)
    errors = list(map(Estimate, curve.mean, curve.high - curve.mean))
    return {f"error after {curve.at[i]} episodes": errors[i] for i in (0, -1)}


def cliff_walking(runs: int = 100, seed: int = 0) -> Finding:
    """Compare Sarsa and Q-learning beside a cliff (Example 6.6)."""
    mdp, agents = load("cliff"), [Sarsa(alpha=0.5), QLearning(alpha=0.5)]
    title = "Cliff walking: Sarsa keeps clear of the edge, and earns more"
    return compare_agents(
        title, mdp, agents, _returns, points=100, episodes=500, runs=runs, seed=seed
    )


def _returns(run: Run) -> dict[str, Estimate]:
    return {
        "return in the last 100 episodes": Estimate.of(run.returns[:, -100:].mean(axis=1)),
        "median greedy value": Estimate(float(np.median(run.policy_value))),
        "share that loop": Estimate(np.isinf(run.policy_value).mean()),
    }


def maximization_bias(runs: int = 500, seed: int = 0) -> Finding:
    """Compare Q-learning and Double Q-learning where rewards are noise (Example 6.7)."""
    mdp, summary, curves = loads(_BIAS), {}, []
    for agent in QLearning(), DoubleQLearning():
        run = learn(mdp, agent, episodes=300, runs=runs, seed=seed)
        went_left, at = run.episode_lengths == 2, np.arange(1, 301)
        optimum = np.full(len(at), _MIN_LEFT)
        title = "share of episodes that go left"
        curve = Curve.of("left", title, "episode", at, went_left, optimum)
        curves.append(replace(curve, label=agent.name))
        summary[agent.name] = {
            "left in episodes 11 to 40": Estimate.of(went_left[:, 10:40].mean(axis=1)),
            "left in the last 20": Estimate.of(went_left[:, -20:].mean(axis=1)),
        }
    return Finding(_BIAS_TITLE, summary, stacked(curves), partial(_bias_figure, curves))


def _bias_figure(curves: list[Curve]) -> Figure:
    return titled(draw_curves(axes(None), curves), _BIAS_TITLE)
