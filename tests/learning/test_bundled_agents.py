"""The agents that have no kernel, against updates done by hand and against the true values."""

import numpy as np
import pytest

import mdpkit
from mdpkit import (
    DoubleQLearning,
    MonteCarloControl,
    MonteCarloPrediction,
    NStepSarsa,
    Sarsa,
    SarsaLambda,
    TDPrediction,
    learn,
)
from mdpkit.learning.agents import AGENTS

CHAIN = mdpkit.loads("""
    var x: 0..3 = 0
    action go { x += 1; reward 2 ** x }
    terminal when x == 3
    maximize discounted(0.5)
""")
ROBOT = mdpkit.load("recycling_robot")
CONTROL = [*AGENTS, DoubleQLearning, NStepSarsa, SarsaLambda, MonteCarloControl]


@pytest.mark.parametrize(
    ("agent", "values"),
    [
        (NStepSarsa(n=2, alpha=1, initial_q=8), [2 + 4 / 2 + 8 / 4, 4 + 8 / 2, 8]),
        (SarsaLambda(lam=0.5, alpha=1), [2 + 4 / 4 + 8 / 16, 4 + 8 / 4, 8]),
        (MonteCarloControl(alpha=0.5), [3, 4, 4]),
        (DoubleQLearning(alpha=1), [1, 2, 4]),
        (TDPrediction(alpha=1, initial_value=10), [2 + 5, 4 + 5, 8]),
        (MonteCarloPrediction(alpha=1, initial_value=10), [6, 8, 8]),
    ],
    ids=lambda agent: getattr(agent, "name", ""),
)
def test_one_episode_by_hand(agent, values):
    assert learn(CHAIN, agent, episodes=1).values.tolist() == [[*values, 0]]


@pytest.mark.parametrize(
    "agent",
    [
        NStepSarsa(alpha=1, initial_q=16),
        MonteCarloControl(alpha=1, initial_q=16),
        MonteCarloPrediction(alpha=1, initial_value=16),
    ],
    ids=lambda agent: agent.name,
)
def test_a_truncated_return_ends_with_a_value(agent):
    assert learn(CHAIN, agent, episodes=1, max_steps=2).values.tolist() == [[8, 12, 16, 0]]


def test_monte_carlo_counts_only_a_first_visit():
    mdp = mdpkit.loads("action a { reward 1 }\nmaximize total")
    run = learn(mdp, MonteCarloPrediction(alpha=1), episodes=1, max_steps=5)
    assert (run.values.tolist(), run.updates.tolist()) == ([[5]], [1])


@pytest.mark.parametrize("agent", [NStepSarsa(n=1), SarsaLambda(lam=0)], ids=["n = 1", "λ = 0"])
def test_the_one_step_cases_are_sarsa(agent):
    cliff = mdpkit.load("cliff", params={"slip": 0.1})
    assert learn(cliff, agent, steps=500).q.tolist() == learn(cliff, Sarsa(), steps=500).q.tolist()


@pytest.mark.parametrize("kind", [TDPrediction, MonteCarloPrediction])
def test_prediction_finds_the_values_of_its_policy(kind):
    def policy(state):
        return {"search": 0.25, "wait": 0.75}

    mdp = ROBOT.with_objective(mdpkit.Discounted(0.5))
    run = learn(mdp, kind(policy, alpha=1, alpha_decay=0.8), episodes=2000, max_steps=10)
    errors = run.values[0] - mdpkit.evaluate(mdp, policy).values
    assert abs(errors).max() < 0.1
    assert run.curve("rms error", points=1).mean == pytest.approx(np.sqrt(np.mean(errors**2)))


@pytest.mark.parametrize("kind", CONTROL)
def test_under_a_horizon_the_policy_changes_with_the_stage(kind):
    """Growing pays only if a step is left to harvest in."""
    mdp = mdpkit.loads("""
        var size: 0..1 = 0
        action harvest { reward 1 + 5 * size; size = 0 }
        action grow { size = 1 }
        maximize horizon(5)
    """)
    run = learn(mdp, kind(alpha=0.3, epsilon=mdpkit.decay(1, 0, episodes=150)), episodes=150)
    assert run.policy_value[0] == run.optimal_value == run.returns[0, -1] == 13
    assert run.curve().optimum == pytest.approx(13)


@pytest.mark.parametrize("kind", CONTROL[:-1])
def test_under_average_the_better_loop_wins(kind):
    """The reward of the longer loop comes late, and the rewards are far from 0."""
    mdp = mdpkit.loads("""
        table {
            a short -> a reward 11; a long -> b reward 10
            b on -> c reward 10; c on -> a reward 19
        }
        maximize average
    """)
    run = learn(mdp, kind(epsilon=0.5), steps=1500)
    assert run.policy_value[0] == pytest.approx(13)
    assert abs(run.q).max() < 200


def test_differential_q_learning_finds_the_bias():
    mdp = mdpkit.loads("table { a go -> b reward 4; b go -> a }\nmaximize average")
    assert learn(mdp, mdpkit.QLearning(), steps=2000).curve("rms error").mean[-1] < 1e-3
