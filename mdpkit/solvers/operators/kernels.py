"""The backup of a large flat operator, in numba kernels that are split over threads.

Each function gives what the NumPy code of the same name in `Operator` or `FlatOperator` gives.
"""

from functools import partial
from typing import Any

import numpy as np

from mdpkit.core.jit import inline, kernel, prefetch
from mdpkit.core.types import Floats, Ints, Mask, read_only
from mdpkit.core.workers import in_parts

Arrays = tuple[Ints, Ints, Ints, Floats]
Index = int | np.uint64

_ONE, _LINE = np.uint64(1), np.uint64(8)
"""numba adds a plain integer to an unsigned one as a signed one, and then tests it as an index."""

_STREAM = np.uint64(512)
"""How many entries ahead to prefetch, when rows follow one another."""

_AHEAD = 16
"""How many rows ahead to prefetch, when rows are far apart."""


def _unsigned(indices: Ints) -> Ints:
    return read_only(np.ascontiguousarray(indices, np.int32).view(np.uint32))


def _arrays(operator: Any) -> Arrays:
    offsets, indptr, indices, data = operator.arrays
    return offsets.view(np.uint32), indptr.view(np.uint32), indices.view(np.uint32), data


def copy_rows(operator: Any, pairs: Ints, starts: Ints, indices: Ints, data: Floats) -> None:
    """Copy the row of `pairs[i]` into `indices` and `data`, from `starts[i]` on."""
    places = _unsigned(pairs), _unsigned(starts)
    task = partial(_copy_rows, _arrays(operator), *places, indices.view(np.uint32), data)
    operator.over_pairs(task, len(pairs))


@kernel
def _copy_rows(
    rows: Arrays,
    pairs: Ints,
    starts: Ints,
    new_indices: Ints,
    new_data: Floats,
    first: int,
    stop: int,
) -> None:
    _, indptr, indices, data = rows
    for row in range(np.uint32(first), np.uint32(stop)):
        soon = indptr[pairs[np.uint64(min(row + _AHEAD, len(pairs) - 1))]]
        prefetch(indices, soon)
        prefetch(data, soon)
        prefetch(data, soon + 8)
        place = np.uint64(starts[row])
        for entry in range(indptr[pairs[row]], indptr[pairs[row] + 1]):
            new_indices[place], new_data[place] = indices[entry], data[entry]
            place += _ONE


def best(scores: Floats, offsets: Ints) -> tuple[Floats, Ints]:
    highest, pairs = np.empty(len(offsets) - 1), np.empty(len(offsets) - 1, np.int32)
    task = partial(_best, read_only(scores), _unsigned(offsets), highest, pairs)
    in_parts(task, len(pairs), len(scores))
    return highest, pairs


@kernel
def _best(
    scores: Floats, offsets: Ints, highest: Floats, pairs: Ints, first: int, stop: int
) -> None:
    for state in range(np.uint32(first), np.uint32(stop)):
        top, choice = -np.inf, offsets[state]
        for pair in range(offsets[state], offsets[state + 1]):
            if scores[pair] > top:
                top, choice = scores[pair], pair
        highest[state], pairs[state] = top, choice


def backup(
    operator: Any,
    rewards: Floats,
    discount: float,
    decided: Mask,
    values: Floats,
    out: Floats,
    policy: Ints,
) -> tuple[float, float, float, float]:
    """A pair that would lose even if the best state followed it is not read (action elimination).

    Short rows, and few of them, stream from memory faster than they can be skipped.
    """
    skips = operator.size >= max(16 * operator.n_pairs, 256 * operator.n_states)
    future = discount * float(values.max()) if skips else np.inf
    model = _arrays(operator), rewards, discount, decided
    task = partial(_backup, *model, read_only(values), future, out, policy.view(np.uint32))
    low, high, least, most = zip(*operator.over_states(task), strict=True)
    return min(low), max(high), min(least), max(most)


@kernel
def _backup(
    rows: Arrays,
    rewards: Floats,
    discount: float,
    decided: Mask,
    values: Floats,
    future: float,
    out: Floats,
    policy: Ints,
    first: int,
    stop: int,
) -> tuple[float, float, float, float]:
    offsets, is_chain = rows[0], len(rewards) == len(out)
    low, high, least, most = np.inf, -np.inf, np.inf, -np.inf
    for state in range(np.uint64(first), np.uint64(stop)):
        if decided[state]:
            top = values[state]
        elif is_chain:
            top = rewards[state] + discount * _mean(rows, state, values)
        elif future < np.inf:
            choice: Index = np.uint64(policy[state])
            guess, top = choice, rewards[choice] + discount * _mean(rows, choice, values)
            for pair in _span(offsets, state):
                if (rewards[pair] + future > top) & (pair != guess):
                    q = rewards[pair] + discount * _mean(rows, pair, values)
                    choice, top = pair if q > top else choice, max(top, q)
            policy[state] = choice
        else:
            choice, top = np.uint64(offsets[state]), -np.inf
            for pair in _span(offsets, state):
                q = rewards[pair] + discount * _mean(rows, pair, values)
                choice, top = pair if q > top else choice, max(top, q)
            policy[state] = choice
        out[state] = top
        low, high = min(low, top - values[state]), max(high, top - values[state])
        least, most = min(least, top), max(most, top)
    return low, high, least, most


@inline
def _mean(rows: Arrays, pair: Index, values: Floats) -> float:
    """Two sums, written out, beat the way in which LLVM unrolls one for rows this short."""
    _, indptr, indices, data = rows
    entry, end = np.uint64(indptr[pair]), np.uint64(indptr[pair + _ONE])
    prefetch(data, entry + _STREAM)
    prefetch(indices, entry + _STREAM)
    prefetch(data, entry + _STREAM + _LINE)
    even = odd = 0.0
    while entry + _ONE < end:
        even += data[entry] * values[indices[entry]]
        odd += data[entry + _ONE] * values[indices[entry + _ONE]]
        entry += _ONE + _ONE
    if entry < end:
        even += data[entry] * values[indices[entry]]
    return even + odd


@inline
def _span(offsets: Ints, group: Index) -> range:
    return range(np.uint64(offsets[group]), np.uint64(offsets[group + _ONE]))
