"""What an experiment gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mdpkit.core.tables import Columns, Tabular
from mdpkit.learning import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Finding(Tabular):
    """An experiment's result. `summary[row][column]` holds its main numbers."""

    title: str
    summary: Mapping[str, Mapping[str, Estimate]]
    build_columns: Callable[[], Columns] = field(repr=False)
    build_figure: Callable[[], Figure] = field(repr=False)

    def columns(self) -> Columns:
        """The numbers behind the picture."""
        return self.build_columns()

    def figure(self) -> Figure:
        return self.build_figure()
