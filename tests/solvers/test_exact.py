"""Every method and objective against the exact oracle. `EXAMPLES=5000` runs a longer search."""

import os
from dataclasses import replace
from fractions import Fraction
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import mdpkit
from mdpkit import MDP, Arrival, Average, Discounted, Horizon, Reach, SolveError, Total
from mdpkit.core.factored import FactoredTransitions, through_afterstates
from mdpkit.solvers import tuning
from mdpkit.solvers.api import methods_for
from tests.language import forms
from tests.solvers import oracle

searching = settings(
    max_examples=int(os.environ.get("EXAMPLES", "100")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

KINDS = ["discounted", "total", "horizon", "average", "reach"]
SCALES = [[1.0], [1.0], [0.1], [1e-9], [1e9], [2.0**-30, 1.0, 2.0**30]]
SIGNS = [[0, 1, 2], [0, -1, -2], [0, 1, -1], [-1, 1, 0, -2, 3], [-1]]
WEIGHTS = [[1], [1, 2, 3], [1, 1, 10**6], [1, 10**12]]
DISCOUNTS = [0.9, 0.0, 0.5, 0.99, 0.9999, 1 - 1e-9, 1e-9]


@st.composite
def objectives(draw, kind, n):
    minimize = draw(st.booleans())
    if kind == "discounted":
        return Discounted(draw(st.sampled_from(DISCOUNTS)), minimize=minimize)
    if kind == "horizon":
        final = draw(st.none() | st.lists(st.integers(-2, 2), min_size=n, max_size=n))
        steps, discount = draw(st.integers(0, 6)), draw(st.sampled_from([1, 0.9]))
        return Horizon(steps, discount, final, minimize=minimize)
    if kind == "reach":
        return Reach(draw(st.sets(st.integers(0, n - 1), max_size=2)), minimize=minimize)
    return {"total": Total, "average": Average}[kind](minimize=minimize)


@st.composite
def models(draw, kind, upstream=0, tables=(SCALES, SIGNS, WEIGHTS)):
    """The first `upstream` states lead only to later ones, and the others never lead back."""
    n = draw(st.integers(1 + upstream, 5))
    scales, signs, weights = (st.sampled_from(draw(st.sampled_from(table))) for table in tables)
    states = [s for s in range(n) for _ in range(draw(st.integers(1, 3 if s < 2 else 2)))]
    P = np.zeros((len(states), n))
    for state, row in zip(states, P, strict=True):
        for _ in range(draw(st.sampled_from([1, 1, 2, 3]))):
            row[draw(st.integers(min(state + 1, upstream), n - 1))] += draw(weights)
    R = [draw(signs) * draw(scales) for _ in states]
    terminal = draw(st.sets(st.integers(0, n - 1), max_size=2))
    P /= P.sum(axis=1, keepdims=True)
    return MDP.from_pairs(P, R, states, objective=draw(objectives(kind, n)), terminal=terminal)


def assert_within(result, exact):
    for value, error, truth in zip(result.values, result.errors, exact, strict=True):
        assert truth is not oracle.UNDEFINED
        if np.isinf(value) or truth in (np.inf, -np.inf):
            assert value == truth
        else:
            assert abs(Fraction(value) - truth) <= error


def assert_accurate(mdp, result):
    finite = np.isfinite(result.values)
    sizes, errors = np.abs(result.values[finite]), result.errors[finite]
    assert result.error_bound <= max(1e-6, 1e-6 * sizes.max(initial=0))
    one_sign = mdp.rewards.min() >= 0 or mdp.rewards.max() <= 0
    if one_sign and getattr(mdp.objective, "final", None) is None:
        assert (errors <= 1e-6 * sizes + 1e-280).all()


def assert_attained(mdp, solution):
    if not isinstance(mdp.objective, Horizon):
        assert_within(solution, oracle.policy_values(mdp, solution.policy))
    elif mdp.objective.n:
        followed = mdpkit.evaluate(mdp, solution)
        assert (abs(followed.values - solution.values) <= 4 * followed.errors + 1e-290).all()


def assert_solved(mdp, methods):
    exact, every_policy_has_a_value = oracle.optimum(mdp)
    for method in methods:
        try:
            solution = mdpkit.solve(mdp, method=method)
        except SolveError as error:
            if every_policy_has_a_value or "no limit" not in str(error):
                raise
            continue
        assert_within(solution, exact)
        assert_accurate(mdp, solution)
        assert_attained(mdp, solution)


@pytest.mark.parametrize("kind", KINDS)
@searching
@given(data=st.data())
def test_the_optimum_is_within_the_bound_and_attained(kind, data):
    mdp = data.draw(models(kind))
    assert_solved(mdp, {"auto", data.draw(st.sampled_from(methods_for(mdp)))})


@pytest.mark.parametrize("kind", ["discounted", "total", "reach"])
@searching
@given(data=st.data())
def test_so_it_is_by_the_routes_of_large_models(kind, data):
    mdp = data.draw(models(kind, upstream=data.draw(st.integers(0, 4))))
    with patch.object(tuning, "is_large", lambda *_: True):
        assert_solved(mdp, ["auto"])


def as_factored(mdp):
    return replace(mdp, operator=through_afterstates(np.arange(mdp.n_pairs), mdp.transitions))


@pytest.mark.parametrize("kind", ["average", "total", "reach"])
@searching
@given(data=st.data())
def test_so_it_is_by_products_alone(kind, data):
    """Rewards are of one size and odds are modest, since products lose what differences keep."""
    signs = SIGNS[:2] if kind == "total" else SIGNS
    mdp = data.draw(models(kind, tables=([[1.0], [0.1]], signs, WEIGHTS[:2])))
    exact, _ = oracle.optimum(mdp)
    with patch.object(FactoredTransitions, "tocsr", side_effect=AssertionError):
        solution = mdpkit.solve(as_factored(mdp))
    assert solution.error_bound <= 1e-6
    assert_within(solution, exact)
    assert_attained(mdp, solution)


@settings(searching, max_examples=searching.max_examples // 4)
@given(models("average", tables=([[1.0]], SIGNS[:2], WEIGHTS[:2])), st.booleans())
def test_products_agree_with_rows_on_mixtures_durations_and_arrivals(mdp, minimize):
    timed = replace(mdp, durations=1.0 + np.arange(mdp.n_pairs) % 3)
    arriving = mdp.with_objective(Arrival({0}, minimize=minimize))
    for model, job in [
        (mdp, lambda each: mdpkit.evaluate(each, "uniform").bias),
        (mdp, lambda each: mdpkit.evaluate(each, "uniform").stationary()),
        (timed, lambda each: mdpkit.solve(each).values),
        (arriving, lambda each: mdpkit.solve(each).values),
    ]:
        with (
            forms.factored(),
            patch.object(FactoredTransitions, "tocsr", side_effect=AssertionError),
        ):
            found = job(as_factored(model))
        np.testing.assert_allclose(found, job(model), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@settings(searching, max_examples=searching.max_examples // 2)
@given(data=st.data())
def test_a_stochastic_policy_is_evaluated_within_the_bound(kind, data):
    mdp = data.draw(models(kind))
    weights = np.array([data.draw(st.sampled_from([1, 2, 4])) for _ in range(mdp.n_pairs)])
    chances = weights / np.repeat(np.add.reduceat(weights, mdp.offsets[:-1]), np.diff(mdp.offsets))
    exact = oracle.mixed_values(mdp, weights.tolist())
    try:
        evaluation = mdpkit.evaluate(mdp, chances)
    except SolveError:
        # Mixing the actions rounds, so rewards of 1e9 that cancel leave no six digits.
        if oracle.UNDEFINED not in exact and np.abs(mdp.rewards).max() < 1e9:
            raise
        return
    sizes = np.abs(mdp.rewards).max() * 1e-15
    for value, error, truth in zip(evaluation.values, evaluation.errors, exact, strict=True):
        assert value == truth or abs(Fraction(value) - truth) <= error + sizes


@pytest.mark.parametrize("kind", ["discounted", "total", "reach"])
@settings(searching, max_examples=searching.max_examples // 2)
@given(data=st.data())
def test_best_actions_holds_every_optimal_action(kind, data):
    mdp = data.draw(models(kind))
    exact, every_policy_has_a_value = oracle.optimum(mdp)
    if not every_policy_has_a_value:
        return
    solution = mdpkit.solve(mdp)
    discount = Fraction(getattr(mdp.objective, "discount", 1))
    for state, own in enumerate(oracle.options(mdp)):
        for label, (row, reward) in zip(mdp.actions(state), own, strict=True):
            if (kind != "reach") * reward + discount * oracle.dot(row, exact) == exact[state]:
                assert label in solution.best_actions(state)
