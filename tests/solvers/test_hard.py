"""Models of ordinary shapes that strain one step of the solver, with closed-form answers."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

import mdpkit
from mdpkit import MDP, Average, Discounted, Horizon, Reach, Total
from tests.benchmarks.families import lake


def walk(n, ups, objective, rewards=0.0, terminal=None):
    """States 0..n. Action a goes up with the chance `ups[a]`, and else down."""
    shift = sp.eye_array(n + 1, k=1, format="lil")
    up, down = shift.copy(), shift.T.copy()
    up[n, n] = down[0, 0] = 1
    R = np.broadcast_to(rewards, (n + 1, len(ups)))
    return MDP.from_arrays(
        [p * up + (1 - p) * down for p in ups], R, objective=objective, terminal=terminal
    )


@pytest.mark.parametrize("n", [3_000, 15_000])
def test_a_plateau_of_values_that_round_to_1_is_proven(n):
    mdp = walk(n, [0.4, 0.6], Reach([n]), terminal=[0, n])
    solution = mdpkit.solve(mdp)
    exact = -np.expm1(np.arange(n + 1) * np.log(0.4 / 0.6))
    assert (np.abs(solution.values - exact) <= solution.errors + 1e-15).all()
    assert solution.error_bound <= 1e-6
    assert mdpkit.evaluate(mdp, solution.policy).values == pytest.approx(exact, abs=1e-6)


def test_news_from_the_far_end_does_not_take_a_round_a_state():
    n, rewards = 2_000, np.zeros((2_001, 2))
    rewards[0, 0], rewards[n, 1] = 0.01, 1
    solution = mdpkit.solve(walk(n, [0, 0.75], Average(), rewards))
    assert solution.values == pytest.approx(2 / 3, abs=1e-6)
    assert solution.iterations < 100


def test_a_fair_walk_of_a_million_steps_meets_the_tolerance():
    solution = mdpkit.solve(walk(2_000, [0.5], Total(), 1.0, terminal=[0, 2_000]))
    states = np.arange(2_001)
    assert np.abs(solution.values - states * (2_000 - states)).max() <= solution.error_bound
    assert solution.error_bound <= (1e-6 if np.finfo(np.longdouble).eps < 1e-18 else 1e-5)


def test_a_tiny_discount_keeps_six_digits():
    rewards = np.zeros((401, 1))
    rewards[400] = 1
    values = mdpkit.solve(walk(400, [1.0], Discounted(1e-12), rewards)).values
    assert values[-20:] == pytest.approx(1e-12 ** np.arange(19, -1, -1), rel=1e-6, abs=0)


def test_a_ladder_with_a_free_toggle_on_each_rung():
    text = """
        var x: 0..300
        var side: bool
        action toggle { side = not side }
        action bet { chance { 0.5: x += 1; else: x -= 1 } }
        terminal when x == 0 or x == 300
        maximize reach(x == 300)
    """
    solution = mdpkit.solve(mdpkit.loads(text))
    assert solution.value(x=75, side=True) == pytest.approx(0.25, abs=1e-6)
    assert solution.action(x=75, side=True) == "bet"


@pytest.mark.parametrize(("back", "value"), [("1 - 1e-6", np.inf), ("1 + 1e-6", 2e12)])
def test_a_faint_cycle_is_weighed_beside_a_huge_one(back, value):
    text = f"""table {{
        a up -> b reward 1e12; b down -> a cost 1e12; a quit -> done reward 2e12
        a out -> c reward 1; c back -> a cost {back}
        terminal done
    }}; maximize total"""
    assert mdpkit.solve(mdpkit.loads(text)).value(state="a") == pytest.approx(value)


@pytest.mark.parametrize("seed", range(20))
def test_rewards_that_are_the_fall_of_a_potential_balance_in_every_cycle(seed):
    rng, n = np.random.default_rng(seed), 60
    potential = np.append(rng.integers(0, 4, n), -5.0)
    P = np.zeros((3, n + 1, n + 1))
    P[2, :, n] = 1
    for action in (0, 0, 1, 1):
        P[action, np.arange(n + 1), rng.integers(0, n, n + 1)] += 0.5
    mdp = MDP.from_arrays(P, (potential - P @ potential).T, objective=Total(), terminal=[n])
    assert mdpkit.solve(mdp).values == pytest.approx(potential + 5, abs=1e-6)


@pytest.mark.parametrize("hole", ["", "{ cost 1 }"])
def test_a_wide_lake_where_a_policy_can_dawdle_for_ever_so_long(hole):
    tiles = np.where(np.random.default_rng(0).random((100, 100)) < 0.1, "H", ".")
    tiles[:2, :2] = tiles[-2:, -2:] = "."
    tiles[0, 0], tiles[-1, -1] = "S", "G"
    rows = "\n".join(map("".join, tiles))
    mdp = mdpkit.loads(f'''
        grid """\n{rows}\n"""
        moves left, down, right, up slip 0.2
        tile "H" terminal {hole}
        tile "G" terminal {{ reward 1 }}
        maximize total
    ''')
    solution = mdpkit.solve(mdp)
    pairs = mdp.offsets[:-1] + solution.policy
    assert solution.error_bound <= 1e-6
    best = np.maximum.reduceat(mdp.rewards + mdp.transitions @ solution.values, mdp.offsets[:-1])
    assert best == pytest.approx(solution.values, abs=2e-6)
    # A faint discount keeps these equations solvable where the policy stays for ever.
    going = (1 - 1e-15) * sp.diags_array(1.0 * ~mdp.terminal) @ mdp.transitions[pairs]
    earned = spsolve((sp.eye_array(mdp.n_states) - going).tocsc(), mdp.rewards[pairs])
    assert earned == pytest.approx(solution.values, abs=2e-6)


def test_a_plateau_between_gains_that_have_errors():
    """The goal leads to a loop of gain 0.4, so each gain is 0.4 of the probability of the goal."""
    mdp = lake(60, avoid=False)
    goal, n = mdp.n_states - 1, mdp.n_states
    P = sp.block_diag([mdp.transitions, [[0.0]]], "lil")
    P[-2, goal], P[-2, n], P[-1, goal], P[-1, n] = 0.8, 0.2, 0.3, 0.7
    states = np.append(np.arange(n).repeat(np.diff(mdp.offsets)), n)
    ends = np.flatnonzero(mdp.terminal[:-1])
    looping = MDP.from_pairs(P, 1.0 * (states == n), states, objective=Average(), terminal=ends)
    gains = mdpkit.solve(looping).values
    assert gains[:n] == pytest.approx(0.4 * mdpkit.solve(mdp).values, abs=2e-6)


def test_an_acyclic_model_of_middle_size_takes_one_backup_a_state():
    n = 3_000
    P = sp.eye_array(n, k=1) / 2 + sp.eye_array(n, k=2) / 2
    mdp = MDP.from_arrays([P], np.ones(n), objective=Total(), terminal=[n - 2, n - 1])
    exact = [0.0, 0.0]
    while len(exact) < n:
        exact.append(1 + (exact[-1] + exact[-2]) / 2)
    solution = mdpkit.solve(mdp)
    assert solution.method == "backward induction"
    assert solution.values == pytest.approx(exact[::-1], abs=1e-6)


@pytest.mark.parametrize(("steps", "huge"), [(1, 1e9), (3, 2e8)])
def test_a_huge_reward_leaves_the_other_states_of_a_horizon_their_digits(steps, huge):
    rewards = np.array([0, 2.0**-30, huge])
    solution = mdpkit.solve(MDP.from_arrays([np.eye(3)], rewards, objective=Horizon(steps)))
    assert (np.abs(solution.values - steps * rewards) <= solution.errors).all()
    assert (solution.errors <= 1e-6 * steps * rewards + 1e-280).all()
