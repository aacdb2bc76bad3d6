"""A student's value iteration passes, and each planted bug is caught on a small model."""

import threading
import time
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mdpkit
from mdpkit import Average, Discounted, Horizon, MdpError, Reach, Total
from mdpkit.testing import check_solution, check_solver

EVERY_OBJECTIVE = [Discounted, Total, Horizon, Average, Reach]


def action_values(mdp, values, discount=None):
    discount = mdp.objective.discount if discount is None else discount
    return mdp.rewards + discount * (mdp.transitions @ values)


def best(mdp, q):
    return (np.minimum if mdp.objective.minimize else np.maximum).reduceat(q, mdp.offsets[:-1])


def first_best(mdp, q):
    signed = mdp.objective.sign * q.round(9)
    return [signed[mdp.pairs(state)].argmax() for state in range(mdp.n_states)]


def iterate(mdp, backup=None, settled=lambda change: abs(change).max() < 1e-10, cap=10**6):
    backup = backup or (lambda values: best(mdp, action_values(mdp, values)))
    values = np.zeros(mdp.n_states)
    for _ in range(cap):
        values, before = backup(values), values
        if settled(values - before):
            break
    return values


def value_iteration(mdp):
    values = iterate(mdp)
    return values, first_best(mdp, action_values(mdp, values))


def stops_on_the_span(mdp):
    return iterate(mdp, settled=lambda change: np.ptp(change) < 1e-10)


def has_a_silent_cap(mdp):
    return iterate(mdp, cap=1000)


def terminals_keep_earning(mdp):
    """A terminal state repeats the best reward of the steps that lead into it."""
    rewards, entering = mdp.rewards.copy(), mdp.transitions.toarray().T > 0
    for state in np.flatnonzero(mdp.terminal):
        rewards[mdp.pairs(state)] = mdp.rewards[entering[state]].max()
    discount = mdp.objective.discount
    values = iterate(mdp, lambda v: best(mdp, rewards + discount * (mdp.transitions @ v)))
    return np.where(mdp.terminal, 0, values)


def drops_the_discount(mdp):
    return iterate(mdp, lambda values: best(mdp, action_values(mdp, values, 1)), cap=100)


def takes_max_for_min(mdp):
    return iterate(mdp, lambda v: np.maximum.reduceat(action_values(mdp, v), mdp.offsets[:-1]))


def model_in(failure):
    return mdpkit.loads(str(failure.value).split("\n\n")[1])


@pytest.mark.parametrize(
    ("solver", "options", "wrong"),
    [
        (stops_on_the_span, {}, "the value is"),
        (has_a_silent_cap, {}, "the value is"),
        (terminals_keep_earning, {}, "the value is"),
        (drops_the_discount, {}, "the value is"),
        (takes_max_for_min, {}, "the value is"),
        # Its ties go to the first action, which may be a free loop.
        (value_iteration, {"objective": Total(), "rewards": "nonnegative"}, "the policy earns 0,"),
    ],
)
def test_a_planted_bug_is_caught_on_a_small_model(solver, options, wrong):
    with pytest.raises(AssertionError, match=wrong) as failure:
        check_solver(solver, **options)
    mdp = model_in(failure)
    assert mdp.n_states <= 3
    assert mdp.n_pairs <= 5
    with pytest.raises(AssertionError, match=wrong):
        check_solution(mdp, solver(mdp))


def test_a_solver_that_ignores_a_fourth_action_is_caught():
    def first_three(mdp):
        is_seen = np.arange(mdp.n_pairs) - np.repeat(mdp.offsets[:-1], np.diff(mdp.offsets)) < 3
        states = np.repeat(np.arange(mdp.n_states), np.diff(mdp.offsets))
        pairs = mdp.transitions[is_seen], mdp.rewards[is_seen], states[is_seen]
        return mdpkit.solve(mdpkit.MDP.from_pairs(*pairs, objective=mdp.objective)).values

    with pytest.raises(AssertionError, match="the value is") as failure:
        check_solver(first_three)
    assert np.diff(model_in(failure).offsets).max() == 4


@pytest.mark.parametrize("wait", [lambda: None, lambda: time.sleep(0.01)])
def test_a_solver_that_hangs_is_reported_and_stopped(wait):
    threads = []

    def hangs_on_two_states(mdp):
        threads.append(threading.current_thread())
        while mdp.n_states > 1:
            wait()
        return np.zeros(1) + mdpkit.solve(mdp).values

    with pytest.raises(AssertionError, match="did not return within time_limit=1 s") as failure:
        check_solver(hangs_on_two_states, time_limit=1)
    assert model_in(failure).n_states > 1
    threads[-1].join(10)
    assert not threads[-1].is_alive()


def test_the_time_that_numba_compiles_does_not_count():
    def slow_to_compile():
        pass

    @numba.extending.overload(slow_to_compile)
    def _():
        time.sleep(1.5)
        return lambda: None

    kernel = numba.njit(lambda: slow_to_compile())
    check_solver(lambda mdp: kernel() or mdpkit.solve(mdp), examples=2, time_limit=1)


