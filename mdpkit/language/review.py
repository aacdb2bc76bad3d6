"""This module warns of what is allowed but probably not meant: dead ends, traps, idle parts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from mdpkit.core.dead_ends import absorbing, dead_ends
from mdpkit.core.mdp import MDP
from mdpkit.core.paths import ShortestPaths
from mdpkit.core.transitions import FlatTransitions, Transitions
from mdpkit.core.types import Ints, Mask
from mdpkit.errors import Diagnostic, ModelError, listed
from mdpkit.language import program as core
from mdpkit.language.evaluation.arithmetic import number
from mdpkit.language.evaluation.evaluate import evaluate_as
from mdpkit.language.evaluation.rows import Rows
from mdpkit.language.evaluation.world import World
from mdpkit.language.exploration.expansion import terminal_mask


def review(mdp: MDP, world: World | None = None) -> list[Diagnostic]:
    """Return warnings about a model and, if it was compiled from a `world`, about its text."""
    findings = list(_endless_states(mdp))
    if world:
        models = [mdp, *(change.world for change in mdp.changes)]
        findings += _idle_actions(world.program, models)
        findings += _idle_tiles(world.program, models)
        findings += _idle_parameters(world.program)
    return findings


def without_effect(mdp: MDP, world: World, objective: core.Objective) -> Iterator[Diagnostic]:
    """Yield a warning about each part that should decide the values, and does nothing."""
    until = objective.arguments.get("until")
    # `until` may end the play before any of the model's own tests is met.
    yield from _unmet_tests(mdp, world, (until,) if until else world.program.terminal)
    yield from unpaid_final(mdp, world, objective, lambda: world.rows_of(mdp.names))


def uncounted_measures(table: core.Table, objective: core.Objective) -> Iterator[Diagnostic]:
    """Yield a warning if a table's file has columns of numbers that the objective does not name."""
    named = {*objective.weights, *(constraint.name for constraint in objective.constraints)}
    if unused := [name for name in table.measures if name not in named]:
        names, file = ", ".join(f"`{name}`" for name in unused), table.mentions[0].source.path
        message = f"measured, but not counted by the objective: {names} in {Path(file).name}"
        hint = f"to count a measure, name it, as in `maximize total(reward={unused[0]})`"
        yield Diagnostic(message, help=hint)


def unpaid_final(
    mdp: MDP, world: World, objective: core.Objective, states: Callable[[], Rows]
) -> Iterator[Diagnostic]:
    """Yield a warning if `final` is 0 but in terminal states, which never get it."""
    final, paid = objective.arguments.get("final"), mdp.objective.final
    terminal = np.flatnonzero(mdp.terminal[: mdp.names.end])
    if final is None or paid is None or paid.any() or not len(terminal):
        return
    with suppress(ModelError), world.running():
        if not np.any(evaluate_as(number, final, states().take(terminal))):
            return
    reach = f"reach({objective.written}, within={mdp.objective.steps})"
    hint = f"earn it in the step that ends the play; for its probability, write `{reach}`"
    message = "`final` can never pay: it is 0 except in terminal states, which are worth 0"
    yield final.at.finding(message, help=hint)


def _unmet_tests(mdp: MDP, world: World, tests: Sequence[core.Expression]) -> Iterator[Diagnostic]:
    """Yield a warning about each terminal test that holds in no state."""
    terminal = np.flatnonzero(mdp.terminal[: mdp.names.end])
    for test in tests:
        is_met = len(terminal) > 0
        if is_met and any(other is not test for other in world.program.terminal):
            # A test may be undefined in a state that an earlier one has ended.
            with suppress(ModelError), world.running():
                is_met = bool(terminal_mask((test,), world.rows_of(mdp.names).take(terminal)).any())
        if not is_met:
            yield test.at.finding("no state meets this test, so it ends no episode")


