"""This module has small operations on groups of entries that are delimited by CSR offsets.

Such groups are the pairs of each state, and the nonzeros of each row.
"""

import numpy as np
from numpy.typing import DTypeLike

from mdpkit.core.types import Csr, Floats, Ints

SUM_TOLERANCE = 1e-9
"""How far from 1 the probabilities of a row may sum, as rounding in whatever wrote them."""

EPSILON = float(np.finfo(np.float64).eps)

LEAST_PROBABILITY = float(np.finfo(np.float64).tiny)
"""What is possible never underflows to impossible: a trap is a trap, however unlikely."""


def sum_tolerance(dtype: DTypeLike) -> float:
    """Return how far from 1 probabilities of this type may sum: further, in single precision."""
    return 1e-6 if dtype in (np.float32, np.float16) else SUM_TOLERANCE


def offsets_of(counts: Ints) -> Ints:
    """Return the (n + 1,) boundaries of consecutive groups of these sizes."""
    offsets = np.zeros(len(counts) + 1, np.int32)
    np.add.accumulate(counts, dtype=np.int32, out=offsets[1:])
    return offsets


def owners(offsets: Ints) -> Ints:
    """Return the group of each entry: the state of each pair, or the row of each nonzero."""
    return np.arange(len(offsets) - 1, dtype=np.int32).repeat(offsets[1:] - offsets[:-1])


def sizes_of(offsets: Ints, groups: Ints) -> Ints:
    """Return the number of entries in each of the given groups."""
    return offsets[1:].take(groups) - offsets.take(groups)


def windows(starts: Ints, counts: Ints, dtype: DTypeLike = np.intp) -> Ints:
    """Return `counts[k]` consecutive numbers from each of `starts`."""
    numbers: Ints = np.subtract(starts, offsets_of(counts)[:-1], dtype=dtype).repeat(counts)
    numbers += np.arange(len(numbers), dtype=dtype)
    return numbers


def members(offsets: Ints, groups: Ints) -> Ints:
    """Return the entries of the given groups, one group after another."""
    dtype = np.promote_types(offsets.dtype, np.int32)
    return windows(offsets.take(groups), sizes_of(offsets, groups), dtype)


def row_sums(matrix: Csr) -> Floats:
    sums: Floats = matrix @ np.ones(matrix.shape[1])
    return sums


def remove_rounding(matrix: Csr, sums: Floats) -> None:
    """Divide, in place, each row whose checked sum is further from 1 than its additions explain.

    Afterwards a row of k entries sums to within `2 * k * EPSILON` of 1, which the proofs assume.
    """
    lengths = np.diff(matrix.indptr)
    rows = np.flatnonzero(np.abs(sums - 1) > lengths * EPSILON)
    matrix.data[members(matrix.indptr, rows)] /= np.repeat(sums[rows], lengths[rows])