def test_without_a_time_limit_the_solver_runs_in_the_callers_thread():
    def solver(mdp):
        assert threading.current_thread() is threading.main_thread()
        return mdpkit.solve(mdp)

    check_solver(solver, examples=3, time_limit=None)


@settings(database=None, deadline=None, derandomize=True, max_examples=2)
@given(st.integers(0, 9))
def test_it_runs_within_a_test_of_hypothesis(seed):
    check_solver(mdpkit.solve, examples=3, seed=seed)
    with pytest.raises(AssertionError, match="the value is"):
        check_solver(lambda mdp: mdpkit.solve(mdp).values + 1, seed=seed)


def test_a_right_solver_passes():
    check_solver(value_iteration, examples=40)
    check_solver(takes_max_for_min, objective=Discounted(0.9), examples=40)
    check_solver(takes_max_for_min, minimize=False, examples=20)


def test_no_policy_has_to_attain_the_infinity_of_a_cycle_before_arrival():
    text = "table { 0 a -> 0; 1 a -> 0; 1 b -> 1 reward 1 }\nmaximize arrival(state in {0})"
    check_solution(mdp := mdpkit.loads(text), mdpkit.solve(mdp))
    check_solver(mdpkit.solve, objective=mdpkit.Arrival, finite=False, examples=60)


def test_our_own_solver_passes_also_where_values_are_infinite():
    check_solver(mdpkit.solve, objective=EVERY_OBJECTIVE, finite=False, examples=100)


@pytest.mark.parametrize(
    "pack",
    [
        lambda s: s.values,
        lambda s: s.values.tolist(),
        lambda s: tuple(s.values),
        lambda s: (s.values, s.policy),
        lambda s: [s.values.tolist(), s.policy.tolist()],
        lambda s: (s.values, s.policy, s.iterations),
        lambda s: (dict(enumerate(s.values)), {k: s.action(k) for k in range(len(s.values))}),
        lambda s: SimpleNamespace(values=s.values, policy=s.policy),
    ],
)
def test_an_answer_may_take_any_natural_form(pack):
    check_solver(lambda mdp: pack(mdpkit.solve(mdp)), examples=15, max_states=3)


@pytest.mark.parametrize(
    ("solver", "message"),
    [
        (lambda mdp: None, "expected a value for each of the 1 states, not None"),
        (lambda mdp: np.full(mdp.n_states, np.nan), "the value is nan"),
        (lambda mdp: np.full(mdp.n_states, np.inf), "the value is inf"),
        (lambda mdp: {}, "no entry for the state 0"),
        (lambda mdp: (mdpkit.solve(mdp).values, [7] * mdp.n_states), "no such action|sum to 7"),
        (lambda mdp: 1 / 0, r"the solver raised ZeroDivisionError"),
    ],
)
def test_a_malformed_answer_fails_and_says_why(solver, message):
    with pytest.raises(AssertionError, match=message) as failure:
        check_solver(solver)
    assert model_in(failure).n_states == 1


def test_a_solver_that_fails_only_once_has_failed():
    offsets = iter([0, 0, 0, 1])
    with pytest.raises(AssertionError, match="the value is"):
        check_solver(lambda mdp: mdpkit.solve(mdp).values + next(offsets, 0))


@pytest.mark.parametrize("objective", ["total", "average", "horizon(3)", "reach(state == won)"])
def test_a_worse_policy_fails_under_each_objective(objective):
    mdp = mdpkit.loads(
        f"table {{ a lose -> lost; a win -> b; b go -> won reward 1; won go -> b reward "
        f"{int(objective == 'average')} - {int(objective == 'total')}; won rest -> won; "
        f"terminal lost }}\nmaximize {objective}"
    )
    solution = mdpkit.solve(mdp)
    check_solution(mdp, solution.values, solution.policy)
    with pytest.raises(AssertionError, match=r"in state \(state=a\), the policy earns 0,"):
        check_solution(mdp, solution.values, [0, *solution.policy[1:]])


def test_the_tolerance_is_absolute():
    mdp = mdpkit.loads("table { a go -> a reward 100 }\nmaximize discounted(0.5)")
    check_solution(mdp, [200 + 5e-7])
    check_solution(mdp, [200.01], tol=0.1)
    with pytest.raises(AssertionError, match=r"the value is 200\.000002, but the optimum is 200 "):
        check_solution(mdp, [200 + 2e-6])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: check_solver(3), "expected a function"),
        (lambda: check_solver(mdpkit.solve, examples=0), "examples must be"),
        (lambda: check_solver(mdpkit.solve, objective="total"), "expected an objective"),
        (lambda: check_solver(mdpkit.solve, rewards="positive"), "rewards must be one of"),
        (lambda: check_solver(mdpkit.solve, min_states=4, max_states=3), "max_states must be"),
        (lambda: check_solver(mdpkit.solve, time_limit=-1), "time_limit must be"),
        (lambda: check_solution("inventory", [0]), "expected an MDP"),
    ],
)
def test_a_bad_argument_is_an_error_and_no_failure(call, message):
    with pytest.raises(MdpError, match=message):
        call()
