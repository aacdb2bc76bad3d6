"""Which states lead to which, among those of some pieces."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from mdpkit.core.rows import offsets_of
from mdpkit.core.types import Ints
from mdpkit.language.building.keysets import positions
from mdpkit.language.building.pieces import Piece
from mdpkit.language.running.space import Keys


def search(keys: Keys, worlds: Sequence[Sequence[Piece]], sources: Ints) -> tuple[Ints, Ints]:
    """Breadth first from the positions `sources` in `keys`, by the transitions of any world.

    Each world's pieces hold the states `keys`, in order. Gives the positions that are reached,
    nearest first, and by position the one before it: `len(keys)` for a source.
    """
    size = len(keys)
    if np.count_nonzero(np.bincount(sources, minlength=size)) == size:
        return np.arange(size), np.full(size, size)

    from scipy.sparse.csgraph import breadth_first_order

    # One more node leads to the sources, and stands for all states outside.
    graphs = []
    for pieces in worlds:
        degrees = np.concatenate([*(np.diff(piece.edges) for piece in pieces), [len(sources)]])
        indptr, start = offsets_of(degrees), 0
        targets = np.empty(indptr[-1], np.int32)
        for piece in pieces:
            places = positions(keys, piece.successors)
            places[places < 0] = size
            places.take(piece.targets, out=targets[start : start + len(piece.targets)], mode="clip")
            start += len(piece.targets)
        targets[start:] = sources
        weights = np.broadcast_to(1.0, len(targets))
        graphs.append(sp.csr_array((weights, targets, indptr), shape=(size + 1, size + 1)))
    order, before = breadth_first_order(sum(graphs[1:], graphs[0]), size)
    return order[1:], before[:size]
