"""The compiled routes, against a plain policy iteration on SciPy."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

import mdpkit
from mdpkit import MDP, Average, Discounted, Horizon, Reach, SolveError, Total
from mdpkit.solvers import tuning
from mdpkit.solvers.api import methods_for
from tests.benchmarks.workloads import forest, garnet, grid, inventory, queue

WORKLOADS = {
    "grid": lambda: grid(100, 0.99),
    "grid without discount": lambda: grid(90, 1, seed=1).shuffled(),
    "garnet": lambda: garnet(700, actions=30, branches=20),
    "forest": lambda: forest(12_000).shuffled(),
    "inventory": lambda: inventory(220),
    "queue": lambda: queue(85),
    "queue that only its discount settles": lambda: queue(85, 0.9),
    "garnet with many short rows": lambda: garnet(400, actions=60, branches=2),
}


def action_values(mdp, values, discount):
    return mdp.rewards + discount * (mdp.transitions @ values)


def backup(mdp, values, discount):
    return np.maximum.reduceat(action_values(mdp, values, discount), mdp.offsets[:-1])


def policy_values(mdp, policy):
    pairs = mdp.offsets[:-1] + policy
    going = sp.diags_array(mdp.objective.discount * ~mdp.terminal) @ mdp.transitions[pairs]
    return spsolve((sp.eye_array(mdp.n_states) - going).tocsc(), mdp.rewards[pairs])


def optimum(mdp, policy):
    """Policy iteration from `policy`, which need only end."""
    while True:
        values = policy_values(mdp, policy)
        q = np.split(action_values(mdp, values, mdp.objective.discount), mdp.offsets[1:-1])
        better = backup(mdp, values, mdp.objective.discount) > values + 1e-11
        if not better.any():
            return values
        policy = np.where(better, [own.argmax() for own in q], policy)


@pytest.mark.parametrize("name", WORKLOADS)
def test_each_route_is_within_its_bound_and_its_policy_attains_it(name):
    mdp = WORKLOADS[name]().mdp()
    exact = optimum(mdp, mdpkit.solve(mdp).policy)
    for method in methods_for(mdp)[:-1]:
        solution = mdpkit.solve(mdp, method=method)
        assert solution.error_bound <= 1e-6, method
        assert (np.abs(solution.values - exact) <= solution.errors + 1e-8).all(), method
        assert (
            policy_values(mdp, solution.policy) >= solution.values - solution.errors - 1e-8
        ).all()


@pytest.mark.parametrize("way_out", [0, 0.25])
def test_a_loop_after_a_long_way_is_worth_what_it_can_reach(way_out):
    n, risk = 30_000, 1e-5
    steps, (loop, goal) = np.arange(n), (n, n + 1)
    P = sp.lil_array((n + 2, n + 2))
    P[steps, steps + 1], P[steps, goal] = 1 - risk, risk
    P[loop, loop], P[loop, goal], P[goal, goal] = 1 - way_out, way_out, 1
    mdp = MDP.from_pairs(P.tocsr(), np.zeros(n + 2), np.arange(n + 2), objective=Reach([goal]))
    exact = 1 - (way_out == 0) * (1 - risk) ** (n - np.arange(n + 1))
    assert mdpkit.solve(mdp).values[:goal] == pytest.approx(exact, rel=1e-9)


@pytest.mark.parametrize("name", ["grid", "garnet", "queue"])
def test_the_uniform_policy_is_evaluated(name):
    mdp = WORKLOADS[name]().mdp()
    counts = np.diff(mdp.offsets)
    mixing = sp.csr_array((np.repeat(1 / counts, counts), np.arange(mdp.n_pairs), mdp.offsets))
    matrix = sp.eye_array(mdp.n_states) - mdp.objective.discount * mixing @ mdp.transitions
    evaluation = mdpkit.evaluate(mdp, "uniform")
    assert evaluation.error_bound <= 1e-6
    assert evaluation.values == pytest.approx(
        spsolve(matrix.tocsc(), mixing @ mdp.rewards), abs=1e-6
    )


@pytest.mark.parametrize(
    "build", [lambda: grid(170, 1), lambda: grid(170, 0.99), lambda: forest(25_000, 0.999)]
)
def test_the_occupancy_solves_the_transposed_equations(build):
    mdp = build().mdp()
    solution = mdpkit.solve(mdp)
    chain = mdp.transitions[mdp.offsets[:-1] + solution.policy]
    going = sp.diags_array(mdp.objective.discount * ~mdp.terminal) @ chain
    visits = spsolve((sp.eye_array(mdp.n_states) - going).T.tocsc(), mdp.start) * ~mdp.terminal
    assert np.abs(solution.occupancy() - visits).sum() <= 1e-9 * visits.sum()


@pytest.mark.parametrize("name", ["garnet", "forest", "inventory", "queue"])
def test_gain_and_bias_solve_the_optimality_equation(name):
    mdp = WORKLOADS[name]().mdp(Average())
    solution = mdpkit.solve(mdp)
    assert solution.error_bound <= 1e-6
    assert backup(mdp, solution.bias, 1) == pytest.approx(solution.values + solution.bias, abs=2e-6)


@pytest.mark.parametrize("name", ["grid", "garnet", "inventory"])
def test_a_horizon_is_backward_induction(name):
    mdp = WORKLOADS[name]().mdp(Horizon(32, 0.9))
    solution, values = mdpkit.solve(mdp), np.zeros(mdp.n_states)
    for steps_taken in range(32, -1, -1):
        assert solution.stage(steps_taken).values == pytest.approx(values, abs=1e-10)
        values = backup(mdp, values, 0.9)


def test_a_long_random_walk_gets_all_the_digits_of_doubles():
    n, states = 30_000, np.arange(30_001)
    P = sp.diags_array([0.5, 0.5], offsets=[-1, 1], shape=(n + 1, n + 1))
    mdp = MDP.from_pairs(P, np.ones(n + 1), states, objective=Total(), terminal=[0, n])
    steps = mdpkit.solve(mdp)
    assert (np.abs(steps.values - states * (n - states)) <= steps.errors).all()
    assert steps.error_bound < 1e-9 * steps.start_value
    chances = mdpkit.solve(mdp.with_objective(Reach([n])))
    assert chances.values == pytest.approx(states / n, rel=1e-6)


def test_a_distant_goal_gives_six_digits_in_every_state():
    work = grid(90, 0.6)
    arrival = work.P[:, [work.goal]].toarray().ravel()
    mdp = replace(work, R=arrival).mdp()
    values = np.zeros(mdp.n_states)
    for _ in range(500):
        values = backup(mdp, values, 0.6)
    assert values[values > 0].min() < 1e-40
    assert mdpkit.solve(mdp).values == pytest.approx(values, rel=1e-6, abs=0)


@pytest.mark.parametrize("minimize", [False, True])
def test_stages_that_lead_to_a_cycle_are_backed_up(minimize):
    width, depth, rng = 300, 40, np.random.default_rng(0)
    n, states = width * depth, np.arange(width * depth).repeat(2)
    onwards = np.minimum(states // width + 1, depth - 1) * width
    targets = onwards[:, None] + rng.integers(width, size=(2 * n, 3))
    chances = rng.dirichlet([1, 1, 1], 2 * n)
    P = sp.csr_array((chances.ravel(), (np.arange(2 * n).repeat(3), targets.ravel())), (2 * n, n))
    ends, sign = np.arange(n - width // 2, n), -1 if minimize else 1
    mdp = MDP.from_pairs(
        P, rng.random(2 * n), states, objective=Total(minimize=minimize), terminal=ends
    )
    solution, values = mdpkit.solve(mdp), np.zeros(n)
    for _ in range(1000):
        values = sign * (sign * action_values(mdp, values, 1)).take(
            np.minimum(mdp.offsets[:-1, None] + [0, 1], mdp.offsets[1:, None] - 1)
        ).max(axis=1)
    assert solution.method.endswith("backward induction")
    assert solution.error_bound <= 1e-6
    assert (np.abs(solution.values - values) <= solution.errors + 1e-12).all()
    assert mdpkit.evaluate(mdp, solution.policy).values == pytest.approx(values, abs=2e-6)


def random_model(rng):
    n = int(rng.integers(250, 400))
    states = np.repeat(np.arange(n), rng.integers(1, 4, n))
    spread, P = int(rng.choice([2, 5, n])), np.zeros((len(states), n))
    for _ in range(rng.integers(1, 7)):
        following = (states + rng.integers(-spread, spread + 1, len(states))) % n
        P[np.arange(len(states)), following] += rng.integers(1, 4, len(states))
    R = rng.choice(
        [[0, 0, 1], [0, -1, -2], [1, -3, -2], [-1, -1, -1]][rng.integers(4)], len(states)
    )
    minimize, ends = bool(rng.integers(2)), rng.choice(n, rng.choice([0, 2, 30]), replace=False)
    objective = [Discounted(0.95), Discounted(0.9999), Total(), Average(), Reach([0, 1])][
        rng.integers(5)
    ]
    P /= P.sum(axis=1, keepdims=True)
    return MDP.from_pairs(
        P, R, states, objective=replace(objective, minimize=minimize), terminal=ends
    )


@pytest.mark.parametrize("seed", range(40))
def test_compiled_and_vectorized_routes_agree(seed, monkeypatch):
    mdp, results = random_model(np.random.default_rng(seed)), []
    for large in (False, True):
        monkeypatch.setattr(tuning, "is_large", lambda *_, large=large: large)
        try:
            results.append(mdpkit.solve(mdp))
        except SolveError as error:
            results.append(str(error))
    small, large = results
    if isinstance(small, str):
        assert "no limit" in small
        assert "no limit" in large
    else:
        finite = np.isfinite(small.values)
        assert np.array_equal(small.values[~finite], large.values[~finite])
        gaps = np.abs(small.values[finite] - large.values[finite])
        assert (gaps <= (small.errors + large.errors)[finite]).all()
        attained = mdpkit.evaluate(mdp, large.policy)
        assert attained.values == pytest.approx(large.values, rel=3e-6, abs=3e-6)


def solved_garnet():
    return mdpkit.solve(garnet(5_000).mdp()).values


def test_the_number_of_threads_changes_nothing(monkeypatch):
    results = []
    for threads in ("1", "3"):
        monkeypatch.setenv("MDPKIT_THREADS", threads)
        results.append(solved_garnet())
    assert np.array_equal(*results)


def test_several_threads_solve_at_once():
    with ThreadPoolExecutor(4) as pool:
        results = [pool.submit(solved_garnet) for _ in range(4)]
    assert all(np.array_equal(result.result(), solved_garnet()) for result in results)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_solves():
    values = solved_garnet()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(solved_garnet).get(timeout=120), values)
