"""A model as a table of transitions, in the columns that `table file` reads."""

from __future__ import annotations

import json
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mdpkit import limits
from mdpkit.core.mdp import MDP, check_model
from mdpkit.core.names import END, NO_ACTION, describe_value
from mdpkit.core.rows import owners
from mdpkit.core.tables import Columns, state_columns
from mdpkit.errors import Diagnostic, ModelError
from mdpkit.formats.actions import Actions
from mdpkit.formats.sheets import Coded
from mdpkit.language import Model
from mdpkit.language.reading.csv_names import spell_name
from mdpkit.language.reading.inline_tables import numbering


def to_table(mdp: MDP, *, mean_rewards: bool = False) -> Columns:
    """A row for each outcome of each pair. A state's first row has its chance to be the `start`.

    With `mean_rewards` there is one row for each next state, and it has the pair's mean reward.
    """
    check_model(mdp)
    columns = coded_table(mdp, mean_rewards).items()
    return {title: c.values[c.codes] if isinstance(c, Coded) else c for title, c in columns}


def coded_table(mdp: MDP, mean_rewards: bool) -> dict[str, NDArray[Any] | Coded]:
    outcomes = (replace(mdp, build_outcomes=None) if mean_rewards else mdp).outcomes
    if len(outcomes.rewards) > limits.ROWS.value:
        note = f"with mean rewards (--mean-rewards) it has {mdp.transitions.nnz:,}"
        raise limits.ROWS.error("as a table, the model", notes=(note,))
    states = _state_names(mdp)
    labels, codes = _actions(mdp)
    start = np.full(len(outcomes.rewards), np.nan)
    start[outcomes.offsets[mdp.offsets[:-1]]] = np.where(mdp.start > 0, mdp.start, np.nan)
    return {
        "state": Coded(states, owners(outcomes.offsets[mdp.offsets])),
        "action": Coded(np.array(labels, object), codes.repeat(np.diff(outcomes.offsets))),
        "next": Coded(states, outcomes.next_states),
        "prob": outcomes.probabilities,
        "cost" if mdp.objective.minimize else "reward": outcomes.rewards,
        "start": start,
    }


def _actions(mdp: MDP) -> Actions:
    labels, names = numbering(), mdp.names
    codes = np.array([labels[spell_name(each)] for each in names.action_labels])[names.action_codes]
    codes[mdp.offsets[:-1][mdp.terminal]] = labels[NO_ACTION]
    return Actions.distinct(list(labels), codes, mdp.offsets)


def _state_names(mdp: MDP) -> NDArray[Any]:
    """The value of a lone variable, else `row=0 col=1`."""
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
    """A value with `=` is quoted, or it might pass for two."""
    text = describe_value(value)
    return json.dumps(text) if "=" in text else spell_name(text)


def read_table(path: Path, objective: str | None) -> MDP:
    if objective is None:
        mend = 'give one, as in --objective "maximize discounted(0.9)"'
        raise ModelError(Diagnostic(f"a table such as {path} has no objective", help=mend))
    quote = "'" if '"' in path.name else '"'
    model = Model(f"table file {quote}{path.name}{quote}", path=str(path), folder=path.parent)
    return model.compile(None, objective)
