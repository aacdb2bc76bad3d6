"""A fault that depends on the state, told with that state, the action and a shortest way there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from mdpkit.core.types import Ints
from mdpkit.errors import Diagnostic, ModelError, did_you_mean
from mdpkit.language import program as core
from mdpkit.language.building import graph
from mdpkit.language.building.assembly import assemble
from mdpkit.language.building.expansion import Expander, Faulty
from mdpkit.language.building.exploration import Exploration
from mdpkit.language.building.keysets import positions, union
from mdpkit.language.building.labels import spelled
from mdpkit.language.building.pieces import Piece
from mdpkit.language.building.steps import blame_assignment
from mdpkit.language.running import budget
from mdpkit.language.running.faults import Fault
from mdpkit.language.running.space import Keys
from mdpkit.language.running.values import is_name
from mdpkit.language.running.world import World

_MOST_FINDINGS = 10
_LONGEST_WAY = 8


def error_of(exploration: Exploration, start: Keys, objective: str) -> ModelError:
    """One finding for each fault in the text, in the state nearest to the start that has it."""
    expanders = exploration.expanders
    ways = _Ways(exploration.pieces, expanders[0].world, start)
    nearest: dict[object, tuple[int, Faulty]] = {}
    for each in exploration.faulty:
        ranks = ways.ranks[positions(ways.keys, each.keys)]
        best = int(ranks.argmin())
        kind = each.fault and (each.fault.variable or (each.fault.at, each.fault.message))
        if kind not in nearest or ranks[best] < nearest[kind][0]:
            nearest[kind] = int(ranks[best]), each._replace(keys=each.keys[best : best + 1])
    findings = []
    for _, each in sorted(nearest.values(), key=lambda found: found[0])[:_MOST_FINDINGS]:
        expander = next(expander for expander in expanders if expander.world is each.world)
        notes = list(ways.notes(each.keys))
        if expander is not expanders[0]:
            notes.append("in the world that an `after` line makes")
        findings.append(_finding(expander, each, notes, objective))
    return ModelError(*findings)


def _finding(expander: Expander, faulty: Faulty, notes: list[str], objective: str) -> Diagnostic:
    world, keys, action, fault = faulty
    if fault is None:
        return _no_action(world, keys, notes)
    # The batch told only that this state has the fault; alone, it also tells with which values.
    rows = expander.rows(keys)
    try:
        with budget.fresh():
            if action is None:
                expander.split_terminal(rows)
            else:
                blame_assignment(lambda watch: expander.moves(action, rows, watch))
    except Fault as alone:
        fault = alone
    if fault.variable:
        fault.help = _domain_help(world.program, fault, action, objective)
    return world.explain(fault, *world.space.whereabouts(keys[0], fault.label), *notes)


def _domain_help(program: core.Program, fault: Fault, action: int | None, objective: str) -> str:
    name = fault.variable
    if fault.values[1].dtype.kind == "u":
        if not is_name(fault.values[1]):
            return f"a number does not stand for a name; pick one, as in `{name} = [a, b][k]`"
        return f"add that value to the set of `{name}`, or assign another"
    if objective == "horizon":
        mend = f"a counter needs `terminal when {name} == ...`"
        return f"the horizon does not bound the states: {mend}"
    if action is not None and program.actions[action].choices:
        return f"limit the action's arguments, or bound `{name}` with `min` or `max`"
    return f"limit the action with `when`, or bound `{name}` with `min` or `max`"


def _no_action(world: World, keys: Keys, notes: list[str]) -> Diagnostic:
    program = world.program
    if program.table:
        return _no_row(world, program.table, keys, notes)
    if not program.actions:
        mend = "add one, such as `action wait { }`" + ", or `moves up, down`" * bool(program.grid)
        return program.at.finding("this model has no action", help=mend)
    action, state = program.actions[0], world.space.describe(keys[0])
    mend = "allow an action there, or end the play with `terminal when`"
    message = f"no action is allowed in state {state}, which is not terminal"
    return (action.guard or action).at.finding(message, *notes, help=mend)


def _no_row(world: World, table: core.Table, keys: Keys, notes: list[str]) -> Diagnostic:
    declared = next(variable for variable in world.program.variables if variable.name == "state")
    names = [str(name) for name in world.python(world.value(declared.domain))]
    code = int(world.space.variables["state"].codes_in(keys)[0])
    name, at = names.pop(code), table.mentions[code]
    ending = f"terminal {name}" if at.source is world.program.at.source else f"{name},-,{name}"
    if hint := None if name.isdecimal() else did_you_mean(name, names):
        notes = [*notes, hint]
    mend = f"give it a row, or end the play there with the row `{ending}`"
    return at.finding(f"the state `{name}` has no row, and is not terminal", *notes, help=mend)


class _Ways:
    """Shortest ways from the start. `ranks` orders the states `keys` by their distance."""

    def __init__(self, worlds: Sequence[list[Piece]], world: World, start: Keys) -> None:
        self._world = world
        self.keys = union(k for each in worlds for p in each for k in (p.keys, p.successors))
        with world.running():
            self._wholes = [assemble(self.keys, pieces) for pieces in worlds]
            self._labels = [list(spelled(world.program, whole.labels)) for whole in self._wholes]
        sources = positions(self.keys, start)
        order, self._before = graph.search(self.keys, [[w] for w in self._wholes], sources)
        self.ranks: Ints = np.arange(len(self.keys)) + len(self.keys)
        self.ranks[order] = np.arange(len(order))

    def notes(self, keys: Keys) -> Iterator[str]:
        path = [int(positions(self.keys, keys)[0])]
        if self.ranks[path[0]] >= len(self.keys):
            whole = "cell of a grid" if self._world.program.grid else "state of a table"
            yield f"the start does not lead there, but play may begin in every {whole}"
            return
        while self._before[path[-1]] < len(self.keys):
            path.append(int(self._before[path[-1]]))
        steps = list(pairwise(reversed(path)))
        if not steps:
            yield from ["play can start there"] * bool(self._world.space.variables)
        elif len(steps) <= _LONGEST_WAY:
            yield f"reached by: {self._walk(steps)}"
        else:
            skipped = f"... {len(steps) - 6:,} more steps ..."
            yield f"reached by: {self._walk(steps[:3])} {skipped} {self._walk(steps[-3:])}"

    def _walk(self, steps: Sequence[tuple[int, int]]) -> str:
        describe = self._world.space.describe
        hops = (f" {self._action(*step)} -> {describe(self.keys[step[1]])}" for step in steps)
        return describe(self.keys[steps[0][0]]) + "".join(hops)

    def _action(self, state: int, following: int) -> str:
        return next(
            labels[int(whole.codes[pair])][0]
            for whole, labels in zip(self._wholes, self._labels, strict=True)
            for pair in range(whole.offsets[state], whole.offsets[state + 1])
            if following in whole.targets[whole.indptr[pair] : whole.indptr[pair + 1]]
        )
