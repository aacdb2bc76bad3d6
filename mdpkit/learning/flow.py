"""A step of a Markov chain's distribution, at a cost that follows its support and not the model."""

from typing import NamedTuple

from mdpkit.core.jit import kernel
from mdpkit.core.types import Floats, Ints

_NEGLIGIBLE = 1e-30


class Distribution(NamedTuple):
    """`chances` by state. The states that have one are listed first in `support`."""

    chances: Floats
    support: Ints


@kernel
def flow(
    chain: tuple[Ints, Ints, Floats],
    rewards: Floats,
    here: Distribution,
    size: int,
    there: Distribution,
) -> tuple[int, float, float, float]:
    """Empty `here`, whose support has this `size`, into the empty `there`, by the CSR `chain`.

    Gives the new size, the total chance and the expected reward here, and the chance that moved.
    """
    offsets, next_states, probabilities = chain
    new_size, total, reward, moved = 0, 0.0, 0.0, 0.0
    for state in here.support[:size]:
        for entry in range(offsets[state], offsets[state + 1]):
            following, chance = next_states[entry], here.chances[state] * probabilities[entry]
            if chance > _NEGLIGIBLE:
                if not there.chances[following]:
                    there.support[new_size] = following
                    new_size += 1
                there.chances[following] += chance
    for state in here.support[:size]:
        total += here.chances[state]
        reward += here.chances[state] * rewards[state]
        moved += abs(there.chances[state] - here.chances[state])
        here.chances[state] = 0.0
    return new_size, total, reward, moved