def _search(operator: Transitions, offsets: Ints, sources: Mask) -> Mask:
    if not sources.any():
        return sources
    return np.isfinite(ShortestPaths(operator, offsets, np.flatnonzero(sources)).distances)


def _reached(models: Sequence[MDP], sources: Mask) -> Mask:
    """Return the states that `sources` lead to, by the actions of any of the `models`."""
    while True:
        found = [_search(mdp.operator, mdp.offsets, sources) for mdp in models]
        sources = np.any(found, axis=0)
        if all(np.array_equal(each, sources) for each in found):
            return sources  # type: ignore[no-any-return]


def _reaching(mdp: MDP, targets: Mask) -> Mask:
    """Return the states that can lead to `targets`."""
    if mdp.operator.is_flat:
        matrix, size = mdp.transitions, mdp.n_states
        edges = matrix.data, matrix.indices, matrix.indptr[mdp.offsets]
        backwards = sp.csc_array(edges, (size, size)).tocsr()
        return _search(FlatTransitions(backwards), np.arange(size + 1), targets)
    reached = frontier = targets
    while frontier.any() and not reached.all():
        entering = np.logical_or.reduceat(mdp.operator.entering(frontier), mdp.offsets[:-1])
        reached, frontier = reached | entering, entering & ~reached
    return reached


def _endless_states(mdp: MDP) -> Iterator[Diagnostic]:
    ends, stuck, dead = mdp.ends, absorbing(mdp), dead_ends(mdp)
    if dead.any():
        message = f"{_count(dead)} a dead end: no action leads anywhere else"
        hint = "if play should end there, make it terminal"
        yield Diagnostic(message, notes=(_examples(mdp, dead),), help=hint)
    if ends.any() or mdp.objective.is_total or mdp.objective.is_probability:
        trapped = ~_reaching(mdp, ends | (stuck & ~dead)) & ~stuck
        if trapped.any():
            message = f"{_count(trapped)} in a trap: whatever the actions, play never ends"
            yield Diagnostic(message, notes=(_examples(mdp, trapped),))


def _count(mask: Mask) -> str:
    count = np.count_nonzero(mask)
    return "1 state is" if count == 1 else f"each of {count:,} states is"


def _examples(mdp: MDP, mask: Mask) -> str:
    return listed([mdp.names.describe(state) for state in np.flatnonzero(mask)[:4].tolist()], 3)


def _idle_actions(program: core.Program, worlds: list[MDP]) -> Iterator[Diagnostic]:
    used = {label.partition("(")[0] for mdp in worlds for label in mdp.names.action_labels}
    for action in program.actions:
        if action.name and action.name not in used:
            yield action.at.finding(f"the action `{action.name}` is not allowed in any state")


def _idle_tiles(program: core.Program, worlds: list[MDP]) -> Iterator[Diagnostic]:
    mdp = worlds[0]
    if program.grid is None or mdp.grid is None:
        return
    reached = _reached(worlds, mdp.start > 0)[: mdp.names.end]
    row, col = (variable.codes[reached] for variable in mdp.names.variables[:2])
    # Nobody stays on a wall, or on a tile whose body jumps away, so a tile counts if it is near.
    near = np.zeros(np.add(mdp.grid.cells.shape, 2), bool)
    for down, right in np.ndindex(3, 3):
        near[row + down, col + right] = True
    for character, at in program.grid.tiles.items():
        marked = mdp.grid.cells == character
        if not marked.any():
            yield at.finding(f"no cell of the map is marked `{character}`")
        elif not (marked & near[1:-1, 1:-1]).any():
            yield at.finding(f"the start does not lead to any cell marked `{character}`")


def _idle_parameters(program: core.Program) -> Iterator[Diagnostic]:
    meaning = program._replace(parameters={}, assumptions=(), properties=(), symbols=())
    used = core.constants_in([meaning])
    for name, (constant, _) in program.parameters.items():
        if constant not in used:
            yield constant.at.finding(f"the parameter `{name}` changes nothing in the model")
