"""This module shows the result of `mdpkit solve`, as text or as the fields of its JSON."""

from __future__ import annotations

from typing import Any

import numpy as np

from mdpkit.core.mdp import MDP
from mdpkit.core.results import Solution, named_totals
from mdpkit.core.rows import owners
from mdpkit.core.types import Ints
from mdpkit.display.alignment import aligned, side_by_side
from mdpkit.display.maps import text_maps
from mdpkit.display.text import result_table, texts
from mdpkit.errors import Diagnostic, LimitError, MdpError, SolveError, counted, warn
from mdpkit.solvers.explanations import explain_infinities

_END_ROWS, _LEAST_GAP = 20, 10
"""A long table keeps this many rows at each end, and leaves out no fewer than this at a time."""


def solution_fields(solution: Solution) -> dict[str, Any]:
    """Return the summary, and the values and the policy by state, for `--json`."""
    mdp = solution.mdp
    return {
        "states": mdp.n_states,
        "objective": str(mdp.objective),
        "start_value": _start_value(solution),
        "error_bound": solution.error_bound,
        "method": solution.method,
        "iterations": solution.iterations,
        "values": solution.values,
        "policy": mdp.names.labels(mdp.offsets[:-1] + solution.policy),
        **({} if solution.bias is None else {"bias": solution.bias}),
        **({"totals": totals} if (totals := _totals(solution)) else {}),
        **({"prices": solution.prices} if solution.prices else {}),
        **({"probabilities": _probabilities(solution)} if solution.is_randomized else {}),
    }


def solution_text(solution: Solution, *, everything: bool) -> str:
    """Return maps or a table, and a summary. Without `everything`, a long table is cut short."""
    mdp, start = solution.mdp, _start_value(solution)
    summary = [
        ["objective", str(mdp.objective)],
        *(["subject to", str(constraint)] for constraint in mdp.constraints),
        ["states", f"{mdp.n_states:,}"],
        ["start value", "none: inf and -inf mix" if start is None else f"{start:.7g}"],
        *([["", _starts(mdp)]] if np.count_nonzero(mdp.start) > 1 else []),
        ["error bound", _rounded_up(solution.error_bound)],
        ["method", f"{solution.method}, {counted(solution.iterations, 'iteration')}"],
    ]
    maps = list(text_maps(solution, everything))
    # A map has one arrow in a cell, so the states that randomize are listed below it.
    if len(states := _randomizing(solution) if maps else np.arange(mdp.n_states)):
        maps.append(_table(solution, states, everything))
    notes = [finding.render("note") for finding in explain_infinities(solution)]
    return "\n\n".join([*maps, aligned(summary), *_amounts(solution), *notes])


def _totals(solution: Solution) -> dict[str, float]:
    """Return the named amounts, or none with a warning, as the solution is still worth showing."""
    try:
        return named_totals(solution)
    except (LimitError, SolveError) as error:
        warn(Diagnostic(f"the amounts are left out: {error.diagnostics[0].message}"))
        return {}


def _probabilities(solution: Solution) -> list[dict[str, float]]:
    """Return, by state, the probability of each action that may be taken."""
    mdp, pairs = solution.mdp, np.flatnonzero(solution.probabilities)
    by_state: list[dict[str, float]] = [{} for _ in range(mdp.n_states)]
    columns = owners(mdp.offsets)[pairs], mdp.names.labels(pairs), solution.probabilities[pairs]
    for state, label, probability in zip(*(column.tolist() for column in columns), strict=True):
        by_state[state][label] = probability
    return by_state


def _amounts(solution: Solution) -> list[str]:
    """Return the table of the named amounts and their prices, if there are any."""
    if not (totals := _totals(solution)):
        return []
    title = "rate" if solution.mdp.objective.is_average else "total"
    table = [["amount", *totals], [title, *texts(np.array([*totals.values()]))]]
    if solution.prices:
        prices = (solution.prices.get(name) for name in totals)
        table.append(["price", *("" if price is None else f"{price:.7g}" for price in prices)])
    return ["\n".join(side_by_side(table, "<>>"))]


def _start_value(solution: Solution) -> float | None:
    try:
        return solution.start_value
    except MdpError:
        return None


def _starts(mdp: MDP) -> str:
    """Return the words for the start states that the start value is a mean over."""
    count = np.count_nonzero(mdp.start)
    mean = f"the mean over {count:,} start states"
    grid, is_everywhere = mdp.grid, count == np.count_nonzero(~mdp.terminal)
    if grid and not np.isin(grid.cells, list(grid.starts)).any():
        row, col = (variable.codes for variable in mdp.names.variables[:2])
        cells, is_start = row * np.int64(grid.cells.shape[1]) + col, mdp.start[: len(row)] > 0
        if np.isin(cells[~mdp.terminal[: len(row)]], cells[is_start]).all():
            return f'{mean}, on all free cells; `S` or `tile "X" start` marks a start'
    return f"{mean}: all that are not terminal" if is_everywhere else mean


def _rounded_up(bound: float) -> str:
    return f"{bound * 1.05:.2g}"


def _randomizing(solution: Solution) -> Ints:
    """Return the states in which the policy may take several actions."""
    if not solution.is_randomized:
        return np.empty(0, int)
    return np.flatnonzero(
        np.add.reduceat(solution.probabilities > 0, solution.mdp.offsets[:-1]) > 1
    )


def _table(solution: Solution, states: Ints, everything: bool) -> str:
    """Return a row for each state; or for the first, the last, and a sole start state."""
    starts = np.flatnonzero(solution.mdp.start[states]).tolist()
    first, stop = _END_ROWS, len(states) - _END_ROWS
    gaps = [range(first, stop)]
    if len(starts) == 1 and starts[0] in gaps[0]:
        gaps = [range(first, starts[0]), range(starts[0] + 1, stop)]
    gaps = [gap for gap in gaps if len(gap) >= _LEAST_GAP and not everything]
    is_shown = np.ones(len(states), bool)
    for gap in gaps:
        is_shown[gap.start : gap.stop] = False
    table = result_table(solution, states[is_shown])
    lines = side_by_side(table, ">" * (len(table) - 1))
    for gap in reversed(gaps):
        line = f"... {len(gap):,} more states: see --all, --csv or --plot"
        lines.insert(1 + np.count_nonzero(is_shown[: gap.start]), line)
    return "\n".join(lines)
