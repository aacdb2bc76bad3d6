"""The loops of ordered Gauss-Seidel sweeps, for `run_loop`. States go by their place in the order."""

from typing import TypeAlias

import numpy as np

from mdpkit.core.types import Floats, Ints

Packed: TypeAlias = tuple[Ints, Ints, Ints, Floats, Floats]
"""`offsets`, `indptr`, `indices`, `data` and `rewards`, with the discount folded in."""


def sort_by_component(found: Ints, components: Ints, cursors: Ints, order: Ints) -> None:
    """A counting sort of the states `found`. Each of `cursors` is where its component starts."""
    for state in found:
        order[cursors[components[state]]] = state
        cursors[components[state]] += 1


def pack(
    model: Packed,
    discount: float,
    prizes: Floats,
    order: Ints,
    places: Ints,
    width: int,
    packed: Packed,
    reaches: Ints,
) -> None:
    """Copy the rows of the free states in `order`, with self-loops solved out and prizes paid.

    Rows are padded to `width` entries, so that loops over them are never mispredicted. `reaches`
    gets the furthest place that each state can lead to.
    """
    offsets, indptr, indices, data, rewards = model
    new_offsets, new_indptr, new_indices, new_data, new_rewards = packed
    row = end = 0
    for place in range(len(order)):
        state, reach = order[place], place
        for pair in range(offsets[state], offsets[state + 1]):
            start, leaving, reward = end, 1 - discount, rewards[pair]
            for entry in range(indptr[pair], indptr[pair + 1]):
                target = places[indices[entry]]
                chance = discount * data[entry] * (target != place)
                leaving += chance
                if target >= len(order):
                    reward += chance * prizes[indices[entry]]
                else:
                    new_indices[end], new_data[end] = target, chance
                    reach = max(reach, target)
                    end += target != place
            if leaving == 0:
                continue  # A loop that never ends, and so loses.
            while end < start + width:
                new_indices[end], new_data[end] = place, 0.0
                end += 1
            scale = 1 / leaving
            for entry in range(start, end):
                new_data[entry] *= scale
            new_rewards[row] = reward * scale
            row += 1
            new_indptr[row] = end
        new_offsets[place + 1], reaches[place] = row, reach


def guess(packed: Packed, values: Floats, first: int, stop: int, caution: float) -> None:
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
                    best, (known + caution * unknown * min(rewards[pair], 0.0)) / (1 - unknown)
                )
        values[state] = best if best > -np.inf else values[max(state, 1) - 1]


def sweep(
    packed: Packed,
    policy: Packed,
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
    offsets, indptr, indices, data, rewards = packed
    _, own_indptr, own_indices, own_data, own_rewards = policy
    floors, relative, rounding = slack
    most_rounds = 0
    for block in range(len(bounds) - 1):
        first, stop = bounds[block], bounds[block + 1]
        for round_ in range(1, rounds + 1):
            moved, worst, end = stop, 0.0, 0
            for state in range(first, stop):
                best, choice = -np.inf, offsets[state]
                for pair in range(offsets[state], offsets[state + 1]):
                    q = rewards[pair]
                    for entry in range(indptr[pair], indptr[pair + 1]):
                        q += data[entry] * values[indices[entry]]
                    choice = pair if q > best else choice
                    best = max(best, q)
                allowed = max(floors[state], relative * min(abs(best), 1.0), rounding * abs(best))
                change = abs(best - values[state])
                if change > allowed:
                    moved, worst = min(moved, state), max(worst, change / allowed)
                values[state], own_rewards[state - first] = best, rewards[choice]
                for entry in range(indptr[choice], indptr[choice + 1]):
                    own_indices[end], own_data[end] = indices[entry], data[entry]
                    end += 1
                own_indptr[state - first + 1] = end
            budget -= indptr[offsets[stop]] - indptr[offsets[first]] + sweeps * end
            most_rounds = max(most_rounds, round_)
            if worst == 0 or stop - first == 1:
                break
            for _ in range(sweeps):
                for row in range(moved - first, stop - first):
                    q = own_rewards[row]
                    for entry in range(own_indptr[row], own_indptr[row + 1]):
                        q += own_data[entry] * values[own_indices[entry]]
                    values[first + row] = q
        else:
            return block, most_rounds, moved, worst
        if budget < 0:
            break
    return block + 1, most_rounds, stop, 0.0
