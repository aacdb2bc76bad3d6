"""Users' arrays, checked once and copied into the storage form, in time linear in the nonzeros."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from mdpkit import limits
from mdpkit.core.arguments import float_array, state_mask
from mdpkit.core.names import NO_ACTION, Names, Variable
from mdpkit.core.outcomes import Outcomes, expected_rewards
from mdpkit.core.rows import offsets_of, owners, remove_rounding, row_sums, sum_tolerance
from mdpkit.core.types import Csr, Floats, Ints, Mask
from mdpkit.errors import Diagnostic, ModelError


@dataclass(frozen=True)
class Pairs:
    """Rows as a user gave them, in any order. `rewards` is by row, or a matrix by transition."""

    transitions: Csr
    rewards: Any
    states: Ints
    labels: Sequence[Any] | None
    describe_row: Callable[[int], str]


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


def pairs_by_row(matrix: Any, rewards: Any, states: Any, labels: Sequence[Any] | None) -> Pairs:
    """Read `P[i, s']` with `R[i]` or `R[i, s']`, where row `i` is an action of `states[i]`."""
    transitions = _matrix("P", matrix)
    n_rows, n_states = transitions.shape
    states = np.asarray(states)
    if states.shape != (n_rows,) or (states.size and states.dtype.kind not in "iu"):
        raise ModelError(f"states must hold a state number for each of the {n_rows} rows of P")
    if (outside := np.flatnonzero((states < 0) | (states >= n_states))).size:
        row = outside[0]
        raise ModelError(f"row {row} belongs to state {states[row]}, outside 0..{n_states - 1}")
    if labels is not None and len(labels) != n_rows:
        raise ModelError(f"actions must hold a label for each of the {n_rows} rows of P")
    by_row = rewards if sp.issparse(rewards) else float_array("R", rewards)
    return Pairs(
        transitions,
        _matrix("R", by_row) if by_row.ndim == 2 else by_row,
        states.astype(np.int32),
        labels,
        describe_row=lambda row: f"row {row} (state {states[row]})",
    )


def assemble(pairs: Pairs, terminal: Any, start: Any) -> dict[str, Any]:
    """The fields of an `MDP`, but for its objective. No array is shared with the caller."""
    n_rows, n_states = pairs.transitions.shape
    limits.STATES.check(n_states, "the model")
    limits.PAIRS.check(n_rows, "the model")
    if pairs.rewards.shape not in ((n_rows,), (n_rows, n_states)):
        raise ModelError(f"R has shape {pairs.rewards.shape}, but P has {(n_rows, n_states)}")
    terminal = state_mask("terminal", () if terminal is None else terminal, n_states)
    rows, offsets = _rows_by_state(pairs.states, terminal)

    def describe_pair(pair: int) -> str:
        return pairs.describe_row(int(rows[pair]))

    transitions = _select(pairs.transitions, rows, np.flatnonzero(terminal))
    _check_distributions(transitions, sum_tolerance(pairs.transitions.dtype), describe_pair)
    rewards, outcomes = _rewards(pairs.rewards, transitions, rows)
    if (bad := np.flatnonzero(~np.isfinite(rewards))).size:
        message = f"the reward of {describe_pair(bad[0])} is {rewards[bad[0]]}"
        mend = "to forbid an action, leave its row out of `MDP.from_pairs`"
        raise ModelError(Diagnostic(message, help=mend if np.isinf(rewards[bad[0]]) else None))
    return {
        "transitions": transitions,
        "rewards": rewards,
        "offsets": offsets,
        "terminal": terminal,
        "start": _start(start, terminal),
        "names": _names(pairs.labels, rows, offsets),
        "build_outcomes": outcomes,
    }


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


def _rows_by_state(states: Ints, terminal: Mask) -> tuple[Ints, Ints]:
    """The user's row for each pair (-1 for a terminal's loop), and the offsets of the states."""
    kept = np.flatnonzero(~terminal[states])
    owner = np.concatenate([states[kept], np.flatnonzero(terminal)])
    counts = np.bincount(owner, minlength=len(terminal))
    if (idle := np.flatnonzero(counts == 0)).size:
        mend = "give it a row, or list it in `terminal`"
        raise ModelError(Diagnostic(f"state {idle[0]} has no action", help=mend))
    rows = np.concatenate([kept, np.full(len(owner) - len(kept), -1)])
    return rows[np.argsort(owner, kind="stable")], offsets_of(counts)


def _select(matrix: Csr, rows: Ints, terminals: Ints) -> Csr:
    """The given rows as doubles, with the self-loop of the next terminal for each -1."""
    if count := len(terminals):
        loops = (np.ones(count), terminals, np.arange(count + 1))
        rows = np.where(rows < 0, matrix.shape[0] + np.cumsum(rows < 0) - 1, rows)
        matrix = sp.vstack([matrix, sp.csr_array(loops, (count, matrix.shape[1]))], format="csr")
    matrix = matrix[rows].astype(np.float64, copy=False)
    matrix.indices, matrix.indptr = sp.safely_cast_index_arrays(matrix, np.int32)
    return matrix


def _check_distributions(matrix: Csr, tolerance: float, describe: Callable[[int], str]) -> None:
    """Refuse a row that is no distribution, and leave the others in canonical form."""
    if (bad := np.flatnonzero(~(matrix.data >= 0))).size:
        pair = int(np.searchsorted(matrix.indptr, bad[0], side="right")) - 1
        raise ModelError(
            f"{describe(pair)} has the probability {matrix.data[bad[0]]} "
            f"for state {matrix.indices[bad[0]]}"
        )
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    sums = row_sums(matrix)
    if (bad := np.flatnonzero(np.abs(sums - 1) > tolerance)).size:
        raise ModelError(
            f"the probabilities of {describe(bad[0])} sum to {sums[bad[0]]:.12g}, not 1"
        )
    remove_rounding(matrix, sums)


def _rewards(given: Any, matrix: Csr, rows: Ints) -> tuple[Floats, Callable[[], Outcomes] | None]:
    """The expected reward of each pair, and the outcomes if rewards go by transition."""
    if not sp.issparse(given):
        return np.append(given, 0.0)[rows], None
    entry_rows = rows[owners(matrix.indptr)]
    earned = np.zeros(matrix.nnz)
    if (own := entry_rows >= 0).any():
        earned[own] = given[entry_rows[own], matrix.indices[own]]
    expected = expected_rewards(matrix.data, earned, matrix.indptr)
    return expected, partial(Outcomes.of_matrix, matrix, earned)


def _start(start: Any, terminal: Mask) -> Floats:
    if start is not None and np.ndim(start) == 1 and np.asarray(start).dtype.kind == "f":
        return _start_distribution(np.asarray(start), len(terminal))
    if start is None:
        start = terminal if terminal.all() else ~terminal
    chosen = state_mask("start", start, len(terminal))
    if not chosen.any():
        raise ModelError("start names no state")
    return chosen / np.count_nonzero(chosen)


def _start_distribution(chances: Floats, n_states: int) -> Floats:
    tolerance = sum_tolerance(chances.dtype)
    chances = chances.astype(np.float64)
    if len(chances) != n_states or not (chances >= 0).all() or abs(chances.sum() - 1) > tolerance:
        raise ModelError(f"start must hold {n_states} probabilities that sum to 1")
    return chances / float(chances.sum())


def _names(labels: Sequence[Any] | None, rows: Ints, offsets: Ints) -> Names:
    if labels is None:
        codes = np.arange(len(rows), dtype=np.int32) - offsets[owners(offsets)]
        known = np.arange(codes.max() + 1)
    else:
        known, by_row = np.unique(labels, return_inverse=True)
        codes = np.append(by_row, 0)[rows]
    codes = np.where(rows < 0, len(known), codes).astype(np.min_scalar_type(len(known)))
    numbers = Variable("state", np.arange(len(offsets) - 1, dtype=np.int32))
    return Names((numbers,), codes, (*map(str, known.tolist()), NO_ACTION))
