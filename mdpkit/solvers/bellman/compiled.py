"""Bellman arithmetic in numba kernels, split over threads. `vectorized` states what each does."""

from functools import partial

import numpy as np

from mdpkit.core.jit import inline, kernel, prefetch
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.solvers.bellman.rows import Arrays, Ceilings, Rows, Sweep
from mdpkit.solvers.workers import in_parts

Index = int | np.uint64

_ONE, _LINE = np.uint64(1), np.uint64(8)
"""numba adds a plain integer to an unsigned one as a signed one, and then tests it as an index."""

_STREAM = np.uint64(512)
"""How many entries ahead to ask the memory for, when rows follow one another."""

_AHEAD = 16
"""How many rows ahead to ask the memory for, when rows are far apart."""


def _unsigned(indices: Ints) -> Ints:
    view = np.ascontiguousarray(indices, np.int32).view(np.uint32)
    view.flags.writeable = False
    return view


def _read_only(values: Floats) -> Floats:
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view


def _share(rows: Rows, pairs: Ints) -> int:
    """About how much work `pairs` are."""
    return rows.work * len(pairs) // rows.n_pairs


def _best_future(rows: Rows, discount: float, values: Floats) -> float:
    """A pair that would lose even with this much to come need not be read. Where skipping does not
    pay it is infinite: short rows, and few of them, stream from memory faster."""
    pays = rows.size >= max(16 * rows.n_pairs, 256 * rows.n_states)
    return discount * float(values.max()) if pays else np.inf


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


@inline
def _fetch_ahead(rows: Arrays, pairs: Ints, row: int) -> None:
    _, indptr, indices, data = rows
    soon = indptr[pairs[np.uint64(min(row + _AHEAD, len(pairs) - 1))]]
    prefetch(indices, soon)
    prefetch(data, soon)
    prefetch(data, soon + 8)


def copy_rows(
    rows: Rows, pairs: Ints, starts: Ints, stops: Ints, indices: Ints, data: Floats
) -> None:
    places = _unsigned(pairs), _unsigned(starts), _unsigned(stops)
    task = partial(_copy_rows, rows.unsigned, *places, indices.view(np.uint32), data)
    in_parts(task, len(pairs), _share(rows, pairs))


@kernel
def _copy_rows(
    rows: Arrays,
    pairs: Ints,
    starts: Ints,
    stops: Ints,
    columns: Ints,
    chances: Floats,
    first: int,
    stop: int,
) -> None:
    _, indptr, indices, data = rows
    for row in range(np.uint32(first), np.uint32(stop)):
        _fetch_ahead(rows, pairs, row)
        place = np.uint64(starts[row])
        for entry in range(indptr[pairs[row]], indptr[pairs[row] + 1]):
            columns[place], chances[place] = indices[entry], data[entry]
            place += np.uint64(1)
        for padding in range(place, np.uint64(stops[row])):
            columns[padding], chances[padding] = columns[starts[row]], 0.0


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
    out: Floats,
    policy: Ints,
    ceilings: Ceilings | None,
) -> Sweep:
    model = rows.unsigned, rewards, discount, fixed
    future = _best_future(rows, discount, values)
    kept, rise = ceilings.advance(rows, values) if ceilings and future < np.inf else (out[:0], 0.0)
    limits = future, kept, discount * rise
    task = partial(_backup, *model, _read_only(values), limits, out, policy.view(np.uint32))
    low, high, least, most = zip(
        *in_parts(task, rows.n_states, rows.work, rows.work_before), strict=True
    )
    return Sweep(min(low), max(high), min(least), max(most))


@kernel
def _backup(
    rows: Arrays,
    rewards: Floats,
    discount: float,
    fixed: Mask,
    values: Floats,
    limits: tuple[float, Floats, float],
    out: Floats,
    policy: Ints,
    first: int,
    stop: int,
) -> tuple[float, float, float, float]:
    offsets, (future, ceilings, rise) = rows[0], limits
    is_chain = len(rewards) == len(values)
    low, high, least, most = np.inf, -np.inf, np.inf, -np.inf
    for state in range(np.uint64(first), np.uint64(stop)):
        if fixed[state]:
            top = values[state]
        elif is_chain:
            top = rewards[state] + discount * _mean(rows, state, values)
        elif future < np.inf:
            choice: Index = np.uint64(policy[state])
            guess, top = choice, rewards[choice] + discount * _mean(rows, choice, values)
            for pair in _span(offsets, state):
                q = rewards[pair] + future
                if len(ceilings):
                    q = min(q, ceilings[pair] + rise)
                if (q > top) & (pair != guess):
                    q = rewards[pair] + discount * _mean(rows, pair, values)
                    choice, top = pair if q > top else choice, max(top, q)
                if len(ceilings):
                    ceilings[pair] = q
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


def contenders(
    rows: Rows, rewards: Floats, discount: float, fixed: Mask, values: Floats, margin: float
) -> tuple[Ints, Ints]:
    found, marks = np.empty((2, rows.n_pairs), np.int32), np.empty(rows.n_pairs, bool)
    model = rows.unsigned, rewards, discount, fixed
    task = partial(
        _contenders,
        *model,
        _read_only(values),
        _best_future(rows, discount, values),
        margin,
        marks,
        found,
    )
    parts = in_parts(task, rows.n_states, rows.work, rows.work_before)
    pairs, states = np.concatenate([found[:, first:stop] for first, stop in parts], axis=1)
    return pairs, states


@kernel
def _contenders(
    rows: Arrays,
    rewards: Floats,
    discount: float,
    fixed: Mask,
    values: Floats,
    future: float,
    margin: float,
    marks: Mask,
    found: Ints,
    first: int,
    stop: int,
) -> tuple[int, int]:
    offsets = rows[0]
    for state in range(np.uint64(first), np.uint64(stop)):
        bar = np.nan if fixed[state] else values[state] - margin
        for pair in _span(offsets, state):
            marks[pair] = (
                rewards[pair] + future >= bar
                and rewards[pair] + discount * _mean(rows, pair, values) >= bar
            )
    # Listing them in the loop above would make each store wait for a row's sum.
    place = np.uint32(offsets[first])
    for state in range(np.uint32(first), np.uint32(stop)):
        for pair in range(offsets[state], offsets[state + 1]):
            found[0, place], found[1, place] = pair, state
            place = np.uint32(place + marks[pair])
    return int(offsets[first]), int(place)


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
        _fetch_ahead(rows, pairs, row)
        begin, end = indptr[pairs[row]], indptr[pairs[row] + 1]
        here, mean, scale = values[states[row]], 0.0, 0.0
        for entry in range(begin, end):
            term = (values[indices[entry]] - here) * data[entry]
            mean += term
            scale += abs(term)
        means[row], scales[row] = mean, scale * (end - begin + 2.0)
