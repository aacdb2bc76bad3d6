"""The maximum over each state's pairs, given the values of the afterstates.

Importing this imports numba. Any operator has the same step in NumPy.
"""

from functools import partial
from typing import Any

import numpy as np

from mdpkit.core.jit import inline, kernel, prefetch
from mdpkit.core.types import Floats, Ints, Mask, read_only
from mdpkit.core.workers import in_parts

Model = tuple[Ints, Floats, Ints, Mask]
"""The `offsets`, the `rewards` and `afterstates` of the pairs, and the decided states."""

_ONE = np.uint64(1)

_STREAM, _AHEAD = np.uint64(512), np.uint64(256)
"""How many pairs ahead to prefetch the arrays by pair, and the afterstates that they name."""

_CACHED = 100_000
"""The values of so many afterstates stay in the cache by themselves."""


def best_pairs(
    model: Model, means: Floats, values: Floats, best: Floats, pairs: Ints
) -> tuple[float, float, float, float]:
    """Write, by state, the highest `rewards + means[afterstates]` and the first pair that has it.

    A decided state keeps its entry of `values`. Returns the least and the most of `best - values`,
    and of `best`.
    """
    offsets, rewards, afterstates, decided = model
    unsigned = (read_only(each.view(np.uint32)) for each in (offsets, afterstates))
    arrays = *unsigned, read_only(rewards), read_only(decided), read_only(means), read_only(values)
    task = partial(_best_pairs, arrays, best, pairs.view(np.uint32))
    # A state takes about as long as two pairs.
    work = len(rewards) + 2 * len(best)
    parts = in_parts(task, len(best), work, lambda state: offsets.item(state) + 2 * state)
    low, high, least, most = np.transpose(parts)
    return low.min(), high.max(), least.min(), most.max()


@kernel
def _best_pairs(
    arrays: tuple[Any, ...], best: Floats, pairs: Ints, first: int, stop: int
) -> tuple[float, float, float, float]:
    offsets, afterstates, rewards, decided, means, values = arrays
    low, high, least, most = np.inf, -np.inf, np.inf, -np.inf
    for state in range(np.uint64(first), np.uint64(stop)):
        choice = pair = np.uint64(offsets[state])
        last = np.uint64(offsets[state + _ONE]) - _ONE
        top = _action_value(rewards, afterstates, means, pair)
        # Two pairs at a time, since each comparison with `top` waits for the one before.
        while pair < last:
            one, pair = pair + _ONE, min(pair + _ONE + _ONE, last)
            prefetch(rewards, pair + _STREAM)
            prefetch(afterstates, pair + _STREAM + _STREAM)
            q = _action_value(rewards, afterstates, means, one)
            other = _action_value(rewards, afterstates, means, pair)
            one, q = pair if other > q else one, other if other > q else q
            choice, top = one if q > top else choice, q if q > top else top
        top = values[state] if decided[state] else top
        best[state], pairs[state] = top, choice
        low, high = min(low, top - values[state]), max(high, top - values[state])
        least, most = min(least, top), max(most, top)
    return low, high, least, most


@inline
def _action_value(rewards: Floats, afterstates: Ints, means: Floats, pair: np.uint64) -> float:
    if len(means) > _CACHED:
        prefetch(means, afterstates[min(pair + _AHEAD, np.uint64(len(afterstates) - 1))])
    value: float = rewards[pair] + means[afterstates[pair]]
    return value
