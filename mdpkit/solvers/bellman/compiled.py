"""Bellman arithmetic in numba kernels, split over threads. `vectorized` states what each does."""

from functools import partial

import numpy as np

from mdpkit.core.jit import inline, kernel
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.solvers.bellman.rows import Rows, Sweep
from mdpkit.solvers.workers import in_parts

Arrays = tuple[Ints, Ints, Ints, Floats]


def _unsigned(indices: Ints) -> Ints:
    view = np.ascontiguousarray(indices, np.int32).view(np.uint32)
    view.flags.writeable = False
    return view


def _read_only(values: Floats) -> Floats:
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view


def _share(rows: Rows, pairs: Ints) -> int:
    """About how many nonzeros `pairs` have."""
    return rows.size * len(pairs) // rows.n_pairs


@inline
def _mean(rows: Arrays, pair: int, values: Floats) -> float:
    _, indptr, indices, data = rows
    total = 0.0
    for entry in range(indptr[pair], indptr[pair + np.uint32(1)]):
        total += data[entry] * values[indices[entry]]
    return total


def take(rows: Rows, pairs: Ints, offsets: Ints) -> Rows:
    pairs = _unsigned(pairs)
    indptr = np.empty(len(pairs) + 1, np.uint32)
    _measure(rows.unsigned, pairs, indptr)
    indices, data = np.empty(indptr[-1], np.uint32), np.empty(indptr[-1])
    in_parts(partial(_copy, rows.unsigned, pairs, indptr, indices, data), len(pairs), len(data))
    return Rows(offsets, indptr.view(np.int32), indices.view(np.int32), data)


@kernel
def _measure(rows: Arrays, pairs: Ints, packed: Ints) -> None:
    indptr = rows[1]
    packed[0] = total = 0
    for row, pair in enumerate(pairs):
        total += np.int64(indptr[pair + 1] - indptr[pair])
        packed[row + 1] = total


@kernel
def _copy(
    rows: Arrays, pairs: Ints, packed: Ints, columns: Ints, chances: Floats, first: int, stop: int
) -> None:
    _, indptr, indices, data = rows
    for row in range(np.uint32(first), np.uint32(stop)):
        entry = np.uint64(indptr[pairs[row]])
        for place in range(packed[row], packed[row + 1]):
            columns[place], chances[place] = indices[entry], data[entry]
            entry += np.uint64(1)


def best(scores: Floats, offsets: Ints) -> tuple[Floats, Ints]:
    highest, pairs = np.empty(len(offsets) - 1), np.empty(len(offsets) - 1, np.int32)
    task = partial(_best, _read_only(scores), _unsigned(offsets), highest, pairs)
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
    rows: Rows,
    rewards: Floats,
    discount: float,
    fixed: Mask,
    values: Floats,
    ceiling: float,
    out: Floats,
    policy: Ints,
) -> Sweep:
    model = rows.unsigned, rewards, discount, fixed
    task = partial(_backup, *model, _read_only(values), ceiling, out, policy.view(np.uint32))
    low, high, least, most = zip(*in_parts(task, rows.n_states, rows.size), strict=True)
    return Sweep(min(low), max(high), min(least), max(most))


@kernel
def _backup(
    rows: Arrays,
    rewards: Floats,
    discount: float,
    fixed: Mask,
    values: Floats,
    ceiling: float,
    out: Floats,
    policy: Ints,
    first: int,
    stop: int,
) -> tuple[float, float, float, float]:
    offsets = rows[0]
    is_chain = len(rewards) == len(values)
    low, high, least, most = np.inf, -np.inf, np.inf, -np.inf
    for state in range(np.uint32(first), np.uint32(stop)):
        if fixed[state]:
            top = values[state]
        elif is_chain:
            top = rewards[state] + discount * _mean(rows, state, values)
        else:
            guess = choice = policy[state]
            top = rewards[guess] + discount * _mean(rows, guess, values)
            for pair in range(offsets[state], offsets[state + 1]):
                # A pair that would lose even with the best future is not worth reading.
                if pair != guess and rewards[pair] + discount * ceiling > top:
                    q = rewards[pair] + discount * _mean(rows, pair, values)
                    if q > top:
                        top, choice = q, pair
            policy[state] = choice
        out[state] = top
        low, high = min(low, top - values[state]), max(high, top - values[state])
        least, most = min(least, top), max(most, top)
    return low, high, least, most


def contenders(
    rows: Rows, rewards: Floats, discount: float, fixed: Mask, values: Floats, margin: float
) -> tuple[Ints, Ints]:
    found = np.empty((2, rows.n_pairs), np.int32)
    model = rows.unsigned, rewards, discount, fixed
    task = partial(_contenders, *model, _read_only(values), values.max(), margin, found)
    parts = in_parts(task, rows.n_states, rows.size)
    pairs, states = np.concatenate([found[:, first:stop] for first, stop in parts], axis=1)
    return pairs, states


@kernel
def _contenders(
    rows: Arrays,
    rewards: Floats,
    discount: float,
    fixed: Mask,
    values: Floats,
    ceiling: float,
    margin: float,
    found: Ints,
    first: int,
    stop: int,
) -> tuple[int, int]:
    offsets = rows[0]
    place = np.int64(offsets[first])
    for state in range(np.uint32(first), np.uint32(stop)):
        if not fixed[state]:
            bar = values[state] - margin
            for pair in range(offsets[state], offsets[state + 1]):
                if rewards[pair] + discount * ceiling >= bar:
                    found[0, place], found[1, place] = pair, state
                    place += rewards[pair] + discount * _mean(rows, pair, values) >= bar
    return offsets[first], place


def steps(rows: Rows, values: Floats, pairs: Ints, states: Ints) -> tuple[Floats, Floats]:
    means, scales = np.empty(len(pairs)), np.empty(len(pairs))
    chosen = _unsigned(pairs), _unsigned(states)
    task = partial(_steps, rows.unsigned, _read_only(values), *chosen, means, scales)
    in_parts(task, len(pairs), _share(rows, pairs))
    return means, scales


@kernel
def _steps(
    rows: Arrays,
    values: Floats,
    pairs: Ints,
    states: Ints,
    means: Floats,
    scales: Floats,
    first: int,
    stop: int,
) -> None:
    _, indptr, indices, data = rows
    for row in range(np.uint32(first), np.uint32(stop)):
        begin, end = indptr[pairs[row]], indptr[pairs[row] + 1]
        here, mean, scale = values[states[row]], 0.0, 0.0
        for entry in range(begin, end):
            term = (values[indices[entry]] - here) * data[entry]
            mean += term
            scale += abs(term)
        means[row], scales[row] = mean, scale * (end - begin + 2.0)
