"""This module writes a model as a table of transitions, in the form that `table file` reads."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mdpkit import limits
from mdpkit.core.mdp import MDP
from mdpkit.core.names import END, NO_ACTION, describe_value
from mdpkit.core.rows import owners
from mdpkit.core.tables import Columns, state_columns
from mdpkit.formats.common import ActionIndex, check_exportable, named_amounts, net_name
from mdpkit.formats.tables.csv_output import CodedColumn, write_columns
from mdpkit.formats.tables.headers import measure_title
from mdpkit.formats.tables.sheet import numbering, spell_name


def to_table(mdp: MDP, *, mean_rewards: bool = False) -> Columns:
    """Return a model as the columns of a table of transitions.

    Args:
        mdp: The model.
        mean_rewards: Whether to give one row for each next state, with the pair's mean reward,
            in place of one for each outcome.

    Returns:
        The columns `state`, `action`, `next`, `prob`, `reward` or `cost`, and `start`, which is
        filled on a state's first row. Each named amount follows, as its pair's mean.

    Raises:
        MdpError: The model has durations.
        LimitError: The table would have too many rows.
    """
    check_exportable(mdp)
    columns = _coded_table(mdp, mean_rewards).items()
    return {title: c.values[c.codes] if isinstance(c, CodedColumn) else c for title, c in columns}


def _coded_table(mdp: MDP, mean_rewards: bool) -> dict[str, NDArray[Any] | CodedColumn]:
    """Return what `to_table` does, with each column of names as `CodedColumn`."""
    outcomes = (replace(mdp, build_outcomes=None) if mean_rewards else mdp).outcomes
    if len(outcomes.rewards) > limits.ROWS.value:
        note = f"with mean rewards (--mean-rewards) it has {mdp.transitions.nnz:,}"
        raise limits.ROWS.error("as a table, the model", notes=(note,))
    states = _state_names(mdp)
    labels, codes = _actions(mdp)
    start = np.full(len(outcomes.rewards), np.nan)
    start[outcomes.offsets[mdp.offsets[:-1]]] = np.where(mdp.start > 0, mdp.start, np.nan)
    return {
        "state": CodedColumn(states, owners(outcomes.offsets[mdp.offsets])),
        "action": CodedColumn(np.array(labels, object), codes.repeat(np.diff(outcomes.offsets))),
        "next": CodedColumn(states, outcomes.next_states),
        "prob": outcomes.probabilities,
        net_name(mdp): outcomes.rewards,
        "start": start,
        **{
            measure_title(name): amounts.repeat(np.diff(outcomes.offsets))
            for name, amounts in named_amounts(mdp).items()
        },
    }


def _actions(mdp: MDP) -> ActionIndex:
    labels, names = numbering(), mdp.names
    texts = (spell_name(names.exact_labels.get(each, each)) for each in names.action_labels)
    codes = np.array([labels[text] for text in texts])[names.action_codes]
    codes[mdp.offsets[:-1][mdp.terminal]] = labels[NO_ACTION]
    return ActionIndex.distinct(list(labels), codes, mdp.offsets)


def _state_names(mdp: MDP) -> NDArray[Any]:
    """Return the value of a lone variable, else `row=0 col=1`."""
    columns = state_columns(mdp.names, np.arange(mdp.n_states - (mdp.names.end is not None)))
    if len(columns) == 1 and (values := next(iter(columns.values()))).dtype != bool:
        if values.dtype == object:
            values = np.array([spell_name(v) if isinstance(v, str) else v for v in values], object)
        if mdp.names.end is None:
            return values
        if END not in values.tolist():
            return np.append(values.astype(object), END)
    parts = [_terms(title, cells) for title, cells in columns.items()] or [repeat("()", 1)]
    names = [*map(" ".join, zip(*parts, strict=True)), END]
    return np.array(names[: mdp.n_states], object)


def _terms(title: str, cells: NDArray[Any]) -> Any:
    values = cells.tolist()
    return map({v: f"{title}={_spell_value(v)}" for v in set(values)}.__getitem__, values)


def _spell_value(value: Any) -> str:
    """Return a variable's value as text. One with `=` is quoted, or it might pass for two."""
    text = describe_value(value)
    return json.dumps(text) if "=" in text else spell_name(text)


def write_table(mdp: MDP, path: str | os.PathLike[str], mean_rewards: bool) -> None:
    """Write a model as a CSV table of transitions, unless that is too long for `load`."""

    def check_length(length: int) -> None:
        if length > limits.CHARACTERS.value:
            note = "mdpkit could not read it again; export to a .umb file, which is far smaller"
            raise limits.CHARACTERS.error("as a table, the model", notes=(note,))

    write_columns(path, _coded_table(mdp, mean_rewards), check_length)
