"""What `solve`, `evaluate` and `simulate` take, give and refuse."""

import pickle
import tracemalloc

import numpy as np
import pytest

import mdpkit
from mdpkit import MDP, Average, Discounted, Horizon, MdpError, Reach, SolveError
from mdpkit.solvers.methods import METHODS
from tests.benchmarks.workloads import garnet, grid
from tests.solvers import oracle

BARRIER_VALUES = [0, -1, -2, -3, -1, -2, -4, -2, -6, -5, -3, -4, -5, -6]


@pytest.fixture(scope="module")
def forest():
    return mdpkit.load("forest")


@pytest.mark.parametrize("method", ["value-iteration", "policy-iteration"])
def test_both_iterations_solve_the_barrier_grid(method):
    solution = mdpkit.solve(mdpkit.load("barrier_grid"), method=method)
    assert solution.values.tolist() == BARRIER_VALUES
    assert solution.method == method


def test_the_iterates_of_value_iteration_are_plain_backups(forest):
    solution = mdpkit.solve(forest, method="value-iteration", keep_iterates=True)
    values = np.zeros(3)
    for iterate in solution.iterates:
        values = (forest.rewards + 0.9 * forest.transitions @ values).reshape(3, 2).max(axis=1)
        assert iterate.values == pytest.approx(values)
    assert len(solution.iterates) == solution.iterations > 2


def test_policy_iteration_improves_jacks_policy_four_times():
    mdp = mdpkit.load("car_rental")
    options = {"initial_policy": lambda _: "move(0)", "keep_iterates": True}
    solution = mdpkit.solve(mdp, method="policy-iteration", **options)
    assert len(solution.iterates) == 5
    assert solution.iterates[0].values == pytest.approx(
        mdpkit.evaluate(mdp, lambda _: "move(0)").values
    )


def test_policy_iteration_copes_with_a_first_policy_that_never_ends():
    mdp = mdpkit.load("barrier_grid")
    solution = mdpkit.solve(mdp, method="policy-iteration", initial_policy=lambda _: "down")
    assert solution.values.tolist() == BARRIER_VALUES


@pytest.mark.parametrize("objective", [Discounted(0.99), Average(), Horizon(50)])
@pytest.mark.parametrize("size", [30, 3000])
def test_a_limit_raises_with_bounds_that_hold(objective, size):
    mdp = garnet(size).mdp(objective)
    with pytest.raises(SolveError, match="max_iterations=3") as caught:
        mdpkit.solve(mdp, method="value-iteration", max_iterations=3)
    error, values = pickle.loads(pickle.dumps(caught.value)), mdpkit.solve(mdp).values
    assert np.isfinite(error.upper - error.lower).all()
    assert ((error.lower <= values) & (values <= error.upper)).all()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_heeds_the_limits(method):
    mdp = grid(70, 0.999).mdp()
    values = mdpkit.solve(mdp).values
    for limit, words in [
        ({"time_limit": 0}, "time limit"),
        ({"max_iterations": 1}, "max_iterations"),
    ]:
        with pytest.raises(SolveError, match=words) as caught:
            mdpkit.solve(mdp, method=method, **limit)
        assert ((caught.value.lower <= values) & (values <= caught.value.upper)).all()


@pytest.mark.parametrize("tol", [1e-2, 1e-6, 1e-10])
def test_the_bound_is_at_most_tol(tol):
    assert mdpkit.solve(garnet(3000).mdp(), tol=tol).error_bound <= tol


def test_a_tolerance_beyond_doubles_gets_what_they_can(forest):
    assert 1e-30 < mdpkit.solve(forest, tol=1e-30).error_bound < 1e-12


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "value-itration"}, "did you mean `value-iteration`"),
        ({"tol": 0}, "tol must be above 0"),
        ({"tol": float("nan")}, "tol must be a number"),
        ({"max_iterations": 1.5}, "max_iterations must be a whole number"),
        ({"initial_policy": [0, 0, 0]}, "needs method"),
        ({"keep_iterates": True, "method": "linear-program"}, "keep_iterates needs"),
    ],
)
def test_a_bad_option_is_named(forest, options, words):
    with pytest.raises(MdpError, match=words):
        mdpkit.solve(forest, **options)


def test_a_method_that_does_not_apply_names_one_that_does(forest):
    with pytest.raises(
        MdpError, match=r"(?s)does not apply to `maximize horizon\(3\)`.*value-iteration"
    ):
        mdpkit.solve(forest.with_objective(Horizon(3)), method="policy-iteration")


def test_results_are_frozen_and_pickle(forest):
    for objective in (Discounted(0.9), Horizon(4), Average(), Reach([2])):
        solution = mdpkit.solve(forest.with_objective(objective))
        assert np.array_equal(pickle.loads(pickle.dumps(solution)).q, solution.q)
        with pytest.raises(ValueError, match="read-only"):
            solution.values[0] = 1


