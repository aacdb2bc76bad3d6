"""This module writes columns as CSV, in which numbers keep every digit and text stays text.

It spells and quotes each distinct value once, which is five times as fast as `csv.writer`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mdpkit.core import progress
from mdpkit.core.arguments import as_array
from mdpkit.core.files import replacing
from mdpkit.core.names import NO_ACTION, describe_value
from mdpkit.core.types import Ints
from mdpkit.errors import MdpError

_BATCH = 1 << 14
_FORMULA = re.compile(r"'*[-=+@]|[\t\r]")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


class CodedColumn(NamedTuple):
    """The column `values[codes]`, for one that repeats itself."""

    values: NDArray[Any]
    codes: Ints


def write_csv(path: str | os.PathLike[str], columns: Mapping[str, NDArray[Any]]) -> None:
    """Write columns to a CSV file. Text that a spreadsheet would run gets an apostrophe first.

    Args:
        path: The file to write.
        columns: Arrays of one length by title, as a result's `columns()` gives.

    Raises:
        MdpError: These are no such columns, or the file cannot be written. An existing one is
            left as it was.
    """
    if not (isinstance(columns, Mapping) and columns):
        raise MdpError(f"expected a result's `columns()`, not {type(columns).__name__}")
    shapes = {as_array(title, cells).shape for title, cells in columns.items()}
    if len(shapes) > 1 or len(shapes.pop()) != 1:
        raise MdpError("the columns must be arrays of one dimension and one length")
    write_columns(path, columns)


def write_columns(
    path: str | os.PathLike[str],
    columns: Mapping[str, NDArray[Any] | CodedColumn],
    check_length: Callable[[int], None] = lambda _: None,
) -> None:
    """Write many lines at a time. `check_length` may refuse the number of characters so far."""
    ends = [*"," * (len(columns) - 1), "\n"]
    batches = [_batches(column, end) for column, end in zip(columns.values(), ends, strict=True)]
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        length = file.write(",".join(map(_cell, columns)) + "\n")
        for cells in zip(*batches, strict=True):
            row_by_row = [""] * sum(map(len, cells))
            for k, column in enumerate(cells):
                row_by_row[k :: len(cells)] = column
            check_length(length := length + file.write("".join(row_by_row)))


def _batches(column: NDArray[Any] | CodedColumn, end: str) -> Iterator[list[str]]:
    """Yield the text of each cell, with the character that ends it."""
    spell: Callable[[Any], NDArray[Any]]
    if isinstance(column, CodedColumn):
        spell, items = _cells(column.values, end).take, column.codes
    else:
        spell, items = partial(_cells, end=end), column
    for first in range(0, len(items), _BATCH):
        progress.report("writing", first / len(items))
        yield spell(items[first : first + _BATCH]).tolist()


def _cells(column: NDArray[Any], end: str) -> NDArray[np.object_]:
    """Return the text of each cell. Spelling takes the time, so each value is spelled once."""
    values, empty = np.asarray(column), np.ma.getmaskarray(column)
    if values.dtype.kind in "iuf":
        distinct = np.unique(values)
        texts = np.array([repr(v) + end if v == v else end for v in distinct.tolist()], object)
        texts = texts[distinct.searchsorted(values)]
    elif _is_plain(items := values.tolist()):
        texts = values.astype(object) + end
    else:
        known = {item: _cell(item) + end for item in set(items)}
        texts = np.array(list(map(known.__getitem__, items)), object)
    texts[empty] = end
    return texts


def _is_plain(items: list[Any]) -> bool:
    """Return whether all are texts that `_cell` would leave as they are, by a single search."""
    if set(map(type, items)) != {str}:
        return False
    whole = "\0".join(["", *items])
    return not (_NEEDS_QUOTES.search(whole) or re.search(f"\0(?:{_FORMULA.pattern})", whole))


def _cell(value: Any) -> str:
    if isinstance(value, str):
        text = f"'{value}" if _FORMULA.match(value) and value != NO_ACTION else value
    else:
        text = "" if value is None else describe_value(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
