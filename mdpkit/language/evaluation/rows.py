"""`Rows` is a batch of states, pairs or outcomes, with a value in each slot."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np

from mdpkit.core.types import Ints
from mdpkit.language import program as core
from mdpkit.language.evaluation.space import Space
from mdpkit.language.evaluation.values import Value, concatenate, take

ORIGIN = "#origin"
"""The slot that says which of the batch's first rows each row descends from."""


class Context(Protocol):
    """What evaluation needs of a `World`, which in turn evaluates its constants."""

    @property
    def space(self) -> Space: ...
    def constant(self, node: core.Constant) -> Value: ...
    def one_row(self) -> Rows: ...


class Rows:
    """An immutable batch. A subset copies a slot from its parent only when that slot is read."""

    __slots__ = ("_index", "_parent", "_slots", "size", "world")

    def __init__(
        self,
        world: Context,
        size: int,
        slots: dict[str, Value],
        parent: Rows | None = None,
        index: Ints | None = None,
    ) -> None:
        self.world = world
        self.size = size
        self._slots = slots
        self._parent = parent
        self._index = index

    def __getitem__(self, slot: str) -> Value:
        if slot not in self._slots and self._parent:
            self._slots[slot] = take(self._parent[slot], self._index)
        return self._slots[slot]

    def bind(self, slots: Mapping[str, Value]) -> Rows:
        """Return these rows with further or changed slots."""
        return Rows(self.world, self.size, {**self._slots, **slots}, self._parent, self._index)

    def renumbered(self) -> Rows:
        """Return these rows, each as its own origin."""
        return self.bind({ORIGIN: np.arange(self.size)})

    def take(self, index: Ints) -> Rows:
        return Rows(self.world, len(index), {}, self, index)

    def part(self, rows: slice) -> Rows:
        return self if rows == slice(0, self.size) else self.take(np.arange(rows.start, rows.stop))

    def where(self, mask: Value) -> Rows:
        """Return the rows in which a bool or a mask is true."""
        if not isinstance(mask, np.ndarray):
            return self if mask else self.take(np.arange(0))
        index = mask.nonzero()[0]
        return self if len(index) == self.size else self.take(index)

    def only(self, slots: Iterable[str]) -> Rows:
        """Return these rows with no other slots, and no parent to keep in memory."""
        return Rows(self.world, self.size, {slot: self[slot] for slot in slots})

    def join(self, parts: Sequence[Rows], slots: Iterable[str]) -> Rows:
        """Return the `parts` that these rows were split into, one after another."""
        parts = [part for part in parts if part.size]
        if len(parts) < 2:
            return parts[0] if parts else self.where(False)
        sizes = [part.size for part in parts]
        joined = {slot: concatenate([part[slot] for part in parts], sizes) for slot in slots}
        return Rows(self.world, sum(sizes), joined)
