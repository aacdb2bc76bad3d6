"""A domain holds the values that a variable may take, and gives each a code from 0."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mdpkit.core.names import RealGrid, describe_value
from mdpkit.errors import listed
from mdpkit.language.evaluation.arithmetic import integer, number
from mdpkit.language.evaluation.faults import Fault
from mdpkit.language.evaluation.values import (
    Lists,
    Value,
    column,
    holds,
    is_list,
    is_name,
    length,
    require,
    spread,
    take,
    to_python,
)

_MANY_ROWS = 1000


class IntegerRange:
    """The integers from `low` on; for a bool, `false` and `true`."""

    def __init__(self, low: int, size: int, is_bool: bool = False) -> None:
        self.low = low
        self.size = size
        self.is_bool = is_bool

    def accept(self, value: Value, variable: str) -> Value:
        """Return what is stored if `value` is assigned.

        It may leave the domain until the step ends.
        """
        if self.is_bool and not is_list(value) and value.dtype.kind == "b":
            return value
        return integer(value, f"`{variable}`")

    def codes(self, value: Value) -> tuple[Value, Value]:
        """Return the code of an accepted value, and whether it is inside the domain."""
        if value.dtype.kind == "b":
            return value.astype(np.int64), np.True_
        codes = value - self.low if self.low else value
        return codes, codes.view(np.uint64) < self.size

    def values(self, codes: Any) -> Any:
        if self.is_bool:
            return codes.astype(bool)
        return codes + self.low if self.low else codes

    def describe(self, symbols: Sequence[str]) -> str:
        return "{false, true}" if self.is_bool else f"{self.low}..{self.low + self.size - 1}"


class Members:
    """A set of names, in the order written, or of integers, in their own order."""

    def __init__(self, members: Any) -> None:
        self.is_named = members.dtype.kind == "u"
        self.members = members if self.is_named else np.sort(members)
        self.size = len(members)
        self._order = np.argsort(self.members.view(np.int64))
        self._sorted = self.members.view(np.int64)[self._order]

    def accept(self, value: Value, variable: str) -> Value:
        if self.is_named and not is_list(value) and value.dtype.kind == "u":
            return value
        return integer(value, f"a number in `{variable}`").astype(self.members.dtype)

    def codes(self, value: Value) -> tuple[Value, Value]:
        bits = value.view(np.int64)
        positions = np.minimum(self._sorted.searchsorted(bits), self.size - 1)
        return self._order.take(positions), self._sorted.take(positions) == bits

    def values(self, codes: Any) -> Any:
        return self.members.take(codes)

    def describe(self, symbols: Sequence[str]) -> str:
        shown = [describe_value(each) for each in to_python(self.members[:9], 9, symbols)]
        return f"{{{listed(shown)}}}"


class Reals:
    """A list of reals, in their own order. What is one of them but for rounding becomes that."""

    def __init__(self, members: Any) -> None:
        self.members = np.unique(members) + 0.0
        self.size = len(self.members)
        self._grid = RealGrid(self.members)
        self._step = (self.members[-1] / 2 - self.members[0] / 2) / max(self.size - 1, 1) * 2
        self._is_even = self.size > 1 and np.allclose(
            np.diff(self.members / 2), self._step / 2, atol=0
        )

    def accept(self, value: Value, variable: str) -> Value:
        codes, inside = self.codes(value := number(value))
        accepted = self.members.take(codes)
        return accepted if holds(inside) else np.where(inside, accepted, np.asarray(value))[()]

    def codes(self, value: Value) -> tuple[Value, Value]:
        reals = np.asarray(value, np.float64)
        if self._is_even and reals.size > _MANY_ROWS:
            # Most values are members already, whose codes take no bisection.
            codes = ((reals - (self.members[0] - self._step / 2)) / self._step).astype(np.int64)
            if codes.view(np.uint64).max() < self.size and holds(self.members.take(codes) == reals):
                return codes, np.True_
        return self._grid.nearest(reals)

    def values(self, codes: Any) -> Any:
        return self.members.take(codes)

    def describe(self, symbols: Sequence[str]) -> str:
        shown = [f"{each:.12g}" for each in self.members.tolist()]
        return f"{{{', '.join(shown if self.size < 7 else [*shown[:2], '...', shown[-1]])}}}"


Domain = IntegerRange | Members | Reals


def domain_of(items: Value) -> Domain:
    """Return the domain that a constant range, set or list stands for."""
    if not is_list(items):
        hint = "write `0..5`, `bool` or `{low, high}`"
        raise Fault("a domain is a range or a set, but this is {}", items, help=hint)
    require(length(items) > 0, "this domain is empty")
    if isinstance(items, Lists) and items.pool is None:
        return IntegerRange(int(items.starts), int(items.lengths))
    lengths, pool = spread(items, 1)
    if is_list(pool):
        hint = "let the variable count, and keep these values in a list"
        raise Fault("a variable holds numbers or names, not {}", take(pool, 0), help=hint)
    entries = column(pool, int(lengths[0]))
    if entries.dtype.kind == "f":
        return Reals(np.asarray(entries))
    members = entries[np.sort(np.unique(entries, return_index=True)[1])]
    if members.dtype.kind == "b":
        return IntegerRange(int(members.min()), len(members), is_bool=len(members) == 2)
    if members.dtype.kind == "u" and not is_name(members).any():
        members = members.astype(np.int64)
    return Members(members)
