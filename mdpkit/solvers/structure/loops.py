"""Graph searches in linear time, as loops for `run_loop`."""

from mdpkit.core.types import Ints, Mask

_FINISHED = 2**31 - 1


def attract(
    starts: Ints,
    entering: Ints,
    owners: Ints,
    usable: Mask,
    needed: Ints,
    queue: Ints,
    via: Ints,
    levels: Ints,
) -> int:
    """Grow a set backwards from the states that need nothing, and return its size.

    A state joins once `needed` of its usable pairs can enter the set; those pairs stop being
    usable. Members are written to `queue` in order, with their level and the pair that decided.
    """
    head = size = 0
    for state in range(len(needed)):
        if needed[state] == 0:
            queue[size] = state
            levels[state] = 0
            size += 1
    while head < size:
        member = queue[head]
        head += 1
        for place in range(starts[member], starts[member + 1]):
            pair = entering[place]
            if usable[pair]:
                usable[pair] = False
                state = owners[pair]
                if needed[state] == 1:
                    queue[size] = state
                    via[state] = pair
                    levels[state] = levels[member] + 1
                    size += 1
                needed[state] = max(needed[state], 1) - 1
    return size


def tarjan(
    offsets: Ints,
    indptr: Ints,
    indices: Ints,
    usable: Mask,
    components: Ints,
    low: Ints,
    pending: Ints,
    path: Ints,
) -> int:
    """Number the strongly connected components, successors first, and return their count.

    `low` starts as zeros; `path` has four cells for each state.
    """
    count = clock = waiting = 0
    for root in range(len(low)):
        state, depth = root, 0 if low[root] == 0 else -4
        while depth >= 0:
            if low[state] == 0:
                clock += 1
                low[state] = path[depth + 1] = clock
                path[depth], path[depth + 2] = state, offsets[state]
                path[depth + 3] = indptr[offsets[state]]
                pending[waiting] = state
                waiting += 1
            pair, entry, least = path[depth + 2], path[depth + 3], low[state]
            while pair < offsets[state + 1]:
                if entry == indptr[pair + 1] or not usable[pair]:
                    pair += 1
                    entry = indptr[pair]
                elif low[indices[entry]] == 0:
                    break
                else:
                    least = min(least, low[indices[entry]])
                    entry += 1
            low[state] = least
            if pair < offsets[state + 1]:
                path[depth + 2], path[depth + 3] = pair, entry
                state, depth = indices[entry], depth + 4
                continue
            if least == path[depth + 1]:
                while low[state] != _FINISHED:
                    waiting -= 1
                    low[pending[waiting]], components[pending[waiting]] = _FINISHED, count
                count += 1
            depth -= 4
            state = path[max(depth, 0)]
    return count


def drop_crossing(
    owners: Ints, indptr: Ints, indices: Ints, components: Ints, usable: Mask
) -> None:
    """Make each pair that can leave its state's component unusable."""
    for pair in range(len(usable)):
        if usable[pair]:
            for entry in range(indptr[pair], indptr[pair + 1]):
                if components[indices[entry]] != components[owners[pair]]:
                    usable[pair] = False
