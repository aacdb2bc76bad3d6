"""The short cuts of `core.grouping` give what NumPy gives."""

import numpy as np
import pytest

from mdpkit.core.grouping import distinct, representatives, sums_by


@pytest.mark.parametrize("order", [np.sort, np.asarray])
def test_sums_by_key(order):
    rng = np.random.default_rng(0)
    keys, weights = order(rng.choice([1, 2, 5], 9_000)), rng.integers(9, size=9_000) * 1.0
    for each in weights, None:
        np.testing.assert_array_equal(sums_by(keys, each, 8), np.bincount(keys, each, 8))


@pytest.mark.parametrize("count", [3, 4])
def test_a_rare_key_has_a_representative(count):
    keys = np.arange(9_000) % 2
    keys[4_001] = 2
    rows = representatives(keys, count)
    assert keys[rows[:3]].tolist() == [0, 1, 2]
    assert (rows[3:] == -1).all()


@pytest.mark.parametrize("low", [-30_000, 0, 5, 2**40])
@pytest.mark.parametrize("span", [1, 20_000, 10**9])
def test_many_keys_are_told_apart_whether_they_are_dense_or_not(low, span):
    keys = low + np.random.default_rng(0).integers(span, size=50_000)
    assert distinct(keys).tolist() == sorted(set(keys.tolist()))
