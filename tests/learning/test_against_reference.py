"""Every agent makes the same moves, and learns the same bits, as the plain reference."""

import math
from dataclasses import replace

import numpy as np
import pytest

import mdpkit
from mdpkit import MDP, Discounted
from mdpkit.core.mdp import Change
from tests.learning.reference import Reference, SplitMix64

AGENTS = [
    mdpkit.QLearning(alpha=0.5, epsilon=0.2),
    mdpkit.Sarsa(alpha=0.5, epsilon=0.3),
    mdpkit.ExpectedSarsa(alpha=1, epsilon=0.3),
    mdpkit.DynaQ(alpha=0.5, epsilon=0.2, planning_steps=3),
    mdpkit.DynaQPlus(alpha=1, planning_steps=3, kappa=0.05),
    mdpkit.PrioritizedSweeping(alpha=0.5, epsilon=0.4, planning_steps=2, theta=0.01),
]
N_STATES = 8


def random_world(rng, *, branching, minimize):
    """States with one to three of the actions a, b and c. One is terminal, and may be a start."""
    allowed = rng.random((N_STATES, 3)) < 0.7
    allowed[np.arange(N_STATES), rng.integers(3, size=N_STATES)] = True
    states, actions = np.nonzero(allowed)
    chances = np.zeros((len(states), N_STATES))
    for row in chances:
        row[rng.choice(N_STATES, branching, replace=False)] = rng.dirichlet(np.ones(branching))
    return MDP.from_pairs(
        chances / chances.sum(axis=1, keepdims=True),
        rng.integers(-2, 3, chances.shape),
        states,
        actions=np.array(list("abc"))[actions],
        objective=Discounted(rng.choice([0.5, 0.9, 1.0]), minimize=minimize),
        terminal=[rng.integers(N_STATES)],
        start=rng.choice(N_STATES, 3, replace=False),
    )


def test_the_generator_gives_the_published_stream():
    rng = SplitMix64(1234567)
    assert [rng.bits(), rng.bits()] == [6457827717110365317, 3203168211198807973]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("branching", "changes", "memory"),
    [(1, (), 1), (3, (), math.inf), (1, (70, 71, 150), 1), (2, (0, 100, 200), 50)],
    ids=["deterministic", "stochastic", "changing", "stochastic and changing"],
)
@pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.name)
def test_a_run_matches_the_reference(agent, branching, changes, memory, seed):
    rng = np.random.default_rng([seed, branching])
    first, *later = (
        random_world(rng, branching=branching, minimize=seed == 1) for _ in range(len(changes) + 1)
    )
    mdp = replace(first, changes=tuple(map(Change, changes, later)))
    if seed % 2:
        agent = replace(agent, alpha_decay=0.6, initial_q=1.5)
    if seed == 2 and hasattr(agent, "memory"):
        agent, memory = replace(agent, memory=2), 2

    run = mdpkit.learn(mdp, agent, steps=300, max_steps=12, seed=seed)
    plain = Reference(mdp, agent, steps=300, max_steps=12, memory=memory, seed=seed)

    assert run.world is plain.world
    assert run.cumulative_reward[0].tolist() == np.cumsum(plain.rewards).tolist()
    episodes = zip(run.episode_lengths[0], run.returns[0], run.truncated[0], strict=True)
    assert list(episodes) == plain.episodes
    pairs = [pair for state in range(N_STATES) for pair in plain.pairs(state)]
    assert run.q[0].tolist() == [plain.sign * plain.q[pair] for pair in pairs]
    assert run.updates[0] == plain.updates.total()
