"""Where play starts, and the further states that a grid or a table puts into the model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mdpkit import limits
from mdpkit.core.types import Floats
from mdpkit.language import program as core
from mdpkit.language.building.expansion import terminal_mask
from mdpkit.language.building.keysets import union
from mdpkit.language.building.reports import blame_assignment
from mdpkit.language.building.steps import KEY, take_step
from mdpkit.language.lowering.liveness import needed
from mdpkit.language.running.evaluate import evaluate
from mdpkit.language.running.faults import Fault
from mdpkit.language.running.grouping import factorize
from mdpkit.language.running.space import Keys
from mdpkit.language.running.values import Value, spread
from mdpkit.language.running.world import World

_BATCH = 1 << 16


class Start(NamedTuple):
    """The start distribution, and the `roots`: all states that the search sets out from."""

    keys: Keys
    chances: Floats
    roots: Keys


def start_of(world: World) -> Start:
    program, space = world.program, world.space
    variables = program.variables[2:] if program.grid else program.variables
    free = {v.name for v in variables if v.initial is None and v.starts is None}
    if program.start and not (program.grid or program.table) and _overwrites(program.start, free):
        free = set()
    chosen = [_initial(world, variable, variable.name in free) for variable in variables]
    everywhere = [
        _initial(world, v._replace(starts=None), True) if v.starts else part
        for v, part in zip(variables, chosen, strict=True)
    ]
    roots, is_open = None, bool(free)
    if program.grid:
        cells = world.value(program.grid.board).cells.ravel()
        stride = space.variables["col"].stride
        floor, marked = (
            space.keys(np.flatnonzero(m)) * stride for m in (cells != ord("#"), cells == ord("S"))
        )
        roots = _standable(world, program.grid, _product(world, [floor, *everywhere]))
        keys = _product(world, [marked if len(marked) else floor, *chosen])
        if not len(marked):
            keys, is_open = _standable(world, program.grid, keys) if program.table else roots, True
    else:
        keys = _product(world, chosen)
        roots = _product(world, everywhere) if program.table else None
    if not len(keys):
        raise program.variables[0].at.error("this map has no free cell")
    if is_open and program.terminal:
        goes_on = ~world.over(keys, lambda rows: terminal_mask(program.terminal, rows))
        keys = keys[goes_on] if goes_on.any() else keys
    chances = np.full(len(keys), 1 / len(keys))
    if program.start:
        keys, chances = _after_start(world, program.start, keys)
    return Start(keys, chances, keys if roots is None else union([keys, roots]))


def _overwrites(start: core.Step, variables: set[str]) -> bool:
    """Does `start { }` make their initial values irrelevant?"""
    return variables <= start.writes - needed(start.certain + start.random, start.writes)


def _initial(world: World, declared: core.Variable, is_free: bool) -> Keys | range:
    """What a variable's initial values add to a key."""
    space, variable = world.space, world.space.variables[declared.name]

    def encoded(value: Value) -> Keys:
        try:
            return np.atleast_1d(
                space.keys(space.encode({variable.name: variable.accept(value)}, [variable.name]))
            )
        except Fault as fault:
            fault.message = fault.message.replace("would become", "starts at")
            raise

    if declared.starts:
        return world.value(declared.starts, lambda items: encoded(spread(items, 1)[1]))
    if declared.initial:
        return world.value(declared.initial, encoded)
    return range(0, (variable.size if is_free else 1) * variable.stride, variable.stride)


def _product(world: World, parts: Sequence[Keys | range]) -> Keys:
    """All sums of one key from each part, in order."""
    sizes = [part.stop // part.step if isinstance(part, range) else len(part) for part in parts]
    if math.prod(sizes) > limits.STATES.value:
        note = "a variable without `= ...` starts at each of its values"
        widest = world.program.variables[sizes.index(max(sizes)) - len(sizes)]
        raise limits.STATES.error("the model", widest.at.span, (note,))
    keys = world.space.keys([0])
    for part, size in zip(parts, sizes, strict=True):
        added = world.space.keys(np.arange(size)) * part.step if isinstance(part, range) else part
        keys = np.add.outer(keys, added).ravel()
    return keys


def _standable(world: World, grid: core.Grid, keys: Keys) -> Keys:
    return keys[~world.over(keys, lambda rows: evaluate(grid.barred, rows))]


def _after_start(world: World, step: core.Step, initial: Keys) -> tuple[Keys, Floats]:
    targets, chances = [], []
    at = (step.certain + step.random)[0].at if step.certain + step.random else world.program.at
    for first in range(0, len(initial), _BATCH):
        batch = initial[first : first + _BATCH]
        with world.running(batch):
            rows = world.rows(batch).bind({KEY: batch})
            stepped = blame_assignment(
                lambda watch, rows=rows: take_step(at, step, rows, watch=watch)
            )
        shares = np.bincount(stepped.draws) / len(initial)
        targets.append(stepped.targets)
        chances.append(stepped.chances * np.repeat(shares, stepped.lengths))
    keys, numbers = factorize(np.concatenate(targets))
    totals = np.bincount(numbers, np.concatenate(chances))
    return keys, totals / totals.sum()
