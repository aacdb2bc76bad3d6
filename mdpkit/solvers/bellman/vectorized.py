"""Bellman arithmetic on NumPy and SciPy."""

import numpy as np

from mdpkit.core.rows import members, offsets_of, sizes_of
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.solvers.bellman.rows import Ceilings, Rows, Sweep


def copy_rows(
    rows: Rows, pairs: Ints, starts: Ints, stops: Ints, indices: Ints, data: Floats
) -> None:
    """Copy each pair's row to `starts[i]:stops[i]`, padded with entries of chance 0."""
    counts = stops - starts
    lanes = np.arange(counts.sum()) - np.repeat(offsets_of(counts)[:-1], counts)
    entries = np.repeat(rows.indptr[pairs], counts) + lanes
    lasts = np.repeat(rows.indptr[pairs + 1] - 1, counts)
    places, kept = np.repeat(starts, counts) + lanes, np.minimum(entries, lasts)
    indices[places], data[places] = rows.indices[kept], rows.data[kept] * (entries <= lasts)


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
    out: Floats,
    policy: Ints,
    ceilings: Ceilings | None,
) -> Sweep:
    """Fill `out` with the best action values and `policy` with their pairs; fixed states stay.

    `ceilings`, and the guess that comes in as `policy`, only save kernels work.
    """
    q = rewards + discount * (rows.matrix @ values)
    if rows.is_chain:
        out[:] = q
    else:
        out[:], policy[:] = best(q, rows.offsets)
    np.copyto(out, values, where=fixed)
    return Sweep.between(values, out)


def contenders(
    rows: Rows, rewards: Floats, discount: float, fixed: Mask, values: Floats, margin: float
) -> tuple[Ints, Ints]:
    """The pairs, with their states, that are worth at least a free state's value less `margin`."""
    q = rewards + discount * (rows.matrix @ values)
    pairs = np.flatnonzero((q >= rows.by_pair(values) - margin) & ~rows.by_pair(fixed))
    return pairs.astype(np.int32), rows.owners[pairs]


def steps(rows: Rows, values: Floats, pairs: Ints, states: Ints) -> tuple[Floats, Floats]:
    """For each pair, the mean of `values[next] - values[state]`, and a scale for its rounding.

    The scale is the mean absolute difference, times the length of the row plus 2.
    """
    lengths = sizes_of(rows.indptr, pairs)
    entries, starts = members(rows.indptr, pairs), offsets_of(lengths)[:-1]
    terms = values[rows.indices[entries]] - np.repeat(values[states], lengths)
    terms *= rows.data[entries]
    return np.add.reduceat(terms, starts), np.add.reduceat(np.abs(terms), starts) * (lengths + 2)
