"""The loops of ordered Gauss-Seidel sweeps, for `run_loop`. States go by their place in the order."""

from typing import TypeAlias

import numpy as np

from mdpkit.core.types import Floats, Ints

Packed: TypeAlias = tuple[Ints, Ints, Ints, Floats, Floats]
"""`offsets`, `indptr`, `indices`, `data` and `rewards`, with the discount folded in."""

Lanes: TypeAlias = tuple[int, ...]
"""As long as every packed row, or empty if they differ. numba unrolls by a tuple's length."""


def sort_by_component(found: Ints, components: Ints, cursors: Ints, order: Ints) -> None:
    """A counting sort of the states `found`. Each of `cursors` is where its component starts."""
    for state in found:
        order[cursors[components[state]]] = state
        cursors[components[state]] += 1


def pack(
    model: Packed,
    discount: float,
    prizes: Floats,
    places: Ints,
    lanes: Lanes,
    packed: Packed,
    reaches: Ints,
    first: int,
    stop: int,
) -> None:
    """Copy the rows of these states to their `places`, with self-loops solved out and prizes paid.

    `packed` comes with its offsets, and with `indptr` at each state's first row. An entry that is
    not needed gets the chance 0. `reaches` gets the furthest place that each state can lead to.
    """
    offsets, indptr, indices, data, rewards = model
    new_offsets, new_indptr, new_indices, new_data, new_rewards = packed
    n_free = len(reaches)
    # Reading in the old order and writing in the new misses the cache less than the other way.
    for state in range(np.uint32(first), np.uint32(stop)):
        reach = place = places[state]
        if place == n_free:
            continue
        row = new_offsets[place]
        start = np.uint32(row * len(lanes)) if len(lanes) else new_indptr[row]
        for pair in range(offsets[state], offsets[state + 1]):
            begin, length = indptr[pair], indptr[pair + 1] - indptr[pair]
            leaving, reward, width = 1 - discount, rewards[pair], len(lanes) or length
            for lane in range(width):
                entry = np.uint32(begin + min(lane, length - 1))
                target = places[indices[entry]]
                chance = discount * data[entry] * ((target != place) & (lane < length))
                leaving += chance
                if target == n_free:
                    reward += chance * prizes[indices[entry]]
                    target, chance = place, 0.0
                new_indices[np.uint32(start + lane)], new_data[np.uint32(start + lane)] = target, chance
                reach = max(reach, target)
            # A loop that never ends can only lose.
            scale = 1 / leaving if leaving > 0 else 0.0
            for lane in range(width):
                new_data[np.uint32(start + lane)] *= scale
            new_rewards[row] = reward * scale if leaving > 0 else -np.inf
            row, start = np.uint32(row + 1), np.uint32(start + width)
            new_indptr[row] = start
        reaches[place] = reach


def guess(packed: Packed, values: Floats, first: int, stop: int, lowest: float) -> None:
    """Value states by those before them, as if each step onwards came back at a price."""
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
                best = max(
                    best, (known + unknown * min(rewards[pair], 0.0)) / (1 - unknown)
                )
        values[state] = max(best, lowest) if best > -np.inf else values[max(state, 1) - 1]


def sweep(
    packed: Packed,
    policy: Packed,
    lanes: Lanes,
    values: Floats,
    slack: tuple[Floats, float, float],
    bounds: Ints,
    rounds: int,
    sweeps: int,
    budget: int,
) -> tuple[int, int, int, float]:
    """Settle one block after another, where block i is the states `bounds[i]:bounds[i + 1]`.

    A round is one improving sweep, which copies the best rows to `policy`, and `sweeps` over those.
    Stops at a block that `rounds` do not settle, or once it has read `budget` nonzeros. Returns the
    blocks settled, the most rounds run, and the first state that moved by more than `slack` in the
    last improvement, with the largest such move in units of `slack` (0 if none did).
    """
    offsets, rewards = packed[0], packed[4]
    floors, relative, rounding = slack

    def entries(rows: Packed, row: int) -> tuple[int, int]:
        if len(lanes):
            return row * len(lanes), len(lanes)
        return rows[1][row] + 0, rows[1][row + 1] - rows[1][row] + 0

    def worth(rows: Packed, row: int) -> float:
        start, count = entries(rows, row)
        total = rows[4][row]
        for lane in range(count):
            total += rows[3][np.uint64(start + lane)] * values[rows[2][np.uint64(start + lane)]]
        return total

    most_rounds = 0
    for block in range(len(bounds) - 1):
        first, stop = bounds[block], bounds[block + 1]
        for round_ in range(1, rounds + 1):
            moved, worst, end = stop, 0.0, 0
            for state in range(first, stop):
                best, choice = -np.inf, offsets[state]
                for pair in range(offsets[state], offsets[state + 1]):
                    q = worth(packed, pair)
                    choice = pair if q > best else choice
                    best = max(best, q)
                allowed = max(floors[state], relative * min(abs(best), 1.0), rounding * abs(best))
                change = abs(best - values[state])
                moved = min(moved, state if change > allowed else stop)
                worst = max(worst, change / allowed)
                values[state], policy[4][np.uint64(state - first)] = best, rewards[choice]
                start, count = entries(packed, choice)
                for lane in range(count):
                    policy[2][np.uint64(end + lane)] = packed[2][np.uint64(start + lane)]
                    policy[3][np.uint64(end + lane)] = packed[3][np.uint64(start + lane)]
                end += count
                policy[1][np.uint64(state - first + 1)] = end
            budget -= packed[1][offsets[stop]] - packed[1][offsets[first]] + sweeps * end
            most_rounds = max(most_rounds, round_)
            if moved == stop or stop - first == 1:
                break
            for _ in range(sweeps):
                for row in range(np.uint32(moved - first), np.uint32(stop - first)):
                    values[np.uint64(first + row)] = worth(policy, row)
        else:
            return block, most_rounds, moved, worst
        if budget < 0:
            break
    return block + 1, most_rounds, stop, 0.0
