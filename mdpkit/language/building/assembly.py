"""Pieces, in any order, to the arrays of one model."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mdpkit.core.grid import DIRECTIONS
from mdpkit.core.names import NO_ACTION, describe_value
from mdpkit.core.rows import members, offsets_of
from mdpkit.core.types import Ints
from mdpkit.language import program as core
from mdpkit.language.building.keysets import positions
from mdpkit.language.building.pieces import Label, Piece
from mdpkit.language.running.space import Keys


def assemble(keys: Keys, pieces: list[Piece], symbols: Sequence[str]) -> Piece:
    """One piece for the states `keys`, whose targets are their numbers. This empties `pieces`."""
    labels = _in_order({label for piece in pieces for label in piece.used_labels()}, symbols)
    code_of = {label: code for code, label in enumerate(labels)}
    states = [_compact(positions(keys, piece.keys)) for piece in pieces]
    offsets = _offsets(len(keys), states, (piece.offsets for piece in pieces))
    pairs = [_members(offsets, each) for each in states]
    indptr = _offsets(offsets[-1], pairs, (piece.indptr for piece in pieces))
    whole = Piece(
        keys,
        np.empty(len(keys), bool),
        offsets,
        np.empty(offsets[-1], np.min_scalar_type(len(labels))),
        labels,
        np.empty(offsets[-1]),
        indptr,
        np.empty(indptr[-1], np.int32),
        keys,
        np.empty(indptr[-1]),
        None if pieces[0].earned is None else np.empty(indptr[-1]),
        any(piece.is_random for piece in pieces),
    )
    edges = whole.edges
    while pieces:
        piece, its_states, its_pairs = pieces.pop(), states.pop(), pairs.pop()
        entries = _members(edges, its_states)
        codes = np.array([code_of.get(label, 0) for label in piece.labels], whole.codes.dtype)
        whole.terminal[its_states] = piece.terminal
        whole.codes[its_pairs] = codes.take(piece.codes)
        whole.rewards[its_pairs] = piece.rewards
        whole.targets[entries] = positions(keys, piece.successors).take(piece.targets)
        whole.chances[entries] = piece.chances
        if whole.earned is not None:
            whole.earned[entries] = piece.earned
    return whole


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


def _in_order(labels: Iterable[Label], symbols: Sequence[str]) -> list[Label]:
    """By action as declared, then by arguments: numbers rising, names as first written."""
    numbers = {symbol: number for number, symbol in enumerate(symbols)}

    def rank(value: Any) -> tuple[int, Any]:
        if isinstance(value, tuple):
            return 2, [rank(item) for item in value]
        return (1, numbers[value]) if isinstance(value, str) else (0, value)

    return sorted(labels, key=rank)


def spell(name: str, arguments: Sequence[Any]) -> str:
    """A label as users see it: `wait`, `order(3)`, or for an action of a table its one argument."""
    listed = ", ".join(map(describe_value, arguments))
    return f"{name}({listed})" if name and arguments else name or listed


def spell_label(program: core.Program, label: Label) -> str:
    number, arguments = label
    return (
        spell(program.actions[number].name, arguments)
        if number < len(program.actions)
        else NO_ACTION
    )


def direction_of(program: core.Program, label: Label) -> str | None:
    """The one direction among an action's arguments or, failing that, in its body or its name."""
    number, arguments = label
    ways = [argument for argument in arguments if argument in DIRECTIONS]
    if ways or number == len(program.actions):
        return ways[0] if len(ways) == 1 else None
    return program.actions[number].direction
