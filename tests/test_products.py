"""The kernels of a factored backup give what NumPy and SciPy give."""

import numpy as np
import pytest
import scipy.sparse as sp

import mdpkit
from mdpkit.core import products
from mdpkit.core.frames import Axis, rearrange
from mdpkit.core.loops import can_compile
from mdpkit.core.maxima import best_pairs
from mdpkit.core.workers import extremes
from mdpkit.solvers.operators import factored


@pytest.fixture
def rng(monkeypatch):
    monkeypatch.setattr(products, "repays_kernel", lambda work: can_compile())
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    "shape",
    [
        *[(1, 201, 203, 199), (1, 901, 900, 1), (1, 700, 650, 5), (1, 30, 7, 40_001)],
        *[(1, 1, 500_001, 1), (3, 101, 103, 99), (900, 21, 20, 19), (9001, 21, 20, 1)],
    ],
)
def test_dense_products_in_tiles(rng, shape):
    layers, rows, depth, width = shape
    left, right = (rng.integers(9, size=s) * 1.0 for s in ((rows, depth), (layers, depth, width)))
    np.testing.assert_array_equal(products.dense_times(left, right), left @ right)


@pytest.mark.parametrize(("layers", "rows"), [(1, 3000), (3, 129), (2, 1)])
def test_sparse_products(rng, layers, rows):
    matrix = sp.random_array((rows, 50), density=0.1, format="csr", rng=rng)
    for width in range(1, 100):
        dense = rng.random((layers, 50, width))
        expected = [matrix @ each for each in dense]
        np.testing.assert_allclose(products.sparse_times(matrix, dense), expected, rtol=1e-15)


def test_scipy_multiplies_if_the_vector_kernel_does_not_compile(rng, monkeypatch):
    assert products._has_vector_kernel()
    monkeypatch.setattr("mdpkit.core.simd.multiply_tiles", None)
    monkeypatch.setattr(products, "_has_vector_kernel", products._has_vector_kernel.__wrapped__)
    matrix, dense = sp.random_array((9, 5), density=0.5, format="csr", rng=rng), rng.random((5, 4))
    np.testing.assert_array_equal(products.sparse_times(matrix, dense[None])[0], matrix @ dense)


@pytest.mark.parametrize("largest_tile", [0, 20_000])
def test_transpositions(rng, monkeypatch, largest_tile):
    monkeypatch.setattr(products, "_LARGEST_TILE", largest_tile)
    for _ in range(50):
        old = tuple(Axis(size) for size in rng.integers(1, 6, rng.integers(1, 8)).tolist())
        new = tuple(old[k] for k in rng.permutation(len(old)))
        tensor = rng.random(np.prod([axis.size for axis in old]))
        expected = rearrange(tensor, old, new).ravel()
        np.testing.assert_array_equal(products.transposed(tensor, old, new), expected)


@pytest.mark.parametrize("objective", ["maximize average", "minimize horizon(5)", None])
def test_a_solution_does_not_depend_on_whether_numba_is_loaded(monkeypatch, objective):
    mdp = mdpkit.load("inventory", params={"capacity": 300, "rate": 30.0}, objective=objective)
    assert not mdp.operator.is_flat
    solutions = []
    for is_loaded in False, True:
        for module in products, factored:
            monkeypatch.setattr(module, "repays_kernel", lambda work: is_loaded)  # noqa: B023
        solutions.append(mdpkit.solve(mdp))
    np.testing.assert_array_equal(solutions[0].values, solutions[1].values)
    np.testing.assert_array_equal(solutions[0].policy, solutions[1].policy)


@pytest.mark.parametrize("n_afterstates", [50, 200_000])
def test_the_best_pair_is_the_first_with_the_highest_value(n_afterstates):
    rng = np.random.default_rng(0)
    offsets = np.append(0, rng.integers(1, 8, 3000).cumsum()).astype(np.int32)
    rewards = rng.integers(3, size=offsets[-1]).astype(float)
    afterstates = rng.integers(n_afterstates, size=offsets[-1], dtype=np.int32)
    means, decided = rng.integers(3, size=n_afterstates).astype(float), rng.random(3000) < 0.1
    values, best, pairs = rng.random(3000), np.empty(3000), np.empty(3000, np.int32)
    found = best_pairs((offsets, rewards, afterstates, decided), means, values, best, pairs)
    by_state = np.split(rewards + means[afterstates], offsets[1:-1])
    expected = np.where(decided, values, [q.max() for q in by_state])
    assert best.tolist() == expected.tolist()
    assert (pairs - offsets[:-1]).tolist() == [q.argmax() for q in by_state]
    changes = expected - values
    assert found == (changes.min(), changes.max(), expected.min(), expected.max())


def test_the_extremes_of_a_long_array_count_every_chunk():
    array = np.zeros(1_000_003)
    array[[70_000, -1]] = -2, 3
    assert extremes(array) == (-2, 3)
    array[500_000] = np.nan
    assert np.isnan(extremes(array)).all()
