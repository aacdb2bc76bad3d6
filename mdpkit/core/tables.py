"""This module gives results as named columns, the one form behind CSV files and data frames."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mdpkit.core.arguments import import_extra
from mdpkit.core.names import Names
from mdpkit.core.types import Ints

if TYPE_CHECKING:
    import pandas as pd

Columns: TypeAlias = dict[str, NDArray[Any]]
"""Arrays of one length, by title. A cell is empty where it is masked, NaN or `None`."""


class Tabular:
    """A result that is a table."""

    def columns(self) -> Columns:
        """Return the table, as arrays of one length by their titles."""
        raise NotImplementedError

    def to_pandas(self) -> pd.DataFrame:
        """Return `columns()` as a new data frame.

        Raises:
            MdpError: The extra `pandas` is not installed.
        """
        pandas = import_extra("pandas")
        frame: pd.DataFrame = pandas.DataFrame(
            {title: _nullable(pandas, column) for title, column in self.columns().items()}
        )
        return frame


def _nullable(pandas: Any, column: NDArray[Any]) -> Any:
    """Return a masked column as a nullable array, so that pandas keeps its integers."""
    if not np.ma.is_masked(column):
        return np.asarray(column)
    cells = pandas.array(np.asarray(column))
    cells[np.ma.getmaskarray(column)] = None
    return cells


def state_columns(names: Names, states: Ints) -> Columns:
    """Return a column for each variable, or each item of an array. They are masked at `end`."""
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
    """Return the user's columns and then ours. One with a title of ours becomes `kind.title`."""
    return {f"{kind}.{t}" if t in found else t: cells for t, cells in given.items()} | found
