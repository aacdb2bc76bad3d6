"""This module lowers a grid to two variables, a constant board, and statements that read it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from pathlib import Path

import numpy as np

from mdpkit.core.grid import Grid
from mdpkit.core.source import Place, Source
from mdpkit.errors import warn
from mdpkit.language import program as core
from mdpkit.language.evaluation.board import OFF_MAP, Board
from mdpkit.language.lowering.scope import Locals, Lowerer
from mdpkit.language.program import apply, literal
from mdpkit.language.syntax import maps, tree

_LANDED = "#landed"
"""The slot of the cell that `goto` last jumped to in this step."""


class GridLowering:
    """Lowers all that looks at one map or moves on it."""

    def __init__(
        self, expressions: Lowerer, grid: tree.Grid, tiles: Sequence[tree.Tile], folder: Path
    ) -> None:
        self._expressions = expressions
        self._scope = expressions.scope
        self._tiles = tiles
        self._scale = grid.scale
        self._at = at = grid.at
        self._row, self._col = core.Slot(at, "row"), core.Slot(at, "col")
        walls = "#" + "".join(marks.text for marks in _always("wall", tiles))
        drawn = _read(grid, tiles, walls, folder)
        self._has_thin_walls = grid.has_thin_walls
        self._forbids_corner_cutting = drawn.is_moving_ai
        self._present = {chr(code) for code in np.flatnonzero(np.bincount(drawn.cells.ravel()))}
        self._declared = {c: tile.characters.at for tile in tiles for c in tile.characters.text}
        self._known = {*self._declared, *".#", *" " * grid.has_thin_walls}
        for character in sorted(self._present - self._known - {"S"}):
            message = f"the map has `{character}`, but no `tile` says what it is"
            self._scope.report(drawn.find(character), message, _tile_hint(drawn, character))
        starts = "".join(map(self._check_free, _always("start", tiles)))
        # On a MovingAI map, `S` is a swamp.
        self._starts = starts or "S" * (not drawn.is_moving_ai)
        cells = drawn.cells.view("U1")
        self._drawn = Board(Grid(cells, {}, walls, self._starts, drawn.thin_walls))

    def _check_free(self, marks: tree.Quoted) -> str:
        """Return the characters of cells on which play starts or lands."""
        self._check(marks, self._present)
        if "#" in marks.text:
            self._scope.report(marks.at, "nobody can stand on a wall")
        return marks.text

    def within(self, expressions: Lowerer) -> GridLowering:
        """Return a copy that lowers with other `expressions`."""
        other = copy(self)
        other._expressions, other._scope = expressions, expressions.scope
        return other

    def variables(self) -> Iterator[core.Variable]:
        at = self._at
        for name, extent in ("row", "height"), ("col", "width"):
            last = apply(at, "+", apply(at, extent, self.board()), literal(at, -1))
            yield core.Variable(at, name, apply(at, "..", literal(at, 0), last))

    def summary(self) -> core.Grid:
        """Return what the program keeps of the grid."""
        barred = self._barred(self._tile(self._at, self._row, self._col))
        return core.Grid(self.board(), barred, self._declared, self._starts)

    def board(self, use: tree.Name | None = None) -> core.Expression:
        """Return the expression of the map at its scale. `use` is the name that asks for it."""
        drawn = core.Literal(self._at, self._drawn)
        if (scale := self._scale) is None:
            return drawn

        def lower() -> core.Expression:
            return apply(scale.at, "board", drawn, self._expressions.constant(scale, "the scale"))

        return self._expressions.once("board", use or tree.Name(scale.at, "scale"), lower) or drawn

    # Looking

    def test(self, call: tree.Call, names: Locals) -> core.Expression:
        """Lower `at("X")`, `at("X", r, c)` or `blocked(d)`."""
        at, lower = call.at, self._expressions.lower
        if call.name.text == "blocked":
            if not (given := self._scope.match(call, ["direction"])):
                return literal(at, False)
            way = lower(given["direction"], names)
            return self._blocked(at, way, *self._neighbour(at, way))
        signature = ["tile"] if len(call.arguments) < 2 else ["tile", "row", "col"]
        if not (given := self._scope.match(call, signature)):
            return literal(at, False)
        marks, *cell = given.values()
        if not isinstance(marks, tree.Quoted):
            return self._scope.report(marks.at, 'expected a tile in quotes, as in `at("G")`')
        self._check(marks, self._present | self._known)
        row, col = [lower(each, names) for each in cell] or (self._row, self._col)
        return _is_one_of(self._tile(at, row, col), marks.text)

    def terminal(self) -> Iterator[core.Expression]:
        """Yield a terminal test for each terminal tile that is on the map."""
        here = self._tile(self._at, self._row, self._col)
        for characters, condition in self._traits("terminal"):
            if not self._present.isdisjoint(characters):
                yield _conjoined(_is_one_of(here, characters), condition)

    def _tile(self, at: Place, row: core.Expression, col: core.Expression) -> core.Expression:
        return apply(at, "tile", self.board(), row, col)

    def _neighbour(
        self, at: Place, way: core.Expression
    ) -> tuple[core.Expression, core.Expression]:
        row = apply(at, "+", self._row, apply(at, "drow", way))
        return row, apply(at, "+", self._col, apply(at, "dcol", way))

    def _barred(self, tile: core.Expression) -> core.Expression:
        """Return whether this tile is a wall now, or off the map."""
        always = _is_one_of(tile, self._drawn.grid.walls + chr(OFF_MAP))
        walls = self._traits("wall", tile.at)
        doors = (
            _conjoined(_is_one_of(tile, characters), test) for characters, test in walls if test
        )
        return core.Logic(tile.at, "or", (always, *doors))

    def _blocked(
        self, at: Place, way: core.Expression, row: core.Expression, col: core.Expression
    ) -> core.Expression:
        """Return whether a move this `way`, to the neighbour (`row`, `col`), fails."""
        if self._has_thin_walls:
            return self._barred(apply(at, "tile", self.board(), self._row, self._col, way))
        ahead = self._barred(self._tile(at, row, col))
        if not self._forbids_corner_cutting:
            return ahead
        is_diagonal = apply(at, "!=", row, self._row), apply(at, "!=", col, self._col)
        beside = self._tile(at, row, self._col), self._tile(at, self._row, col)
        corner = core.Logic(at, "or", tuple(map(self._barred, beside)))
        return core.Logic(at, "or", (ahead, core.Logic(at, "and", (*is_diagonal, corner))))

    def _traits(
        self, word: str, use: Place | None = None
    ) -> list[tuple[str, core.Expression | None]]:
        def lower() -> list[tuple[str, core.Expression | None]]:
            return [
                (tile.characters.text, self._expressions.lower(test, {}) if test else None)
                for tile in self._tiles
                for _, trait, test in tile.traits
                if trait == word
            ]

        return self._expressions.once(word, tree.Name(use or self._at, word), lower) or []

    def _check(self, marks: tree.Quoted, known: set[str]) -> None:
        for character in marks.text or " ":
            if character not in known:
                self._scope.report(marks.at, f"no cell of the map is marked `{character}`")

    # Moving

    def move(self, at: Place, direction: core.Expression, turns: int = 0) -> core.Block:
        """Return the statements of a move, after `turns` quarter turns clockwise."""
        way, row, col, barred = (
            core.Slot(at, f"#{name}") for name in ("way", "row", "col", "barred")
        )
        next_row, next_col = self._neighbour(at, way)
        turned = apply(at, "turn", direction, literal(at, turns)) if turns else direction
        return (
            core.Assign(at, way.name, turned),
            core.Assign(at, row.name, next_row),
            core.Assign(at, col.name, next_col),
            core.Assign(at, barred.name, self._blocked(at, way, row, col)),
            core.Assign(at, "row", core.Conditional(at, barred, self._row, row)),
            core.Assign(at, "col", core.Conditional(at, barred, self._col, col)),
        )

    def slip(
        self, at: Place, direction: core.Expression, probability: core.Expression
    ) -> core.Block:
        """Return the statements of a move that goes sideways with this `probability`."""
        within = apply(probability.at, "between", probability, literal(at, 0), literal(at, 1))
        half = apply(probability.at, "/", probability, literal(at, 2))
        sides = (core.Arm(half, self.move(at, direction, turns)) for turns in (1, -1))
        straight = core.Arm(None, self.move(at, direction))
        message = "a probability must be between 0 and 1, but this is {}"
        return (
            core.Require(probability.at, within, message, (probability,)),
            core.Chance(probability.at, (*sides, straight)),
        )

    def goto(self, at: Place, marks: tree.Quoted) -> core.Block:
        """Return the statements of a jump to a random cell that has one of the `marks`."""
        cells = apply(at, "marked", self.board(), _codes(at, self._check_free(marks)))
        landed, width = core.Slot(at, _LANDED), apply(at, "width", self.board())
        return (
            core.Draw(at, _LANDED, "uniform", (cells,)),
            core.Assign(at, "row", apply(at, "//", landed, width)),
            core.Assign(at, "col", apply(at, "%", landed, width)),
        )

    def not_on_wall(self, at: Place) -> core.Require:
        free = apply(at, "not", _is_one_of(self._tile(at, self._row, self._col), "#"))
        message = "this ends on the wall at row {}, col {}"
        return core.Require(at, free, message, (self._row, self._col))

    # The bodies of tiles

    def bodies(
        self, lower: Callable[[tree.Block, Locals], core.Block], instead: bool
    ) -> list[tuple[str, core.Block]]:
        """Return the characters and the body of each tile that is, or is not, `instead`."""
        found = []
        for characters, traits, body in self._tiles:
            if any(trait.word == "instead" for trait in traits) != instead:
                continue
            if not characters.text or ("#" in characters.text and body is not None):
                self._scope.report(characters.at, "a tile needs a character other than `#`")
            if body is not None:
                found.append((characters.text, lower(body, {})))
            elif instead:
                self._scope.report(characters.at, "`instead` needs a body, such as `{ stop }`")
        return found

    def around(
        self,
        step: core.Block,
        jumps: bool,
        arrivals: Sequence[tuple[str, core.Block]],
        insteads: Sequence[tuple[str, core.Block]],
    ) -> core.Block:
        """Return a step with the tiles' bodies: `arrivals` follow it, `insteads` replace it.

        Each is a tile's characters with its body. `jumps` says that the step has a `goto`, and the
        cell on which that lands does not run its body.
        """
        at, here = self._at, self._tile(self._at, self._row, self._col)
        tile = core.Slot(at, core.ENTERED)
        if arrivals:
            arrived = here
            if jumps:
                width = apply(at, "width", self.board())
                cell = apply(at, "+", apply(at, "*", self._row, width), self._col)
                jumped = apply(at, "==", cell, core.Slot(at, _LANDED))
                arrived = core.Conditional(at, jumped, literal(at, OFF_MAP), here)
                step = (core.Assign(at, _LANDED, literal(at, -1)), *step)
            tests = (core.when(_is_one_of(tile, marks), *body) for marks, body in arrivals)
            step = (*step, core.Assign(at, tile.name, arrived), *tests)
        if insteads:
            arms = (core.Arm(_is_one_of(here, marks), body) for marks, body in insteads)
            step = (core.If(at, (*arms, core.Arm(None, step))),)
        return step


def _read(grid: tree.Grid, tiles: Sequence[tree.Tile], walls: str, folder: Path) -> maps.Map:
    text = grid.map
    if isinstance(text, tree.Quoted):
        text = Source.read(folder / text.text, text.at).whole
    if grid.has_thin_walls:
        return maps.read_thin_map(text)
    marks = {mark for tile in tiles for mark in tile.characters.text}
    # Commas between all the cells part them, unless the model gives a comma some effect.
    if not any("," in tile.characters.text and (tile.traits or tile.body) for tile in tiles):
        marks.discard(",")
    drawn = maps.read_map(text, marks, walls)
    if marks >= set("-|") and maps.has_thin_walls(drawn):
        message = "each wall and each gap of this map counts as a cell, and takes a step"
        warn(drawn.rows[0].finding(message, help=maps.THIN_HINT))
    return drawn


def _tile_hint(drawn: maps.Map, character: str) -> str:
    usual = f'add a line `tile "{character}"`; `.` is free, `#` a wall and `S` the start'
    layout = maps.layout_hint(drawn.rows) if character in "+-|,;" else None
    return f"{layout}; or else {usual}" if layout else usual


def _always(word: str, tiles: Sequence[tree.Tile]) -> list[tree.Quoted]:
    """Return the characters of each tile that has this trait, with no condition."""
    return [
        tile.characters
        for tile in tiles
        for _, trait, condition in tile.traits
        if trait == word and not condition
    ]


def _codes(at: Place, characters: str) -> core.Literal:
    return core.Literal(at, tuple(np.int32(ord(character)) for character in characters))


def _is_one_of(tile: core.Expression, characters: str) -> core.Expression:
    return apply(tile.at, "in", tile, _codes(tile.at, characters))


def _conjoined(test: core.Expression, condition: core.Expression | None) -> core.Expression:
    if condition is None:
        return test
    holds = apply(condition.at, "not", apply(condition.at, "not", condition))
    return core.Logic(condition.at, "and", (test, holds))
