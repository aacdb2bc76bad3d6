"""Where play starts, and the further states that a grid or a table puts into the model."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from mdpkit import limits
from mdpkit.core.grouping import factorize
from mdpkit.core.types import Floats
from mdpkit.language import program as core
from mdpkit.language.evaluation.evaluate import evaluate
from mdpkit.language.evaluation.execute import Ledger
from mdpkit.language.evaluation.faults import Fault
from mdpkit.language.evaluation.rows import Rows
from mdpkit.language.evaluation.space import Keys
from mdpkit.language.evaluation.values import Value
from mdpkit.language.evaluation.world import World
from mdpkit.language.exploration.expansion import terminal_mask
from mdpkit.language.exploration.keysets import union
from mdpkit.language.exploration.steps import KEY, blame_assignment, take_step
from mdpkit.language.lowering.liveness import needed

Options: TypeAlias = dict[str, "Keys | range"]
"""What the initial values of each variable add to a key. On a grid, `row` stands for `col` too."""


class StartDistribution(NamedTuple):
    """The start distribution, and the `roots`: all states that the search sets out from."""

    keys: Keys
    probabilities: Floats
    roots: Keys


def start_of(world: World) -> StartDistribution:
    program = world.program
    everywhere = _options(world)
    roots = _combinations(world, everywhere)
    marked = _marked(world)
    keys = _combinations(world, everywhere | marked) if marked else roots
    if program.grid:
        roots = _off_walls(world, program.grid, roots)
        if "row" not in marked:
            keys = _off_walls(world, program.grid, keys) if marked else roots
        if not len(keys):
            raise program.variables[0].at.error("this map has no free cell")
    unset = {v.name for v in program.variables if v.initial is None and v.name in everywhere}
    if unset - set(marked):
        goes_on = ~world.over(keys, partial(terminal_mask, program.terminal))
        keys = keys[goes_on] if goes_on.any() else keys
    probabilities = np.ones(len(keys))
    if program.table and program.table.start is not None:
        probabilities = program.table.start[world.space.variables["state"].codes_in(keys)]
    if program.start:
        keys, probabilities = _after_start(world, program.start, keys, probabilities)
    roots = union([keys, roots]) if program.grid or program.table else keys
    return StartDistribution(keys, probabilities / probabilities.sum(), roots)


def _options(world: World) -> Options:
    program, space = world.program, world.space
    options: Options = {}
    for declared in program.variables:
        variable = space.variables[declared.name]
        options[declared.name] = (
            world.value(declared.initial, partial(_key_of, world, declared.name))
            if declared.initial
            else range(0, variable.size * variable.stride, variable.stride)
        )
    if program.grid:
        del options["col"]
        options["row"] = _cells(world, program.grid, "#", invert=True)
    elif (start := program.start) and not program.table:
        # If `start { }` overwrites all that is left open, one initial state is as good as all.
        unset = {name for name, keys in options.items() if isinstance(keys, range)}
        if unset <= start.writes - needed(start.certain + start.random, start.writes):
            options |= dict.fromkeys(unset, range(1))
    return options


def _marked(world: World) -> Options:
    """The starts that an `S` on the map, or a `start` row of the table, names."""
    program, space = world.program, world.space
    marked: Options = {}
    if program.grid and len(cells := _cells(world, program.grid, program.grid.starts)):
        marked["row"] = cells
    if program.table and program.table.start is not None:
        codes = np.flatnonzero(program.table.start)
        marked["state"] = space.keys(codes) * space.variables["state"].stride
    return marked


def _key_of(world: World, name: str, value: Value) -> Keys:
    space = world.space
    try:
        return space.keys([space.encode({name: space.variables[name].accept(value)}, [name])])
    except Fault as fault:
        fault.message = fault.message.replace("would become", "starts at")
        raise


def _cells(world: World, grid: core.Grid, characters: str, invert: bool = False) -> Keys:
    codes = [ord(character) for character in characters]
    cells = np.flatnonzero(np.isin(world.value(grid.board).cells, codes, invert=invert))
    return world.space.keys(cells) * world.space.variables["col"].stride


def _off_walls(world: World, grid: core.Grid, keys: Keys) -> Keys:
    return np.compress(~world.over(keys, partial(evaluate, grid.barred)), keys)


def _combinations(world: World, options: Options) -> Keys:
    """All sums of one key for each variable, in order."""
    sizes = {n: k.stop // k.step if isinstance(k, range) else len(k) for n, k in options.items()}
    if math.prod(sizes.values()) > limits.STATES.value:
        widest = max(world.program.variables, key=lambda variable: sizes.get(variable.name, 0))
        note = "a variable without `= ...` starts at each of its values"
        raise limits.STATES.error("the model", widest.at.span, (note,))
    keys = world.space.keys([0])
    for name, each in options.items():
        if isinstance(each, range):
            each = world.space.keys(np.arange(sizes[name])) * each.step
        keys = np.add.outer(keys, each).ravel()
    return keys


def _after_start(world: World, step: core.Step, keys: Keys, weights: Floats) -> tuple[Keys, Floats]:
    def run(rows: Rows, part: slice) -> tuple[Keys, Floats]:
        rows = rows.bind({KEY: keys[part]})
        draws = blame_assignment(lambda watch: take_step(step, rows, Ledger(watch=watch))).draws
        return draws.targets, draws.probabilities * np.repeat(weights[part], draws.lengths)

    targets, probabilities = zip(*world.in_batches(keys, run), strict=True)
    reached, numbers = factorize(np.concatenate(targets))
    return reached, np.bincount(numbers, np.concatenate(probabilities)).astype(np.float64)
