"""This module writes a UMB file, in a layout that later releases must read.

docs/interchange.md states that layout.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mdpkit.core.grid import Grid
from mdpkit.core.mdp import MDP
from mdpkit.core.objectives import Arrival, Constraint
from mdpkit.core.types import Floats
from mdpkit.errors import Diagnostic, MdpError, warn
from mdpkit.formats.common import named_amounts, net_name
from mdpkit.formats.umb import valuations
from mdpkit.formats.umb.archive import bitset, pack, string_entries

NOTES_VERSION = 1
"""Of what mdpkit adds to the format: `file-data.parameters.mdpkit` and its own annotations."""

GROSS = {"reward": "all_rewards", "cost": "all_costs"}
"""The structures of these two amounts, whose own names are kept for the net amount."""

_DOUBLE = {"type": "double", "size": 64}


def write_umb(mdp: MDP, path: str | os.PathLike[str]) -> None:
    """Write a model as a plain tar archive."""
    matrix, names = mdp.transitions, mdp.names
    index: dict[str, Any] = {
        "format-version": 1,
        "format-revision": 0,
        "file-data": {"tool": "mdpkit", "parameters": {"mdpkit": _notes(mdp)}},
        "transition-system": {
            "time": "discrete",
            "#players": 1,
            "#states": mdp.n_states,
            "#initial-states": int(np.count_nonzero(mdp.start)),
            "#choices": mdp.n_pairs,
            "#choice-actions": len(names.action_labels),
            "#branches": int(matrix.nnz),
            "#branch-actions": 0,
            "#observations": 0,
            "branch-probability-type": _DOUBLE,
        },
        "annotations": {},
    }
    labels = (names.exact_labels.get(label, label) for label in names.action_labels)
    entries = {
        "state-to-choices.bin": mdp.offsets.astype("<u8"),
        "state-is-initial.bin": bitset(mdp.start > 0),
        "choice-to-branches.bin": matrix.indptr.astype("<u8"),
        "branch-to-target.bin": matrix.indices.astype("<u8"),
        "branch-to-probability.bin": np.asarray(matrix.data, "<f8"),
        "actions/choices/values.bin": names.action_codes.astype("<u4"),
        **string_entries("actions/choices", labels),
    }
    for number, ((group, name), values) in enumerate(_annotations(mdp).items()):
        # An alias may be any text, but an identifier is part of a file's name.
        identifier = name if re.fullmatch("[0-9a-z_]{1,50}", name) else f"amount-{number}"
        entity, is_label = "choices" if group == "rewards" else "states", group == "aps"
        kind = {"type": "bool", "size": 1} if is_label else _DOUBLE
        described = {"alias": name, "applies-to": [entity], "type": kind}
        index["annotations"].setdefault(group, {})[identifier] = described
        stored = bitset(values) if is_label else np.asarray(values, "<f8")
        entries[f"annotations/{group}/{identifier}/{entity}/values.bin"] = stored
    variables, records = valuations.pack_variables(names, mdp.n_states)
    if variables:
        classes = [{"variables": variables}]
        index["valuations"] = {"states": {"unique": names.end is None, "classes": classes}}
        entries[valuations.ENTRY] = records.view(np.uint8)
    pack(path, index, entries)
    _warn_of_negative_rewards(mdp, path)


def _warn_of_negative_rewards(mdp: MDP, path: str | os.PathLike[str]) -> None:
    amounts = _structures(mdp)
    if not (names := [f"`{name}`" for name, values in amounts.items() if values.min() < 0]):
        return
    hint = "write gains as `reward` and losses as `cost`, and use `all_rewards` and `all_costs`"
    if mdp.tells_costs_from_rewards and mdp.rewards.min() < 0 >= mdp.rewards.max():
        sense = "maximize" if mdp.objective.minimize else "minimize"
        hint = (
            f"export the model with an objective that starts with `{sense}`, which turns the sign"
        )
    message = f"PRISM would drop the negative values of {', '.join(names)} in {path}"
    warn(Diagnostic(message, notes=("Storm and mdpkit read them as they are",), help=hint))


def _structures(mdp: MDP) -> dict[str, Floats]:
    for word, taken in GROSS.items():
        if taken in mdp.amounts:
            message = f"in a UMB file, `{taken}` is the name of all {word}s"
            raise MdpError(Diagnostic(message, help="give that amount another name"))
    named = {GROSS.get(name, name): amounts for name, amounts in named_amounts(mdp).items()}
    return {net_name(mdp): mdp.rewards, **named}


def _annotations(mdp: MDP) -> dict[tuple[str, str], NDArray[Any]]:
    objective = mdp.objective
    found: dict[tuple[str, str], NDArray[Any]] = {
        **{("rewards", name): amounts for name, amounts in _structures(mdp).items()},
        ("aps", "terminal"): mdp.terminal,
        ("mdpkit", "start"): mdp.start,
    }
    if objective.target is not None:
        found["aps", "target"] = objective.target
    if objective.final is not None:
        found["mdpkit", "final"] = objective.final
    return found


def _notes(mdp: MDP) -> dict[str, Any]:
    """Return what the format has no place for."""
    named = [v for v in mdp.names.variables if v.symbols and not valuations.is_boolean(v)]
    annotation = "final" if mdp.objective.target is None else "target"
    limits = (f" subject to {_constraint(each)}" for each in mdp.constraints)
    notes = {
        "version": NOTES_VERSION,
        "objective": str(replace(mdp.objective, written=annotation)) + "".join(limits),
        "costs-are-negative-rewards": mdp.tells_costs_from_rewards,
        "has-end": mdp.names.end is not None,
        "symbols": {variable.name: variable.symbols for variable in named},
    }
    if mdp.grid is not None:
        notes["grid"] = _grid_notes(mdp.grid, mdp.names.exact_labels)
    if isinstance(mdp.objective, Arrival) and mdp.objective.never_is_inf:
        notes["never-is-inf"] = True
    return notes


def _constraint(constraint: Constraint) -> str:
    """Return a constraint's text with every digit of its bound, which `str` would round."""
    return f'"{constraint.name}" {"<=" if constraint.at_most else ">="} {constraint.bound!r}'


def _grid_notes(grid: Grid, exact: Mapping[str, str]) -> dict[str, Any]:
    cells = np.ascontiguousarray(grid.cells)
    notes = {
        "rows": cells.view(f"U{cells.shape[1]}").ravel().tolist(),
        "directions": {exact.get(label, label): way for label, way in grid.directions.items()},
        "walls": grid.walls,
        "starts": grid.starts,
    }
    if walls := grid.thin_walls:
        notes["thin-walls"] = {k: np.flatnonzero(v).tolist() for k, v in walls._asdict().items()}
    return notes
