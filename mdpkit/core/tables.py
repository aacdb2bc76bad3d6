"""Results as named columns: the one form behind CSV files, data frames and HTML."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mdpkit.core.extras import import_extra
from mdpkit.core.names import Names
from mdpkit.core.types import Ints

if TYPE_CHECKING:
    import pandas as pd

Columns: TypeAlias = dict[str, NDArray[Any]]
"""Arrays of one length, by title. A cell is empty where it is masked, NaN or `None`."""


class Tabular:
    """A result that is a table."""

    def columns(self) -> Columns:
        raise NotImplementedError

    def to_pandas(self) -> pd.DataFrame:
        """`columns()` as a data frame of its own. This needs the extra `pandas`."""
        pandas = import_extra("pandas")
        frame: pd.DataFrame = pandas.DataFrame(
            {title: _nullable(pandas, column) for title, column in self.columns().items()}
        )
        return frame


def _nullable(pandas: Any, column: NDArray[Any]) -> Any:
    """Left to itself, pandas would turn integers with a gap into floats."""
    if not np.ma.is_masked(column):
        return np.asarray(column)
    cells = pandas.array(np.asarray(column))
    cells[np.ma.getmaskarray(column)] = None
    return cells


def state_columns(names: Names, states: Ints) -> Columns:
    """A column for each variable, or for each item of an array. They are masked at `end`."""
    at_end = states == names.end
    rows = np.where(at_end, 0, states)
    columns: Columns = {}
    for variable in names.variables:
        values = variable.values(rows)
        if values.ndim == 1:
            columns[variable.name] = values
        else:
            columns |= {f"{variable.name}[{k}]": item for k, item in enumerate(values.T)}
    if at_end.any():
        return {title: np.ma.MaskedArray(cells, at_end) for title, cells in columns.items()}
    return columns


def joined(given: Mapping[str, NDArray[Any]], found: Columns, kind: str) -> Columns:
    """The user's columns, then ours. One of theirs with a title of ours is `kind.title`."""
    return {f"{kind}.{t}" if t in found else t: cells for t, cells in given.items()} | found
