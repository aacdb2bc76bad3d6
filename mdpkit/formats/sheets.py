"""Columns to a CSV file, in which numbers keep every digit and text stays text."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mdpkit.core import progress
from mdpkit.core.files import replacing
from mdpkit.core.names import NO_ACTION, describe_value

_BATCH = 1 << 16
_FORMULA = re.compile(r"'*[-=+@]|[\t\r]")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def write_csv(path: str | os.PathLike[str], columns: Mapping[str, NDArray[Any]]) -> None:
    """Write a result's `columns()`. Text that a spreadsheet would run gets an apostrophe first."""
    write_pieces(path, csv_pieces(columns))


def write_pieces(path: str | os.PathLike[str], pieces: Iterable[str]) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        file.writelines(pieces)


def csv_pieces(columns: Mapping[str, NDArray[Any]]) -> Iterator[str]:
    """The text of the file, many lines at a time."""
    yield _lines([[_cell(title)] for title in columns])
    size = len(next(iter(columns.values())))
    for first in range(0, size, _BATCH):
        progress.report("writing", first / size)
        yield _lines(_cells(column[first : first + _BATCH]) for column in columns.values())


def _lines(columns: Iterable[list[str]]) -> str:
    return "\n".join(map(",".join, zip(*columns, strict=True))) + "\n"


def _cells(column: NDArray[Any]) -> list[str]:
    """Spelling a value is what takes the time, so each distinct one is spelled once."""
    values, empty = np.asarray(column), np.ma.getmaskarray(column)
    if values.dtype.kind in "iuf":
        distinct, which = np.unique(values, return_inverse=True)
        texts = np.array(list(map(repr, distinct.tolist())), object)[which]
        empty = empty | np.isnan(values)
    else:
        items = values.tolist()
        known = {item: _cell(item) for item in set(items)}
        texts = np.array(list(map(known.__getitem__, items)), object)
    texts[empty] = ""
    return list(texts.tolist())


def _cell(value: Any) -> str:
    text = "" if value is None else describe_value(value)
    if isinstance(value, str) and value != NO_ACTION and _FORMULA.match(value):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
