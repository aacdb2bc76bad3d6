"""The loops of Gauss-Seidel, for `core.loops.run_loop`. States go by their place in the order."""

from typing import TypeAlias

import numpy as np

from mdpkit.core.types import Floats, Ints

Packed: TypeAlias = tuple[Ints, Ints, Ints, Floats, Floats]
"""`offsets`, `indptr`, `indices`, `data` and `rewards`, with the discount folded in."""

Lanes: TypeAlias = tuple[int, ...]
"""As long as every packed row, or empty if they differ. numba unrolls by a tuple's length."""

Allowance: TypeAlias = tuple[Floats, float, float, float]
"""A `Tolerance` (its floor by state, its relative part, and the share that rounding takes), and how
many times that each step earns as a bonus."""

History: TypeAlias = tuple[Floats, Floats, Floats]
"""By state: where this round started, where the last one ended, and how far that one moved."""

_PLAIN_ROUNDS = 2
"""Rounds before Anderson steps begin. It stands here since numba's cache sees only this file."""


def pack(
    model: Packed,
    discount: float,
    terminal_values: Floats,
    places: Ints,
    lanes: Lanes,
    packed: Packed,
    reaches: Ints,
    first: int,
    stop: int,
) -> None:
    """Copy these states' rows to their `places`, with self-loops and decided states solved out.

    `packed` comes with its offsets, and with `indptr` at each state's first row. An entry that is
    not needed gets the probability 0. `reaches` gets the furthest place that each state can lead
    to.
    """
    offsets, indptr, indices, data, rewards = model
    new_offsets, new_indptr, new_indices, new_data, new_rewards = packed
    n_undecided = len(reaches)
    # Reading in the old order and writing in the new misses the cache less than the other way.
    for state in range(np.uint32(first), np.uint32(stop)):
        reach = place = places[state]
        if place == n_undecided:
            continue
        row = new_offsets[place]
        start = np.uint32(row * len(lanes)) if len(lanes) else new_indptr[row]
        for pair in range(offsets[state], offsets[state + 1]):
            begin, length = indptr[pair], indptr[pair + 1] - indptr[pair]
            width, leaving = len(lanes) or length, 1 - discount
            for lane in range(width):
                entry = np.uint32(begin + min(lane, length - 1))
                leaves = (indices[entry] != state) & (lane < length)
                leaving += discount * data[entry] if leaves else 0.0
            # A loop that never ends can only lose.
            scale = 1 / leaving if leaving > 0 else 0.0
            reward = rewards[pair] * scale if leaving > 0 else -np.inf
            for lane in range(width):
                entry = np.uint32(begin + min(lane, length - 1))
                target = places[indices[entry]]
                leaves = (target != place) & (lane < length)
                probability = scale * discount * data[entry] if leaves else 0.0
                if target == n_undecided:
                    reward += probability * terminal_values[indices[entry]]
                    target, probability = place, 0.0
                new_indices[np.uint32(start + lane)] = target
                new_data[np.uint32(start + lane)] = probability
                reach = max(reach, target)
            new_rewards[row] = reward
            row, start = np.uint32(row + 1), np.uint32(start + width)
            new_indptr[row] = start
        reaches[place] = reach


def guess(packed: Packed, values: Floats, first: int, stop: int, lowest: float) -> None:
    """Give each state a first value from those before it, as if a later one led back at a cost."""
    offsets, indptr, indices, data, rewards = packed
    for state in range(first, stop):
        best = -np.inf
        for pair in range(offsets[state], offsets[state + 1]):
            known, unknown = rewards[pair], 0.0
            for entry in range(indptr[pair], indptr[pair + 1]):
                if indices[entry] < state:
                    known += data[entry] * values[indices[entry]]
                else:
                    unknown += data[entry]
            if unknown < 1 - 1e-9:
                best = max(best, (known + unknown * min(rewards[pair], 0.0)) / (1 - unknown))
        values[state] = max(best, lowest) if best > -np.inf else values[max(state, 1) - 1]


