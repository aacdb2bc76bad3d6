"""Pieces, in any order, to the arrays of one model."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterable, Sequence

import numpy as np

from mdpkit.core.rows import members, offsets_of
from mdpkit.core.types import Ints
from mdpkit.core.workers import in_parallel
from mdpkit.language.evaluation.space import Keys
from mdpkit.language.exploration.keysets import positions
from mdpkit.language.exploration.labels import unify
from mdpkit.language.exploration.pieces import Piece

_LARGE = 500_000
"""Transitions from which threads pay for their start."""

_TURN = 8_000_000
"""Transitions to copy before the memory of their pieces is given back."""


def assemble(keys: Keys, pieces: list[Piece]) -> Piece:
    """One piece for the states `keys`, whose targets are their numbers. This empties `pieces`."""
    labels, recodes = unify([piece.labels for piece in pieces], [piece.codes for piece in pieces])
    if len(pieces) == 1 and len(pieces[0].keys) == len(pieces[0].successors) == len(keys):
        piece = pieces.pop()
        return piece._replace(codes=recodes[0].take(piece.codes), labels=labels)
    states = [_compact(positions(keys, piece.keys)) for piece in pieces]
    offsets = _offsets(len(keys), states, (piece.offsets for piece in pieces))
    pairs = [_members(offsets, each) for each in states]
    indptr = _offsets(offsets[-1], pairs, (piece.indptr for piece in pieces))
    whole = Piece(
        keys,
        np.empty(len(keys), bool),
        offsets,
        np.empty(offsets[-1], recodes[0].dtype),
        labels,
        np.empty(offsets[-1]),
        tuple(np.empty(offsets[-1]) for _ in pieces[0].tallies),
        indptr,
        np.empty(indptr[-1], np.int32),
        keys,
        np.empty(indptr[-1]),
        None if pieces[0].earned is None else np.empty(indptr[-1]),
        None if all(piece.errors is None for piece in pieces) else np.zeros(offsets[-1]),
    )
    edges = whole.edges
    waiting = dict(enumerate(zip(pieces, states, pairs, recodes, strict=True)))
    del pieces[:], states, pairs

    def place(number: int) -> None:
        piece, its_states, its_pairs, recode = waiting.pop(number)
        entries = _members(edges, its_states)
        whole.terminal[its_states] = piece.terminal
        whole.codes[its_pairs] = recode.take(piece.codes)
        whole.rewards[its_pairs] = piece.rewards
        for tally, part in zip(whole.tallies, piece.tallies, strict=True):
            tally[its_pairs] = part
        whole.targets[entries] = positions(keys, piece.successors).take(piece.targets)
        whole.probabilities[entries] = piece.probabilities
        if whole.errors is not None and piece.errors is not None:
            whole.errors[its_pairs] = piece.errors
        if whole.earned is not None:
            whole.earned[entries] = piece.earned

    turns = len(whole.targets) // _TURN + 1
    for numbers in np.array_split(np.arange(len(waiting)), turns):
        in_parallel(place, numbers.tolist(), is_large=len(whole.targets) > _LARGE)
        if turns > 2:
            _give_back_memory()
    return whole


def _give_back_memory() -> None:
    """glibc would keep the freed pieces, and so double the memory that a model takes."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _compact(numbers: Ints) -> Ints | slice:
    """Sorted numbers, as a slice if they have no gaps."""
    first, last = int(numbers[0]), int(numbers[-1])
    return slice(first, last + 1) if last - first == len(numbers) - 1 else numbers


def _members(offsets: Ints, groups: Ints | slice) -> Ints | slice:
    if isinstance(groups, slice):
        return slice(offsets[groups.start], offsets[groups.stop])
    return members(offsets, groups)


def _offsets(size: int, places: Sequence[Ints | slice], parts: Iterable[Ints]) -> Ints:
    counts = np.zeros(size, np.int32)
    for place, offsets in zip(places, parts, strict=True):
        counts[place] = np.diff(offsets)
    return offsets_of(counts)
