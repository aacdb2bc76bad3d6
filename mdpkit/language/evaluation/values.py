"""A value is what an expression gives in each row of a batch. This module moves values about.

A value is a NumPy scalar (the same in all rows), a column (one entry for each), a tuple of values
(a list as long in all rows) or `Lists`. Entries are bool, int64, float64 or, for names, uint64:
name `i` is `2**63 + i`, and an integer among names keeps its bits.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from mdpkit import limits
from mdpkit.core.types import Ints, Mask
from mdpkit.language.evaluation import budget
from mdpkit.language.evaluation.faults import Fault

Value: TypeAlias = Any

FIRST_NAME = 2**63
_MOST_NAMES = 2**32


class Powers(np.ndarray[Any, Any]):
    """A real column whose whole entries stand for integers.

    `2 ** n` is an integer in the rows where `n` is not negative, whatever it is in the others.
    NumPy hands the class on to all that is computed from such a column.
    """

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if return_scalar:
            return array[()]
        return array.view(Powers if array.dtype.kind == "f" else np.ndarray)


def as_powers_if(values: Sequence[Value], joined: Value) -> Value:
    """Return a column that was `joined` from `values`, as `Powers` if all their reals are."""
    reals = [value for value in values if value.dtype.kind == "f"]
    return joined.view(Powers) if reals and all(type(r) is Powers for r in reals) else joined


class Lists:
    """A list in each row: the rows `starts:starts + lengths` of the value `pool`.

    A range has no pool; its items are those row numbers themselves.
    """

    __slots__ = ("lengths", "pool", "starts")

    def __init__(self, pool: Value | None, starts: Value, lengths: Value) -> None:
        self.pool = pool
        self.starts = starts
        self.lengths = lengths

    @classmethod
    def packed(cls, pool: Value, lengths: Ints) -> Lists:
        """Return the lists that lie one after another in `pool`."""
        if len(lengths) == 1:
            return cls(pool, np.int64(0), np.int64(lengths[0]))
        return cls(pool, np.cumsum(lengths) - lengths, lengths)

    @classmethod
    def whole(cls, pool: Any) -> Lists:
        """Return a column, as the same list in all rows."""
        return cls(pool, np.int64(0), np.int64(len(pool)))

    def items(self, positions: Value) -> Value:
        """Return the items at these positions of the pool."""
        return positions if self.pool is None else take(self.pool, positions)


def name(number: int) -> np.uint64:
    """Return the value that stands for the symbol of this number."""
    return np.uint64(FIRST_NAME + number)


def is_name(value: Value) -> Mask:
    """Return which entries of a uint64 value are names, not integers."""
    return (value >= FIRST_NAME) & (value < FIRST_NAME + _MOST_NAMES)  # type: ignore[no-any-return]


def is_list(value: Value) -> bool:
    return isinstance(value, tuple | Lists)


def column(value: Value, size: int) -> Any:
    """Return a scalar or a column, as a column."""
    return value if isinstance(value, np.ndarray) else np.full(size, value)


def take(value: Value, index: Any) -> Value:
    """Return the value in the rows `index`; for a single number, in that row as a constant."""
    if isinstance(value, np.ndarray):
        return value.take(index)
    if isinstance(value, tuple):
        return tuple([take(item, index) for item in value])
    if isinstance(value, Lists):
        return Lists(value.pool, take(value.starts, index), take(value.lengths, index))
    return value


def repeat(value: Value, counts: Ints) -> Value:
    """Return the value with each row so many times."""
    if isinstance(value, np.ndarray):
        return value.repeat(counts)
    return take(value, item_rows(counts)) if is_list(value) else value


def require(ok: Any, message: str, *values: Any, help: str | None = None) -> None:
    """Raise a fault for the rows in which `ok`, a bool or a mask, is false."""
    if holds(ok):
        return
    rows = np.flatnonzero(~ok) if isinstance(ok, np.ndarray) else None
    first = 0 if rows is None else rows[0]
    fault = Fault(message, *(take(value, first) for value in values), help=help)
    fault.rows = rows
    raise fault


def holds(mask: Any) -> bool:
    """`np.all`, without the microseconds that it spends on a single bool."""
    return np.count_nonzero(mask) == mask.size if isinstance(mask, np.ndarray) else bool(mask)


def concatenate(values: Sequence[Value], counts: Sequence[int]) -> Value:
    """Return the rows of several batches, of `counts` rows, one after another."""
    first = values[0]
    if len(values) == 1:
        return first
    if any(value is None for value in values):
        return None if (filled := _filled(values)) is None else concatenate(filled, counts)
    if any(map(is_list, values)):
        return _concatenate_lists(values, counts)
    dtype = common_type(values)
    if not any(isinstance(value, np.ndarray) for value in values):
        each = np.array([value.astype(dtype) for value in values] if dtype == "u8" else values)
        return each[0] if (each == each[0]).all() else np.repeat(each, counts)
    joined, position = np.empty(sum(counts), dtype), 0
    for value, count in zip(values, counts, strict=True):
        joined[position : position + count] = value.astype(dtype, copy=False)
        position += count
    return as_powers_if(values, joined)


def interleave(values: Sequence[Value], indices: Sequence[Ints]) -> Value:
    """Undo a split: `values[k]` is the value in the rows `indices[k]`."""
    size = sum(map(len, indices))
    if len(values) == 1:
        return values[0]
    if any(value is None for value in values):
        return None if (filled := _filled(values)) is None else interleave(filled, indices)
    if any(map(is_list, values)):
        order = np.empty(size, np.intp)
        order[np.concatenate(indices)] = np.arange(size)
        return take(concatenate(values, [len(index) for index in indices]), order)
    merged = np.empty(size, common_type(values))
    for value, index in zip(values, indices, strict=True):
        merged[index] = value.astype(merged.dtype, copy=False)
    return as_powers_if(values, merged)


def _filled(values: Sequence[Value]) -> list[Value] | None:
    """Put any value of the right type in place of each None, which is a value never read."""
    defined = next((value for value in values if value is not None), None)
    return None if defined is None else [take(defined, 0) if v is None else v for v in values]


def common_type(values: Sequence[Value]) -> np.dtype[Any]:
    """Return the type that can hold all these values. Names beside reals are a fault."""
    types = {value.dtype for value in values}
    if len(types) == 1:
        return types.pop()  # type: ignore[no-any-return]
    kinds = {dtype.kind for dtype in types}
    if kinds >= {"u", "f"}:
        raise Fault("this is a name in some cases and a real number in others")
    return np.dtype("f8" if "f" in kinds else "u8" if "u" in kinds else "i8")


def _concatenate_lists(values: Sequence[Value], counts: Sequence[int]) -> Value:
    first = values[0]
    if not all(map(is_list, values)):
        raise Fault("this is a list in some cases but not in others")
    if all(isinstance(value, tuple) and len(value) == len(first) for value in values):
        return tuple(concatenate(items, counts) for items in zip(*values, strict=True))
    if all(isinstance(value, Lists) and value.pool is first.pool for value in values):
        starts = concatenate([value.starts for value in values], counts)
        return Lists(first.pool, starts, concatenate([value.lengths for value in values], counts))
    lengths, pools = zip(*map(spread, values, counts), strict=True)
    sizes = [int(each.sum()) for each in lengths]
    filled = [pool for pool, size in zip(pools, sizes, strict=True) if size]
    pool = concatenate(filled, [size for size in sizes if size]) if filled else None
    return Lists.packed(pool, np.concatenate(lengths))


def spread(
    items: Value, size: int, limit: limits.Limit = limits.ITEMS, subject: str = "this list"
) -> tuple[Ints, Value]:
    """Return the list's length in each of `size` rows, and a value with a row for each item."""
    lengths = column(length(items), size)
    budget.current().claim(limit, lengths.sum(dtype=float), subject)
    if isinstance(items, Lists):
        shifts = np.repeat(items.starts - (np.cumsum(lengths) - lengths), lengths)
        shifts += np.arange(len(shifts))
        return lengths, items.items(shifts)
    if not items:
        return lengths, np.zeros(0, np.int64)
    by_row = np.arange(len(items) * size).reshape(len(items), size).T.ravel()
    return lengths, take(concatenate(items, [size] * len(items)), by_row)


