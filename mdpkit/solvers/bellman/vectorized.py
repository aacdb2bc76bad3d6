"""Bellman arithmetic on NumPy and SciPy."""

import numpy as np

from mdpkit.core.rows import members, offsets_of
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.solvers.bellman.rows import Rows, Sweep


def take(rows: Rows, pairs: Ints, offsets: Ints) -> Rows:
    """A copy of the rows of `pairs`, grouped by new `offsets`."""
    entries = members(rows.indptr, pairs)
    indptr = offsets_of(rows.indptr[pairs + 1] - rows.indptr[pairs])
    return Rows(offsets, indptr, rows.indices[entries], rows.data[entries])


def best(scores: Floats, offsets: Ints) -> tuple[Floats, Ints]:
    """For each state, the highest of its pairs' scores, and the first pair that has it."""
    highest = np.maximum.reduceat(scores, offsets[:-1])
    tops = np.flatnonzero(~(scores < np.repeat(highest, offsets[1:] - offsets[:-1])))
    return highest, tops[tops.searchsorted(offsets[:-1])].astype(np.int32)


def backup(
    rows: Rows,
    rewards: Floats,
    discount: float,
    fixed: Mask,
    values: Floats,
    ceiling: float,
    out: Floats,
    policy: Ints,
) -> Sweep:
    """Fill `out` with the best action values and `policy` with their pairs; fixed states stay.

    No value exceeds `ceiling`, and `policy` comes in as a guess: both only save kernels work.
    """
    q = rewards + discount * (rows.matrix @ values)
    if rows.n_pairs == rows.n_states:
        out[:] = q
    else:
        out[:], policy[:] = best(q, rows.offsets)
    np.copyto(out, values, where=fixed)
    changes = out - values
    return Sweep(changes.min(), changes.max(), out.min(), out.max())


def contenders(
    rows: Rows, rewards: Floats, discount: float, fixed: Mask, values: Floats, margin: float
) -> tuple[Ints, Ints]:
    """The pairs, with their states, that are worth at least a free state's value less `margin`."""
    q = rewards + discount * (rows.matrix @ values)
    pairs = np.flatnonzero((q >= values[rows.owners] - margin) & ~fixed[rows.owners])
    return pairs.astype(np.int32), rows.owners[pairs]


def steps(rows: Rows, values: Floats, pairs: Ints, states: Ints) -> tuple[Floats, Floats]:
    """For each pair, the mean of `values[next] - values[state]`, and a scale for its rounding.

    The scale is the mean absolute difference, times the length of the row plus 2.
    """
    lengths = rows.indptr[pairs + 1] - rows.indptr[pairs]
    entries, starts = members(rows.indptr, pairs), offsets_of(lengths)[:-1]
    terms = values[rows.indices[entries]] - np.repeat(values[states], lengths)
    terms *= rows.data[entries]
    return np.add.reduceat(terms, starts), np.add.reduceat(np.abs(terms), starts) * (lengths + 2)
