"""The certificate is a checker, so it is tested by what it rejects."""

import ast
import inspect
from contextlib import nullcontext
from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mdpkit
from mdpkit import MDP, Average, Discounted, Horizon, SolveError, Total
from mdpkit.core.factored import through_afterstates
from mdpkit.solvers import methods
from mdpkit.solvers.bounds import lyapunov
from mdpkit.solvers.certificate import checks
from mdpkit.solvers.certificate.checks import Rejected, check_bias, check_gains, check_sums
from mdpkit.solvers.certificate.contraction import plain_error
from mdpkit.solvers.certificate.residuals import ceilings, residuals
from mdpkit.solvers.certificate.rounding import errors_of, shifted
from mdpkit.solvers.graph.ranking import rank_end_components, rank_states
from mdpkit.solvers.posing import operator_of, pose
from mdpkit.solvers.problem import Bounds
from tests.solvers import oracle
from tests.solvers.test_exact import models, searching


def problem_of(moves, objective, terminal=()):
    """Each move is (state, next state, reward), and is certain."""
    states, targets, rewards = zip(*moves, strict=True)
    P = np.eye(max(states) + 1)[list(targets)]
    return pose(MDP.from_pairs(P, rewards, states, objective=objective, terminal=set(terminal)))


def claim(values, policy, width=0.0):
    values = np.array(values, float)
    return Bounds(values, values - width, values + width, np.array(policy, np.int32))


# Pairs: 0 waits for nothing, 1 goes on for 2, 2 ends for 1; 3 ends for 3; 4 is the end's loop.
ROAD = problem_of([(0, 0, 0), (0, 1, 2), (0, 2, 1), (1, 2, 3), (2, 2, 0)], Total(), [2])
WIDTH = np.array([2e-9, 1e-9, 0])
# Pairs: 0 waits for nothing, and 1 ends at a cost of 1.
TOLL = problem_of([(0, 0, 0), (0, 1, -1), (1, 1, 0)], Total(), [1])
# Two free moves in a circle, and an end at a cost of 1.
CIRCLE = problem_of([(0, 1, 0), (0, 2, -1), (1, 0, 0), (2, 2, 0)], Total(), [2])
# Pairs: 0 stays for 1, 1 leaves for 0, 2 leaves for -100; 3 stays for 2.
FORK = problem_of([(0, 0, 1), (0, 1, 0), (0, 1, -100), (1, 1, 2)], Average())


def sums(problem, bounds, ranks=rank_states):
    return partial(check_sums, problem, bounds, ranks)


def gains(bounds, bias=(0, 0)):
    return partial(check_gains, FORK, bounds, np.array(bias, float), rank_end_components)


def bias(values, policy):
    keeping, bounds = np.array([False, True, True, True]), claim([2, 2], policy)
    return partial(check_bias, FORK, bounds, np.array(values, float), keeping, np.zeros(2))


def forged(*ranks):
    return lambda *_: np.array(ranks, np.int32)


TRUE = {
    "a total": sums(ROAD, claim([5, 3, 0], [1, 3, 4], WIDTH)),
    "a free loop that beats a cost": sums(TOLL, claim([0, 0], [0, 2])),
    "a gain": gains(claim([2, 2], [1, 3], 1e-9)),
    "a bias": bias([-2, 0], [1, 3]),
}
TERMINAL, OUTWARDS = "it misses a terminal value", "a backup moves it outwards"
SUSPECT, RISING = (
    "a suspect pair cannot lower the rank",
    "a pair can raise the rank and not lower it",
)
FALSE = {
    "5 added to every value": (TERMINAL, sums(ROAD, claim([10, 8, 5], [1, 3, 4], WIDTH))),
    "5 taken from every value": (
        TERMINAL,
        sums(replace(ROAD, discount=0.5), claim([2.25, 0.5, -5], [1, 3, 4], [9, 2, 0] * WIDTH[:1])),
    ),
    "one value too high": (OUTWARDS, sums(ROAD, claim([5.001, 3, 0], [1, 3, 4], WIDTH))),
    "one value too low": (OUTWARDS, sums(ROAD, claim([4.999, 3, 0], [1, 3, 4], WIDTH))),
    "weights without drift": (OUTWARDS, sums(ROAD, claim([5, 3, 0], [1, 3, 4], WIDTH[[1, 0, 2]]))),
    "a value that is not a number": (OUTWARDS, sums(ROAD, claim([np.nan, 3, 0], [1, 3, 4], WIDTH))),
    "a worse action": (OUTWARDS, sums(ROAD, claim([5, 3, 0], [2, 3, 4], WIDTH))),
    "another state's action": (
        "the policy takes another state's action",
        sums(TOLL, claim([0, 0], [2, 2])),
    ),
    "a policy that waits for ever": (SUSPECT, sums(ROAD, claim([5, 3, 0], [0, 3, 4], WIDTH))),
    "a cost that waiting avoids": (SUSPECT, sums(TOLL, claim([-1, 0], [1, 2], WIDTH[1:]))),
    "ranks that hide a circle": (
        SUSPECT,
        sums(CIRCLE, claim([-1, -1, 0], [1, 2, 3], WIDTH[[1, 1, 2]]), forged(1, 2, 0)),
    ),
    "a gain that is too low": (SUSPECT, gains(claim([1, 1], [1, 3], 1e-9))),
    "a gain that is too high": (SUSPECT, gains(claim([3, 3], [1, 3], 1e-9))),
    "a policy with less gain": (SUSPECT, gains(claim([2, 2], [0, 3], 1e-9))),
    "a gain that can be left for more": (OUTWARDS, gains(claim([1, 2], [0, 3], 1e-9))),
    "ranks that hide a paying circle": (
        RISING,
        partial(
            check_gains,
            problem_of([(0, 1, 4), (1, 0, 0), (1, 1, 1)], Average()),
            replace(claim([1, 1], [0, 2], 1e-9), lower=np.zeros(2)),
            np.zeros(2),
            forged(1, 0),
        ),
    ),
    "the bias of a dearer action": (
        "an action that keeps the gain has a higher bias",
        bias([-102, 0], [2, 3]),
    ),
    "a dearer action": ("the policy falls short of the bias", bias([-2, 0], [2, 3])),
}