def item_rows(lengths: Ints) -> Ints:
    """Return the row that each item came from."""
    return np.repeat(np.arange(len(lengths)), lengths)


def length(items: Value) -> Value:
    if not is_list(items):
        raise Fault("expected a list or a range, but this is {}", take(items, 0))
    return np.int64(len(items)) if isinstance(items, tuple) else items.lengths


def bounded(value: Value) -> Value:
    """Refuse lists of lists that double at each level: they cost nothing until they are read."""
    if type(value) is tuple and any(type(item) is tuple for item in value):
        pending, count, most = [value], 0, limits.TERMS.value
        while pending:
            count += len(items := pending.pop())
            if count > most:
                raise budget.TooLarge(limits.TERMS, "this list")
            pending += (item for item in items if type(item) is tuple)
    return value


def columns_of(value: Value) -> list[Any]:
    """Return the columns that tell rows apart: rows that agree on them have the same value."""
    if isinstance(value, tuple):
        return [each for item in value for each in columns_of(item)]
    if isinstance(value, Lists):
        return columns_of((value.starts, value.lengths))
    return [value] if isinstance(value, np.ndarray) else []


def to_python(value: Value, size: int, symbols: Sequence[str]) -> list[Any]:
    """Return the value in each of `size` rows, as numbers, bools, strings and tuples."""
    if isinstance(value, tuple):
        items = [to_python(item, size, symbols) for item in value]
        return list(zip(*items, strict=True)) if items else [()] * size
    if isinstance(value, Lists):
        lengths, pool = spread(value, size)
        ends = np.cumsum(lengths).tolist()
        flat = to_python(pool, ends[-1], symbols)
        return [tuple(flat[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
    entries = column(value, size)
    if entries.dtype.kind != "u":
        return list(entries.tolist())
    pairs = zip(is_name(entries).tolist(), entries.astype(np.int64).tolist(), strict=True)
    return [symbols[code + FIRST_NAME] if named else code for named, code in pairs]