def test_the_bias_is_the_policys_own():
    rows = "a slow -> b cost 5; a fast -> b cost 1; b go -> c; c go -> b reward 4"
    mdp = mdpkit.loads(f"table {{ {rows} }}; maximize average")
    solution = mdpkit.solve(mdp)
    assert solution.best_actions(state="a") == ["fast"]
    exact = oracle.bias(*oracle.policy_chain(mdp, solution.policy))
    assert solution.bias == pytest.approx([float(h) for h in exact], abs=1e-7)


def test_a_bias_is_centred_in_each_loop_also_after_pickling():
    rows = "a go -> b reward 4; b go -> a; c go -> d; d go -> e reward 9; e go -> c"
    solution = mdpkit.solve(mdpkit.loads(f"table {{ {rows} }}; maximize average"))
    copy = pickle.loads(pickle.dumps(solution))
    assert copy.bias == pytest.approx([1, -1, 0, 3, -3], abs=1e-6)
    with pytest.raises(ValueError, match="read-only"):
        copy.bias[0] = 1


def test_a_horizon_keeps_no_stages_until_asked():
    mdp = garnet(2000, actions=3, branches=2).mdp(Horizon(2000))
    mdpkit.solve(mdp.with_objective(Horizon(1)))
    tracemalloc.start()
    solution = mdpkit.solve(mdp)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * mdp.n_states * 8
    shorter = mdpkit.solve(mdp.with_objective(Horizon(1500)))
    assert np.array_equal(solution.stage(500).q, shorter.q)
    assert np.array_equal(solution.stage(200).stage(300).policy, shorter.policy)


def test_a_long_horizon_of_large_values_still_meets_the_tolerance():
    P = np.full((1, 50, 50), 0.02)
    solution = mdpkit.solve(MDP.from_arrays(P, np.full(50, 30.5), objective=Horizon(3000)))
    assert np.abs(solution.values - 91_500).max() <= solution.error_bound <= 1e-6


@pytest.mark.parametrize(
    "policy",
    [
        [0, 1, 0],
        np.array([0.0, 1.0, 0.0]),
        ["wait", "cut", "wait"],
        [1, 0, 0, 1, 1, 0],
        [[1, 0], [0, 1], [1, 0]],
        lambda state: "cut" if state["age"] == 1 else 0,
        lambda state: {"cut": state["age"] == 1, "wait": state["age"] != 1},
    ],
)
def test_a_policy_may_be_stated_in_many_ways(forest, policy):
    exact = [float(value) for value in oracle.policy_values(forest, [0, 1, 0])]
    assert mdpkit.evaluate(forest, policy).values == pytest.approx(exact)


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ([0, 2, 0], r"takes `2` in state \(age=1\)"),
        ([0, -1, 0], "takes `-1`"),
        ([0, 0.5, 0], "takes `0.5`"),
        (lambda _: "wiat", "did you mean `wait`"),
        (lambda _: None, "takes `None`"),
        ([0.5, 0.4, 1, 0, 1, 0], r"\(age=0\) sum to 0.9"),
        ([2, -1, 1, 0, 1, 0], "probability -1"),
        ([0, 0], r"shape \(2,\)"),
        ("greedy", '`greedy` is neither "uniform" nor an action'),
        (None, "not None"),
    ],
)
def test_a_bad_policy_is_named(forest, policy, words):
    with pytest.raises(MdpError, match=words):
        mdpkit.evaluate(forest, policy)


@pytest.mark.parametrize(
    "objective",
    [
        "maximize total",
        "maximize discounted(0.9)",
        "maximize horizon(30, final=col)",
        'maximize reach(at("G"))',
    ],
)
def test_simulation_agrees_with_the_value(objective):
    mdp = mdpkit.load("frozen_lake", objective=objective)
    solution = mdpkit.solve(mdp)
    for policy, value in [
        (solution, solution.start_value),
        ("uniform", mdpkit.evaluate(mdp, "uniform").start_value),
    ]:
        run = mdpkit.simulate(mdp, policy, episodes=3000)
        low, high = run.interval
        assert abs(run.mean - value) < high - low < 0.15
        assert not run.truncated.any()


def test_an_average_is_simulated_and_truncation_is_recorded(forest):
    run = mdpkit.simulate(forest.with_objective(Average()), [0, 0, 0], episodes=100, max_steps=5000)
    assert run.mean == pytest.approx(3.24, abs=0.02)
    assert run.truncated.all()
    assert (run.lengths == 5000).all()


def test_a_seed_fixes_the_episodes(forest):
    first, again, other = (
        mdpkit.simulate(forest, "uniform", episodes=9, max_steps=9, seed=seed).returns
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
