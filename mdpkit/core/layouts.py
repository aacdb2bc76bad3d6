"""The layouts in which users hold their arrays, each read into `Pairs`."""

from __future__ import annotations

from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp

from mdpkit.core.arguments import as_array, float_array
from mdpkit.core.arrays import Pairs
from mdpkit.core.types import Csr, Ints
from mdpkit.errors import Diagnostic, ModelError


def pairs_by_action(matrices: Any, rewards: Any) -> Pairs:
    """Read `P[a][s, s']` with `R[s]`, `R[s, a]` or `R[a][s, s']`."""
    transitions, n_actions = _stack("P", matrices)
    n_states = transitions.shape[1]
    if _is_by_transition(rewards):
        by_row, _ = _stack("R", rewards)
    else:
        table = float_array("R", rewards.toarray() if sp.issparse(rewards) else rewards)
        if table.shape not in ((n_states,), (n_states, n_actions)):
            raise ModelError(
                f"R has shape {table.shape}, but with {n_states} states and {n_actions} actions it "
                f"must be ({n_states},), ({n_states}, {n_actions}) or the shape of P"
            )
        by_row = np.broadcast_to(table.T, (n_actions, n_states)).ravel()
    return Pairs(
        transitions,
        by_row,
        states=np.tile(np.arange(n_states, dtype=np.int32), n_actions),
        labels=None,
        describe_row=lambda row: f"row {row % n_states} of action {row // n_states}",
    )


def pairs_by_row(matrix: Any, rewards: Any, states: Any, labels: Any) -> Pairs:
    """Read `P[i, s']` with `R[i]` or `R[i, s']`, where row `i` is an action of `states[i]`."""
    transitions = _matrix("P", matrix)
    n_rows, n_states = transitions.shape
    states = as_array("states", states)
    if states.shape != (n_rows,) or (states.size and states.dtype.kind not in "iu"):
        raise ModelError(f"states must hold a state number for each of the {n_rows} rows of P")
    if (outside := np.flatnonzero((states < 0) | (states >= n_states))).size:
        row = outside[0]
        raise ModelError(f"row {row} belongs to state {states[row]}, outside 0..{n_states - 1}")
    by_row = rewards if sp.issparse(rewards) else float_array("R", rewards)
    return Pairs(
        transitions,
        _matrix("R", by_row) if by_row.ndim == 2 else by_row,
        states.astype(np.int32),
        None if labels is None else _coded(labels, n_rows),
        describe_row=lambda row: f"row {row} (state {states[row]})",
        borrowed=True,
    )


def _coded(labels: Any, n_rows: int) -> tuple[list[str], Ints]:
    """The distinct labels, numbers first and in order, and which of them each row has."""
    with suppress(TypeError):
        if len(items := labels.tolist() if isinstance(labels, np.ndarray) else labels) == n_rows:
            known = sorted(set(items), key=lambda a: (0, a) if isinstance(a, Real) else (1, str(a)))
            code_of = {label: code for code, label in enumerate(known)}
            return list(map(str, known)), np.fromiter(map(code_of.get, items), np.int32, n_rows)
    raise ModelError(f"actions must hold a label for each of the {n_rows} rows of P")


def _matrix(name: str, value: Any) -> Csr:
    try:
        matrix = sp.csr_array(value if sp.issparse(value) else np.asarray(value))
        matrix.check_format()
    except (TypeError, ValueError) as error:
        raise ModelError(f"{name} is not a matrix of real numbers: {error}") from None
    if matrix.ndim != 2 or matrix.shape[1] == 0 or matrix.dtype.kind == "c":
        raise ModelError(f"{name} must be a real matrix with a column for each state")
    return matrix


def _is_by_transition(rewards: Any) -> bool:
    if sp.issparse(rewards) or not np.iterable(rewards):
        return False
    first = next(iter(rewards), None)
    return bool(sp.issparse(first) or (np.iterable(first) and any(map(np.iterable, first))))


def _stack(name: str, matrices: Any) -> tuple[Csr, int]:
    if not _is_by_transition(matrices):
        raise ModelError(f"{name} must hold a square matrix for each action, as {name}[a][s, s']")
    blocks = [_matrix(f"{name}[{a}]", matrix) for a, matrix in enumerate(matrices)]
    square = (blocks[0].shape[1],) * 2
    for action, block in enumerate(blocks):
        if block.shape != square:
            message = f"{name}[{action}] has shape {block.shape}, not {square}"
            mend = f"the action comes first; for {name}[s, a, s'], pass {name}.transpose(1, 0, 2)"
            raise ModelError(Diagnostic(message, help=mend if len(blocks) == square[0] else None))
    return sp.vstack(blocks, format="csr"), len(blocks)
