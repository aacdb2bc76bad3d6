"""This module reports a fault with its state, its action and a shortest path to that state."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import scipy.sparse as sp

from mdpkit.core.factored import FactoredTransitions
from mdpkit.core.paths import ShortestPaths
from mdpkit.core.rows import offsets_of, owners
from mdpkit.core.stages import csr
from mdpkit.core.transitions import FlatTransitions, Transitions
from mdpkit.core.types import Ints, Mask
from mdpkit.errors import Diagnostic, ModelError, did_you_mean
from mdpkit.language import program as core
from mdpkit.language.evaluation import budget
from mdpkit.language.evaluation.budget import TooLarge
from mdpkit.language.evaluation.execute import Ledger, Watcher
from mdpkit.language.evaluation.faults import Fault
from mdpkit.language.evaluation.space import Keys
from mdpkit.language.evaluation.values import is_name
from mdpkit.language.evaluation.world import World
from mdpkit.language.exploration.assembly import assemble
from mdpkit.language.exploration.expansion import Faulty
from mdpkit.language.exploration.factoring import Factored, FactoredSearch, UnknownFault
from mdpkit.language.exploration.keysets import positions, union
from mdpkit.language.exploration.labels import spell_all
from mdpkit.language.exploration.pieces import FlatExpander, Piece
from mdpkit.language.exploration.search import Exploration
from mdpkit.language.exploration.steps import blame_assignment

_MOST_FINDINGS = 10


def error_of(search: Exploration | FactoredSearch, start: Keys, objective: str) -> ModelError:
    """Return a finding for each fault in the text, in the state nearest the start that has it."""
    routes = _Routes(search, start)
    nearest: dict[object, tuple[tuple[float, int, int], Faulty]] = {}
    for each in search.faulty:
        distances = routes.paths.distances[positions(routes.keys, each.keys)]
        best = int(distances.argmin())
        kind = each.fault and (each.fault.variable or (each.fault.at, each.fault.message))
        rank = distances[best], each.keys[best], each.action or 0
        if kind not in nearest or rank < nearest[kind][0]:
            nearest[kind] = rank, each._replace(keys=each.keys[best : best + 1])
    findings: dict[object, Diagnostic] = {}
    for _, each in sorted(nearest.values(), key=lambda found: found[0])[:_MOST_FINDINGS]:
        notes = list(routes.notes(each.keys))
        if each.world is not search.expanders[0].world:
            notes.append("in the world that an `after` line makes")
        finding = _finding(search, each, notes, objective)
        findings.setdefault((finding.span, finding.message), finding)
    return ModelError(*findings.values())


def _finding(
    search: Exploration | FactoredSearch, faulty: Faulty, notes: list[str], objective: str
) -> Diagnostic:
    world, keys, action, fault = faulty
    if fault is None:
        return _no_action(world, keys, notes)

    def run_flat(watch: Watcher) -> None:
        expander = FlatExpander(world, search.expanders[0].terminal, Ledger(watch=watch))
        rows = expander.rows(keys)
        expander.ends(rows) if action is None else expander.run_action(action, rows)

    # The batch told only that this state has the fault; alone, it also tells with which values.
    try:
        with suppress(TooLarge), budget.fresh(divisible=isinstance(fault, UnknownFault)):
            blame_assignment(run_flat)
        if isinstance(fault, UnknownFault) and isinstance(search, FactoredSearch):
            _raise_stage_fault(next(m for m in search.models if m.world is world), keys, action)
    except Fault as alone:
        fault = alone
    if fault.variable:
        fault.help = _domain_help(world.program, fault, action, objective)
    return world.explain(fault, *world.space.whereabouts(keys[0], fault.label), *notes)


def _raise_stage_fault(model: Factored, keys: Keys, action: int | None) -> None:
    state = int(positions(model.keys, keys)[0])
    pairs = np.arange(model.offsets[state], model.offsets[state + 1])
    pairs = pairs[np.asarray(model.faulty_pairs)[pairs]]
    pair = int(pairs[model.actions_of(model.codes[pairs]) == action][0])
    try:
        with budget.fresh():
            model.raise_fault(pair)
    except Fault as fault:
        fault.label = _labels(model.world, model)[model.codes[pair]]
        raise


def _domain_help(program: core.Program, fault: Fault, action: int | None, objective: str) -> str:
    name = fault.variable
    if fault.values[1].dtype.kind == "u":
        if not is_name(fault.values[1]):
            return f"a number does not stand for a name; pick one, as in `{name} = [a, b][k]`"
        return f"add that value to the set of `{name}`, or assign another"
    if fault.values[1].dtype.kind == "f":
        return f"assign an item of the list, or draw onto it, as in `{name} ~ normal(mean, sd)`"
    if objective == "horizon":
        hint = f"a counter needs `terminal when {name} == ...`"
        return f"the horizon does not bound the states: {hint}"
    if action is not None and program.actions[action].choices:
        return f"limit the action's arguments, or bound `{name}` with `min` or `max`"
    return f"limit the action with `when`, or bound `{name}` with `min` or `max`"


def _no_action(world: World, keys: Keys, notes: list[str]) -> Diagnostic:
    program = world.program
    if program.table:
        return _no_row(world, program.table, keys, notes)
    if not program.actions:
        hint = "add one, such as `action wait { }`" + ", or `moves up, down`" * bool(program.grid)
        return program.at.finding("this model has no action", help=hint)
    action, state = program.actions[0], world.space.describe(keys[0])
    hint = "allow an action there, or end the play with `terminal when`"
    message = f"no action is allowed in state {state}, which is not terminal"
    return (action.guard or action).at.finding(message, *notes, help=hint)


def _no_row(world: World, table: core.Table, keys: Keys, notes: list[str]) -> Diagnostic:
    declared = next(variable for variable in world.program.variables if variable.name == "state")
    names = [str(name) for name in world.python(world.value(declared.domain))]
    code = int(world.space.variables["state"].codes_in(keys)[0])
    name, at = names.pop(code), table.mentions[code]
    ending = f"terminal {name}" if at.source is world.program.at.source else f"{name},-,{name}"
    if guess := None if name.isdecimal() else did_you_mean(name, names):
        notes = [*notes, guess]
    hint = f"give it a row, or end the play there with the row `{ending}`"
    return at.finding(f"the state `{name}` has no row, and is not terminal", *notes, help=hint)


class _Routes:
    """Shortest paths from the start among the states `keys`, by the pairs of any world."""

    def __init__(self, search: Exploration | FactoredSearch, start: Keys) -> None:
        self._world = world = search.expanders[0].world
        models: Sequence[Piece | Factored]
        operator: Transitions
        if isinstance(search, FactoredSearch):
            models = search.models
            self.keys = union(model.successors for model in models)
            operator = FactoredTransitions.stacked([m.operator(self.keys) for m in search.models])
        else:
            self.keys = union(
                k for each in search.pieces for p in each for k in (p[0], p.successors)
            )
            with world.running():
                models = wholes = [assemble(self.keys, pieces) for pieces in search.pieces]
            matrices = [csr(w.probabilities, w.targets, w.indptr, len(self.keys)) for w in wholes]
            operator = FlatTransitions(sp.vstack(matrices, "csr"))
        states = np.concatenate([positions(self.keys, m.keys)[owners(m.offsets)] for m in models])
        pairs = np.flatnonzero(np.concatenate([_sound_pairs(model) for model in models]))
        pairs = pairs[np.argsort(states[pairs], kind="stable")]
        offsets = offsets_of(np.bincount(states[pairs], minlength=len(self.keys)))
        self.paths = ShortestPaths(operator.restrict(pairs), offsets, positions(self.keys, start))
        self._label: Callable[[int], str] = partial(_label, world, models, pairs)

    def notes(self, keys: Keys) -> Iterator[str]:
        space, path = self._world.space, self.paths.to(int(positions(self.keys, keys)[0]))
        if path is None:
            whole = "cell of a grid" if self._world.program.grid else "state of a table"
            yield f"the start does not lead there, but play may begin in every {whole}"
        elif path.pairs:
            yield f"reached by: {path.describe(lambda s: space.state(self.keys[s]), self._label)}"
        elif space.variables:
            yield "play can start there"


def _sound_pairs(model: Piece | Factored) -> Mask:
    faulty = model.faulty_pairs if isinstance(model, Factored) else None
    return np.ones(len(model.codes), bool) if faulty is None else ~faulty


def _labels(world: World, model: Piece | Factored) -> list[str]:
    with world.running():
        return spell_all(world.program, model.labels).labels


def _label(world: World, models: Sequence[Piece | Factored], pairs: Ints, number: int) -> str:
    pair = int(pairs[number])
    for model in models:
        if pair < len(model.codes):
            break
        pair -= len(model.codes)
    return _labels(world, model)[int(model.codes[pair])]