def sweep(
    packed: Packed,
    chosen: Packed,
    choices: Ints,
    lanes: Lanes,
    values: Floats,
    history: History,
    allowance: Allowance,
    bounds: Ints,
    rounds: tuple[int, int],
    sweeps: tuple[int, int],
    extrapolates: bool,
    budget: int,
) -> tuple[int, float, int, float]:
    """Solve one block after another, where block i is the states `bounds[i]:bounds[i + 1]`.

    A round is one improving sweep, a number in the range `sweeps` over the best rows, and an
    Anderson step if it `extrapolates`. This stops at a block that the range of `rounds` does not
    solve, or once it has read `budget` nonzeros. It returns the blocks solved, the states improved,
    and what `_improve` last found.
    """
    improved = 0.0
    for block in range(len(bounds) - 1):
        first, stop = bounds[block], bounds[block + 1]
        for round_ in range(rounds[0], rounds[1]):
            moved, worst = _improve(packed, chosen, choices, lanes, values, allowance, first, stop)
            improved += stop - first
            budget -= (packed[1][packed[0][stop]] - packed[1][packed[0][first]]) * (1 + sweeps[1])
            if moved == stop or stop - first == 1:
                break
            # A block that takes many rounds has settled its policy, and needs more evaluation.
            for _ in range(min(sweeps[0] * (1 + round_ // 8), sweeps[1])):
                for row in range(np.uint32(moved - first), np.uint32(stop - first)):
                    values[np.uint64(first + row)] = _action_value(chosen, lanes, values, row)
            if extrapolates and round_ >= _PLAIN_ROUNDS:
                _anderson_step(values, history, allowance, first, stop, round_ >= _PLAIN_ROUNDS + 2)
        else:
            return block, improved, moved, worst
        if budget < 0:
            break
    return block + 1, improved, stop, 0.0


def _improve(
    packed: Packed,
    chosen: Packed,
    choices: Ints,
    lanes: Lanes,
    values: Floats,
    allowance: Allowance,
    first: int,
    stop: int,
) -> tuple[int, float]:
    """Back up each state in turn. Write its best action to `choices`, and that row to `chosen`.

    Returns the first state that moved by more than its tolerance, and the largest move in
    tolerances.
    """
    offsets, _, indices, data, rewards = packed
    _, own_indptr, own_indices, own_data, own_rewards = chosen
    moved, worst, end = stop, 0.0, 0
    for state in range(first, stop):
        best, choice = -np.inf, offsets[state]
        for pair in range(offsets[state], offsets[state + 1]):
            q = _action_value(packed, lanes, values, pair)
            choice = pair if q > best else choice
            best = max(best, q)
        allowed = _allowed(allowance, state, values[state])
        bonus = allowance[3] * allowed
        move = abs(best + bonus - values[state]) / allowed
        moved, worst = min(moved, state if move > 1 else stop), max(worst, move)
        values[state], own_rewards[np.uint64(state - first)] = best + bonus, rewards[choice] + bonus
        choices[state] = choice - offsets[state]
        start, count = _entries(packed, lanes, choice)
        for lane in range(count):
            own_indices[np.uint64(end + lane)] = indices[np.uint64(start + lane)]
            own_data[np.uint64(end + lane)] = data[np.uint64(start + lane)]
        end += count
        own_indptr[np.uint64(state - first + 1)] = end
    return moved, worst


def _anderson_step(
    values: Floats, history: History, allowance: Allowance, first: int, stop: int, is_ready: bool
) -> None:
    """Mix the results of the last two rounds so as to cancel most of their weighted residuals."""
    starts, results, moves = history
    along = length = size = 0.0
    for state in range(first, stop if is_ready else first):
        weight = 1 / _allowed(allowance, state, values[state])
        move = (values[state] - starts[state]) * weight
        turn = move - moves[state] * weight
        along, length, size = along + move * turn, length + turn * turn, size + move * move
    share = min(max(-along / length, -0.5), 30.0) if 0 < length < np.inf else 0.0
    # Where all values drift alike, steps that cancel next to nothing would compound without limit.
    if -share * (2 * along + share * length) < 0.01 * size:
        share = 0.0
    for state in range(first, stop):
        result = values[state]
        values[state] += share * (result - results[state])
        moves[state], results[state], starts[state] = result - starts[state], result, values[state]


def _allowed(allowance: Allowance, state: int, value: float) -> float:
    floors, relative, rounding, _ = allowance
    return max(float(floors[state]), relative * min(abs(value), 1.0), rounding * abs(value))


def _entries(rows: Packed, lanes: Lanes, row: int) -> tuple[int, int]:
    """Where a row starts, and its length. Adding 0 gives numba one type for both cases."""
    if len(lanes):
        return row * len(lanes) + 0, len(lanes)
    return rows[1][row] + 0, rows[1][row + 1] - rows[1][row] + 0


def _action_value(rows: Packed, lanes: Lanes, values: Floats, row: int) -> float:
    _, _, indices, data, rewards = rows
    start, count = _entries(rows, lanes, row)
    # Most rows have one entry, and so never meet the loop's preamble.
    total: float = rewards[row] + data[np.uint64(start)] * values[indices[np.uint64(start)]]
    for lane in range(1, count):
        total += data[np.uint64(start + lane)] * values[indices[np.uint64(start + lane)]]
    return total