@pytest.mark.parametrize("name", TRUE)
def test_a_true_claim_is_accepted(name):
    assert TRUE[name]() is None


@pytest.mark.parametrize("name", FALSE)
def test_a_false_claim_is_rejected_for_its_reason(name):
    reason, check = FALSE[name]
    with pytest.raises(Rejected, match=reason):
        check()


def by_products(problem):
    operator = problem.operator
    stages = through_afterstates(np.arange(operator.n_pairs), operator.matrix)
    return replace(problem, operator=operator_of(stages, operator.offsets))


@pytest.mark.parametrize("name", [*TRUE, *FALSE])
def test_products_give_the_same_verdict(name):
    check = TRUE[name] if name in TRUE else FALSE[name][1]
    problem, *rest = check.args
    with nullcontext() if name in TRUE else pytest.raises(Rejected):
        check.func(by_products(problem), *rest)


@pytest.mark.parametrize(("reward", "above"), [(0, 0), (1e-30, 0), (0, 1e-15), (-1, 0)])
def test_products_show_a_residual_of_zero_only_where_no_term_is_positive(reward, above):
    problem = by_products(problem_of([(0, 1, reward), (1, 2, 0), (2, 2, 0)], Total(), [2]))
    ceiling = ceilings(problem, np.array([1.0, 1 + above, 0]))[0]
    assert (ceiling > 0) == (reward + above > 0)


def conditions():
    calls = (node for node in ast.walk(ast.parse(inspect.getsource(checks))))
    calls = (node for node in calls if isinstance(node, ast.Call))
    return [call.args[1].value for call in calls if getattr(call.func, "id", "") == "_require"]


@pytest.mark.parametrize("removed", conditions())
def test_without_any_one_condition_a_false_claim_would_pass(removed, monkeypatch):
    require = checks._require
    monkeypatch.setattr(
        checks, "_require", lambda holds, why: why == removed or require(holds, why)
    )

    def passes(check):
        try:
            check()
        except Rejected:
            return False
        return True

    assert any(passes(check) for _, check in FALSE.values())


HALVED = replace(ROAD, discount=0.5)


def test_the_contraction_bound_of_exact_values_is_their_rounding():
    assert plain_error(HALVED, np.array([3.5, 3, 0]), np.array([1, 3, 4])) < 1e-13


@pytest.mark.parametrize(
    ("values", "policy", "least"),
    [
        pytest.param([3.5, 3.1, 0], [1, 3, 4], 0.1, id="one value too high"),
        pytest.param([1, 3, 0], [2, 3, 4], 2.5, id="the values of a worse policy"),
        pytest.param([3.5, 3, 0], [2, 3, 4], 2.5, id="a worse action"),
        pytest.param([4.75, 5.5, 5], [1, 3, 4], np.inf, id="another terminal value"),
        pytest.param([3.5, 3, 0], [1, 1, 4], np.inf, id="another state's action"),
        pytest.param([np.nan, 3, 0], [1, 3, 4], np.inf, id="no number"),
    ],
)
def test_the_contraction_bound_covers_a_false_claim(values, policy, least):
    assert plain_error(HALVED, np.array(values, float), np.array(policy)) >= least


