"""A solution for the terminal: a summary, then a map with arrows or a table."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from mdpkit.cli.terminal import aligned
from mdpkit.core.grid import ARROWS
from mdpkit.core.mdp import MDP
from mdpkit.core.names import END, describe_state, describe_value
from mdpkit.core.results import Solution
from mdpkit.core.types import Floats, Ints
from mdpkit.errors import MdpError, counted
from mdpkit.solvers.explanations import explain_infinities

_TABLE_ROWS = 40
_MAP_SIDE = 40
_MAP_PANELS = 4
_LINE = 120


def solution_fields(solution: Solution) -> dict[str, Any]:
    mdp = solution.mdp
    return {
        "states": mdp.n_states,
        "objective": str(mdp.objective),
        "start_value": _start_value(solution),
        "error_bound": solution.error_bound,
        "method": solution.method,
        "iterations": solution.iterations,
        "values": solution.values,
        "policy": _labels(solution, np.arange(mdp.n_states)),
        **({} if solution.bias is None else {"bias": solution.bias}),
    }


def solution_text(solution: Solution, *, everything: bool) -> str:
    """Unless `everything` is asked for, a long table keeps only its two ends."""
    mdp, start = solution.mdp, _start_value(solution)
    summary = [
        ["objective", str(mdp.objective)],
        ["states", f"{mdp.n_states:,}"],
        ["start value", "none: inf and -inf mix" if start is None else f"{start:.7g}"],
        ["error bound", _rounded_up(solution.error_bound)],
        ["method", f"{solution.method}, {counted(solution.iterations, 'iteration')}"],
    ]
    maps = list(_maps(solution, everything)) or [_table(solution, everything)]
    notes = [finding.render("note") for finding in explain_infinities(solution)]
    return "\n\n".join([*maps, aligned(summary), *notes])


def _start_value(solution: Solution) -> float | None:
    try:
        return solution.start_value
    except MdpError:
        return None


def _rounded_up(bound: float) -> str:
    return f"{bound * 1.05:.2g}"


def _labels(solution: Solution, states: Ints) -> Any:
    return solution.mdp.names.labels(solution.mdp.offsets[states] + solution.policy[states])


def _numbers(values: Floats, digits: int) -> list[str]:
    return [f"{value:.{digits}g}" for value in values]


def _table(solution: Solution, everything: bool) -> str:
    mdp, states = solution.mdp, np.arange(solution.mdp.n_states)
    hidden = 0 if everything else max(len(states) - _TABLE_ROWS, 0)
    half = _TABLE_ROWS // 2
    states = np.delete(states, slice(half, half + hidden))
    columns = {"value": _numbers(solution.significant_values[states], 7)}
    if solution.bias is not None:
        columns = {
            "gain": columns["value"],
            "bias": _numbers(solution.bias[states].round(9) + 0.0, 7),
        }
    header = [variable.name for variable in mdp.names.variables] or ["state"]
    rows = [
        [*_state_cells(mdp, state, len(header)), *cells]
        for state, *cells in zip(states, *columns.values(), _labels(solution, states), strict=True)
    ]
    lines = aligned(
        [[*header, *columns, "action"], *rows], ">" * (len(header) + len(columns))
    ).split("\n")
    if hidden:
        lines.insert(half + 1, f"... {counted(hidden, 'more state')}: see --all, --csv or --plot")
    return "\n".join(lines)


def _state_cells(mdp: MDP, state: int, width: int) -> list[str]:
    if state == mdp.names.end:
        return [END, *[""] * (width - 1)]
    return [describe_value(value) for value in mdp.names.state(state).values()] or ["()"]


def _maps(solution: Solution, everything: bool) -> Iterator[str]:
    """A map for each value of the other variables, if the model is a grid that fits."""
    mdp = solution.mdp
    if mdp.grid is None or (max(mdp.grid.cells.shape) > _MAP_SIDE and not everything):
        return
    row, _, *others = mdp.names.variables
    codes = np.column_stack([np.zeros(len(row.codes), int), *(other.codes for other in others)])
    _, firsts, panels = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    if len(firsts) > _MAP_PANELS and not everything:
        return
    for panel, first in enumerate(firsts):
        state = mdp.state(first)
        title = describe_state({other.name: state[other.name] for other in others}) + "\n"
        yield title * bool(others) + _map(solution, np.flatnonzero(panels == panel))


def _map(solution: Solution, states: Ints) -> str:
    """The values, and the policy beside them or below."""
    mdp, grid = solution.mdp, solution.mdp.grid
    assert grid is not None
    row, col = (variable.codes[states] for variable in mdp.names.variables[:2])
    values, arrows = grid.cells.astype(object), grid.cells.astype(object)
    values[row, col] = _numbers(solution.significant_values[states], 4)
    for r, c, state, label in zip(row, col, states, _labels(solution, states), strict=True):
        if not mdp.terminal[state]:
            arrows[r, c] = ARROWS.get(grid.directions.get(label, ""), label)
    left, right = (aligned(cells.tolist(), ">" * cells.shape[1]) for cells in (values, arrows))
    beside = "\n".join(map("      ".join, zip(left.split("\n"), right.split("\n"), strict=True)))
    return beside if len(beside) <= _LINE * len(values) else f"{left}\n\n{right}"
