"""The strategies keep their options' promises, and reach the awkward models often."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.vendor.pretty import pretty

import mdpkit
from mdpkit import Average, Discounted, Horizon, Reach, SolveError, Total
from mdpkit.core.rows import owners
from mdpkit.testing import mdps, policies, value_vectors

seeded = settings(derandomize=True, database=None, deadline=None)


def sample(strategy, count):
    drawn = []

    @settings(seeded, max_examples=count)
    @given(strategy)
    def collect(each):
        drawn.append(each)

    collect()
    return drawn


@seeded
@given(mdps(objective=[Discounted, Total, Horizon, Average, Reach]))
def test_a_model_prints_as_text_that_loads_as_itself(mdp):
    assert pretty(mdp) == repr(mdp) == f'mdpkit.loads("""\n{mdp}\n""")'
    loaded = mdpkit.loads(str(mdp))
    assert loaded.transitions.toarray() == pytest.approx(mdp.transitions.toarray(), abs=1e-15)
    assert loaded.rewards == pytest.approx(mdp.rewards, abs=1e-14)
    assert loaded.terminal.tolist() == mdp.terminal.tolist()
    assert loaded.start == pytest.approx(mdp.start)
    assert [loaded.actions(s) for s in range(mdp.n_states)] == [
        mdp.actions(s) for s in range(mdp.n_states)
    ]
    assert mdpkit.solve(loaded).values == pytest.approx(mdpkit.solve(mdp).values, abs=1e-6)


@settings(seeded, max_examples=40)
@given(
    mdps(
        objective=Total,
        minimize=True,
        min_states=3,
        max_states=4,
        max_actions=2,
        deterministic=True,
        rewards="nonnegative",
    )
)
def test_the_options_hold(mdp):
    assert mdp.objective == Total(minimize=True)
    assert 3 <= mdp.n_states <= 4
    assert np.diff(mdp.offsets).max() <= 2
    assert mdp.transitions.nnz == mdp.n_pairs
    assert mdp.rewards.min() >= 0


@settings(seeded, max_examples=200)
@given(mdps(objective=[Total, Discounted(1)]))
def test_totals_are_finite_by_default(mdp):
    assert np.isfinite(mdpkit.solve(mdp).values).all()


def test_otherwise_they_may_be_infinite():
    values = set()
    for mdp in sample(mdps(objective=Total, finite=False), 100):
        with suppress(SolveError):
            values.update(mdpkit.solve(mdp).values.tolist())
    assert {np.inf, -np.inf} <= values


def test_ties_loops_and_terminals_are_frequent():
    def traits(mdp):
        states = owners(mdp.offsets)
        loops = (mdp.transitions.toarray()[np.arange(mdp.n_pairs), states] == 1) & (
            ~mdp.terminal[states]
        )
        has_tie = mdpkit.solve(mdp).action_values.best.sum() > mdp.n_states
        return has_tie, loops.any(), mdp.terminal.any(), mdp.n_states > 2

    shares = np.mean([traits(mdp) for mdp in sample(mdps(), 200)], axis=0)
    assert (shares > [0.1, 0.2, 0.2, 0.5]).all(), shares


@settings(seeded, max_examples=50)
@given(mdps(minimize=False), st.data())
def test_policies_and_values_fit_their_model(mdp, data):
    optimum = mdpkit.solve(mdp).values
    for deterministic in True, False:
        policy = data.draw(policies(mdp, deterministic=deterministic))
        assert len(policy) == (mdp.n_states if deterministic else mdp.n_pairs)
        assert (mdpkit.evaluate(mdp, policy).values <= optimum + 2e-6).all()
    values = data.draw(value_vectors(mdp, bound=3))
    assert values.shape == (mdp.n_states,)
    assert abs(values).max() <= 3
    assert not values[mdp.terminal].any()
