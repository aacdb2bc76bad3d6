"""The solvers' numba kernels, which only large models reach, on small random ones."""

import numpy as np
import pytest
import scipy.sparse as sp

import mdpkit
from mdpkit import Average, Discounted, Horizon, Reach, Total
from mdpkit.core.rows import offsets_of, owners
from mdpkit.solvers import posing
from mdpkit.solvers.api import methods_for
from mdpkit.solvers.bellman import compiled, vectorized
from mdpkit.solvers.bellman.rows import Ceilings, Rows
from mdpkit.testing import check_solver
from tests.benchmarks.workloads import garnet


@pytest.mark.parametrize("method", ["value-iteration", "modified-policy-iteration", "gauss-seidel"])
def test_the_route_of_large_models_solves_small_ones(method, monkeypatch):
    def solver(mdp):
        with monkeypatch.context() as patch:
            patch.setattr(posing, "is_large", lambda *_: True)
            return mdpkit.solve(mdp, method=method if method in methods_for(mdp) else "auto")

    check_solver(solver, objective=[Discounted, Total, Horizon, Average, Reach], examples=60)


def results(arithmetic, width):
    """Of each operation, on small integers and 64ths: all sums are exact, and ties are many."""
    rng = np.random.default_rng(0)
    offsets = offsets_of(rng.integers(1, 9, 200))
    states, n_pairs = owners(offsets), offsets[-1]
    following = np.array([rng.choice(200, width, replace=False) for _ in range(n_pairs)])
    matrix = sp.csr_array(np.eye(200)[following].mean(axis=1))
    rows = Rows(offsets, matrix.indptr, matrix.indices, matrix.data, arithmetic is compiled)
    rewards, values = rng.integers(-2, 3, n_pairs) / 2, rng.choice([8.0, 8.0, 7.0], 200)
    fixed, out, policy = rng.random(200) < 0.2, np.empty(200), offsets[:-1].copy()
    sweep = arithmetic.backup(rows, rewards, 0.5, fixed, values, out, policy, None)
    return [
        *(out, tuple(sweep)),
        *arithmetic.best(rewards, offsets),
        *arithmetic.contenders(rows, rewards, 0.5, fixed, values, 3.5),
        *arithmetic.steps(rows, values, np.arange(n_pairs, dtype=np.int32), states),
    ]


@pytest.mark.parametrize("width", [1, 4, 64])
def test_each_kernel_does_what_its_vectorized_twin_states(width):
    for ours, theirs in zip(results(compiled, width), results(vectorized, width), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_ceilings_never_hide_the_best_pair():
    problem, rng = posing.pose(garnet(700, actions=30, branches=20).mdp()), np.random.default_rng(0)
    values, out, policy, ceilings = np.ones(700), np.empty(700), problem.first_policy(), Ceilings()
    for size in [1, 0.1, 0.01, 0.01, -5, 0.001, 0.1, 30, 0]:
        values = values + size * rng.random(700)
        problem.backup(values, out, policy, ceilings)
        q = (problem.rewards + problem.discount * (problem.rows.matrix @ values)).reshape(700, 30)
        assert out == pytest.approx(q.max(axis=1), rel=1e-14)
        assert (policy % 30 == q.argmax(axis=1)).all()
    assert (ceilings.advance(problem.rows, values)[0] < np.inf).all()


def test_ordered_sweeps_reach_a_target_with_no_help_from_policy_iteration():
    """A method that fails is rescued, which hides its faults from any test of values alone."""
    mdp = mdpkit.loads(
        "var x: 0..3000 = 0\naction go when x < 3000 { chance { 0.999: x += 1; else: stop } }\n"
        "maximize reach(x == 3000)"
    )
    solution = mdpkit.solve(mdp, method="gauss-seidel")
    assert solution.start_value == pytest.approx(0.999**3000, rel=1e-6)
    assert solution.method == "gauss-seidel"
