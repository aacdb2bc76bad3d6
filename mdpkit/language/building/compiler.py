"""A world, and those that it changes into, as an `MDP`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from mdpkit import limits
from mdpkit.core.grid import Grid
from mdpkit.core.mdp import MDP, Change
from mdpkit.core.names import Names
from mdpkit.core.outcomes import Outcomes
from mdpkit.core.types import freeze
from mdpkit.errors import LimitError
from mdpkit.language import program as core
from mdpkit.language.building.assembly import assemble
from mdpkit.language.building.expansion import Expander
from mdpkit.language.building.exploration import Exploration
from mdpkit.language.building.keysets import positions, union
from mdpkit.language.building.labels import Labels, spelled
from mdpkit.language.building.objectives import check_objective, objective_of
from mdpkit.language.building.pieces import Moves, Piece
from mdpkit.language.building.starts import Start, start_of
from mdpkit.language.building.steps import self_loops
from mdpkit.language.running.space import Keys
from mdpkit.language.running.world import World


def compile_worlds(worlds: Sequence[tuple[int, World]], objective: core.Objective) -> MDP:
    """Each world comes with the number of steps after which it begins; the first at once."""
    check_objective(worlds[0][1], objective)
    starts = [start_of(world) for _, world in worlds]
    roots = union(start.roots for start in starts) if len(starts) > 1 else starts[0].roots
    exploration = _explore([world for _, world in worlds], roots, objective)
    if exploration.faulty:
        from mdpkit.language.building.reports import error_of

        raise error_of(exploration, starts[0].keys, objective.kind)
    keys = np.sort(np.concatenate([piece.keys for piece in exploration.pieces[0]]), kind="stable")
    states = (_States(each, keys, exploration.reaches_end) for each in exploration.expanders)
    first, *later = map(partial(_model, objective), states, exploration.pieces, starts)
    changes = tuple(Change(steps, mdp) for (steps, _), mdp in zip(worlds[1:], later, strict=True))
    return replace(first, changes=changes) if changes else first


def _explore(worlds: Sequence[World], roots: Keys, objective: core.Objective) -> Exploration:
    terminal = worlds[0].program.terminal
    if objective.kind == "reach":
        with suppress(LimitError):
            if not (whole := Exploration([Expander(w, terminal) for w in worlds], roots)).faulty:
                return whole
        # Nothing after a target counts, so a model need not say how play goes on from there.
        terminal = (*terminal, objective.arguments["condition"])
    return Exploration([Expander(world, terminal) for world in worlds], roots)


class _States:
    """The states of a finished model, and all that it takes to expand them once more."""

    def __init__(self, expander: Expander, keys: Keys, has_end: bool) -> None:
        self.world = expander.world
        self.terminal = expander.terminal
        self.keys = keys
        self.has_end = has_end

    def whole(self, pieces: list[Piece]) -> Piece:
        keys, world = self.keys, self.world
        with world.running():
            if self.has_end:
                end, first = world.space.keys([world.space.size]), np.zeros(1, np.intp)
                loop = self_loops(end, itemized=pieces[0].earned is not None)
                moves = Moves(first, first, Labels(len(world.program.actions)), loop)
                pieces.append(Piece.of(end, np.ones(1, bool), [moves]))
                keys = np.append(keys, end)
            return assemble(keys, pieces)

    def outcomes(self, minimize: bool) -> Outcomes:
        pieces, count = [], 0
        for piece, *_ in Expander(self.world, self.terminal, itemized=True).expand(self.keys):
            pieces.append(piece)
            count += len(piece.targets)
            limits.TRANSITIONS.check(count, "with each reward told apart, the model")
        whole = self.whole(pieces)
        outcomes = Outcomes(whole.indptr, whole.targets, whole.chances, np.asarray(whole.earned))
        return outcomes.negated() if minimize else outcomes


def _model(objective: core.Objective, states: _States, pieces: list[Piece], start: Start) -> MDP:
    world, keys, whole = states.world, states.keys, states.whole(pieces)
    size = len(whole.keys)
    shape = len(whole.rewards), size
    transitions = sp.csr_array((whole.chances, whole.targets, whole.indptr), shape)
    if objective.minimize:
        np.subtract(0.0, whole.rewards, out=whole.rewards)
    distribution = np.zeros(size)
    distribution[positions(keys, start.keys)] = start.chances
    with world.running():
        labels = list(spelled(world.program, whole.labels))
    return MDP(
        transitions=transitions,
        rewards=whole.rewards,
        offsets=whole.offsets,
        terminal=whole.terminal,
        start=distribution,
        objective=objective_of(world, objective, keys, whole.terminal),
        names=Names(
            world.space.columns(keys),
            whole.codes,
            tuple(label for label, _ in labels),
            end=size - 1 if states.has_end else None,
        ),
        grid=_grid(world, dict(labels)),
        build_outcomes=partial(states.outcomes, objective.minimize) if whole.is_random else None,
        tells_costs_from_rewards=True,
    )


def _grid(world: World, directions: Mapping[str, str | None]) -> Grid | None:
    if world.program.grid is None:
        return None
    cells = world.value(world.program.grid.board).cells.view("U1")
    freeze(cells)
    return Grid(cells, {label: way for label, way in directions.items() if way})