def ladder(n, objective):
    """Each rung costs 1, or 3 by the other action. The last state is terminal."""
    states = np.arange(n + 1).repeat(2)
    P = np.eye(n + 1)[np.minimum(states + 1, n)]
    return MDP.from_pairs(P, np.tile([-3.0, -1], n + 1), states, objective=objective, terminal=[n])


@pytest.mark.parametrize("objective", [Total(), Discounted(0.99)])
@pytest.mark.parametrize(
    "cheat",
    [
        lambda iterate: iterate._replace(values=iterate.values + 5),
        lambda iterate: iterate._replace(values=iterate.values * 1.001),
        lambda iterate: iterate._replace(policy=iterate.policy // 2 * 2),
        lambda iterate: iterate._replace(lyapunov=lambda: np.zeros(len(iterate.values))),
    ],
)
def test_a_method_that_cheats_gets_no_wrong_answer_through(objective, cheat, monkeypatch):
    honest, n = methods.METHODS["policy-iteration"], 2_100
    monkeypatch.setitem(methods.METHODS, "policy-iteration", lambda *job: cheat(honest(*job)))
    truth = -np.cumsum(np.r_[0, objective.discount ** np.arange(n)])[::-1]
    try:
        solution = mdpkit.solve(ladder(n, objective), method="policy-iteration")
    except SolveError as error:
        lower, upper = error.lower, error.upper
    else:
        lower, upper = solution.values - solution.errors, solution.values + solution.errors
        assert (solution.policy[:-1] == 1).all()
    assert (lower - 1e-9 <= truth).all()
    assert (truth <= upper + 1e-9).all()


def test_bounds_that_claim_too_much_do_not_become_an_answer(monkeypatch):
    def off(estimate, _):
        values = estimate.values.astype(float) + 1e-7 * ~estimate.problem.decided
        return Bounds(values, values, values, estimate.policy)

    monkeypatch.setattr(lyapunov.ValueEstimate, "bounds", off)
    solution = mdpkit.solve(ladder(10, Total()))
    assert abs(solution.values[0] + 10) <= solution.errors[0]


@pytest.mark.parametrize("kind", ["discounted", "total"])
@pytest.mark.parametrize("is_large", [False, True])
@settings(searching, max_examples=40)
@given(data=st.data())
def test_each_residual_is_within_its_error_of_the_exact_one(kind, is_large, data):
    mdp = data.draw(models(kind))
    numbers = st.sampled_from([0.0, 1e-310, 1 / 3, -0.7, 1e9 + 0.1, 1e9 + 0.3])
    values = np.array([data.draw(numbers) for _ in range(mdp.n_states)])
    problem = pose(mdp)
    problem = replace(problem, operator=replace(problem.operator, is_large=is_large))
    found, errors = residuals(problem, values)
    highest, exact_values = ceilings(problem, values), list(map(Fraction, values))
    for pair, row in enumerate(oracle.exact_rows(mdp)):
        state = problem.operator.owners[pair]
        future = Fraction(problem.discount) * oracle.dot(row, exact_values)
        exact = Fraction(problem.rewards[pair]) + future - exact_values[state]
        assert exact <= max(Fraction(highest[state]), min(0, Fraction(highest[state] + 1e-300)))
        assert abs(exact - Fraction(found[pair])) <= Fraction(errors[pair]) + Fraction(1e-300)


@pytest.mark.parametrize("objective", [Discounted(0.5), Total(), Horizon(3), Average()])
def test_the_bound_covers_the_rounding_of_a_mean_reward(objective):
    """The mean is what is left of 1e9 won or lost, so its rounding is far above that of 0.1."""
    p, win, loss = 1 / 3, 2e9 + 0.3, -1e9
    P, R = np.array([[0, p, 1 - p], [0, 1, 0], [0, 0, 1]]), np.zeros((3, 3))
    R[0] = 0, win, loss
    if objective.is_average:
        P[1:] = 1, 0, 0
    terminal = None if objective.is_average else [1, 2]
    mdp = MDP.from_pairs(P, R, range(3), objective=objective, terminal=terminal)
    mean = (Fraction(p) * Fraction(win) + Fraction(1 - p) * Fraction(loss)) / (
        Fraction(p) + Fraction(1 - p)
    )
    solution = mdpkit.solve(mdp, tol=1e-4)
    exact = mean / 2 if objective.is_average else mean
    assert abs(Fraction(solution.values[0]) - exact) <= solution.errors[0]


def test_a_shift_keeps_the_bounds_around_the_exact_sum():
    bounds = shifted(claim([0.1], [0]), np.array([1e9]), 0.0)
    exact = Fraction(0.1) + Fraction(1e9)
    assert Fraction(bounds.lower[0]) <= exact <= Fraction(bounds.upper[0])
    assert abs(Fraction(bounds.values[0]) - exact) <= errors_of(bounds)[0]
