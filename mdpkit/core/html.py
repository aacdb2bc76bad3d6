"""Models and results as a notebook shows them. Every text passes through `_cell`."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape
from typing import Any

import numpy as np

from mdpkit.core.grid import ARROWS
from mdpkit.core.mdp import MDP
from mdpkit.core.names import END, describe_value
from mdpkit.core.results import Evaluation, Solution
from mdpkit.core.rows import owners
from mdpkit.core.tables import Columns, joined, state_columns
from mdpkit.core.types import Ints

_ROWS = 20
_MAP_SIDE = 25


def model_html(mdp: MDP) -> str:
    """The map of a small grid, else the first and last states with their actions."""
    if mdp.grid is not None and max(mdp.grid.cells.shape) <= _MAP_SIDE:
        return _page(mdp, _map(mdp.grid.cells, mdp.grid.cells))
    states = rows_to_show(mdp.n_states)
    found: Columns = {
        "start": mdp.start[states],
        "actions": np.array([_actions(mdp, state) for state in states.tolist()], object),
    }
    columns = joined(state_columns(mdp.names, states), found, "state")
    return _page(mdp, _table(columns, mdp.n_states))


def result_html(result: Evaluation) -> str:
    """Values and best actions on the map of a small, plain grid, else the first and last states."""
    mdp, grid = result.mdp, result.mdp.grid
    if grid is None or max(grid.cells.shape) > _MAP_SIDE or len(mdp.names.variables) > 2:
        states = rows_to_show(mdp.n_states)
        columns = result.columns(states) | {"value": result.significant_values[states]}
        return _page(result, _table(columns, mdp.n_states))
    texts = [f"{value:.4g}\n" for value in result.significant_values]
    if isinstance(result, Solution):
        states = owners(mdp.offsets)
        pairs = np.flatnonzero(result.action_values.best & ~mdp.terminal[states])
        for state, label in zip(states[pairs], mdp.names.labels(pairs), strict=True):
            texts[state] += ARROWS.get(grid.directions.get(label, ""), f" {label} ")
    cells = grid.cells.astype(object)
    for row, col, text in zip(*(v.codes for v in mdp.names.variables), texts, strict=False):
        cells[row, col] = text if cells[row, col] == "." else f"{cells[row, col]}  {text}"
    return _page(result, _map(cells, grid.cells))


def table_html(result: object, columns: Columns) -> str:
    """Any result, by the first and last rows of its columns."""
    size = len(next(iter(columns.values())))
    rows = rows_to_show(size)
    return _page(result, _table({title: cells[rows] for title, cells in columns.items()}, size, ""))


def rows_to_show(size: int) -> Ints:
    return np.arange(size) if size <= _ROWS else np.r_[: _ROWS // 2, size - _ROWS // 2 : size]


def _actions(mdp: MDP, state: int) -> str:
    labels = ["terminal"] if mdp.terminal[state] else mdp.actions(state)
    return ", ".join(labels if len(labels) <= 6 else [*labels[:4], "…", labels[-1]])


def _page(subject: object, body: str) -> str:
    # These classes keep MathJax from reading `$x$` as mathematics.
    heading = _cell("p", repr(subject).strip("<>"))
    return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{body}</div>'


def _table(columns: Columns, size: int, masked: str = END) -> str:
    cells = zip(*(column.tolist() for column in columns.values()), strict=True)
    rows = [_row(_cell("td", masked if c is None else c) for c in row) for row in cells]
    if len(rows) < size:
        rows.insert(_ROWS // 2, _row(_cell("td", "⋮") for _ in columns))
    head = _row(_cell("th", title) for title in columns)
    return f"<table><thead>{head}</thead><tbody>{''.join(rows)}</tbody></table>"


def _map(texts: Any, cells: Any) -> str:
    style = "text-align:center;white-space:pre;border:1px solid #bbb;min-width:1.4em"
    wall = _cell("td", "", f"{style};background:#555")
    rows = (
        _row(
            wall if cell == "#" else _cell("td", "" if text == "." else text, style)
            for text, cell in zip(*lines, strict=True)
        )
        for lines in zip(texts, cells, strict=True)
    )
    return f'<table style="border-collapse:collapse">{"".join(rows)}</table>'


def _row(cells: Iterable[str]) -> str:
    return f"<tr>{''.join(cells)}</tr>"


def _cell(tag: str, value: Any, style: str = "") -> str:
    text = f"{value:.7g}" if isinstance(value, float) else describe_value(value)
    opening = f'{tag} style="{style}"' if style else tag
    return f"<{opening}>{escape(text)}</{tag}>"
