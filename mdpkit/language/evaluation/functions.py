"""`FUNCTIONS` lists every operator and function that an `Apply` node can name."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mdpkit.language.evaluation import arithmetic, board, constructors, lists
from mdpkit.language.evaluation.arithmetic import number
from mdpkit.language.evaluation.space import EncodedVariable, Space
from mdpkit.language.evaluation.values import Value, is_list, is_name, length, require


class Builtin(NamedTuple):
    """A function. A model may call it if it has an `arity`, its least and most arguments.

    If it is `sized`, its first argument is the number of rows.
    """

    run: Callable[..., Value]
    arity: tuple[int, float] | None = None
    sized: bool = False


def _ordering(compare: Callable[[Any, Any], Any]) -> Builtin:
    def ordered(left: Value, right: Value) -> Value:
        for side in left, right:
            if not is_list(side) and side.dtype.kind == "u":
                hint = "test with `==`, or with `in {a, b}`"
                require(~is_name(side), "names such as `{}` have no order", side, help=hint)
        return compare(number(left), number(right))

    return Builtin(ordered)


def _close(left: Value, right: Value, tolerance: Value) -> Value:
    return abs(number(left) * 1.0 - number(right)) <= number(tolerance)


_ONE, _MANY = (1, 1), (1, np.inf)

FUNCTIONS = {
    "+": Builtin(constructors.add, sized=True),
    "neg": Builtin(arithmetic.negate),
    "*": Builtin(constructors.multiply),
    "/": Builtin(arithmetic.dividing(operator.truediv)),
    "//": Builtin(arithmetic.dividing(operator.floordiv)),
    "%": Builtin(arithmetic.dividing(operator.mod)),
    "**": Builtin(arithmetic.power),
    "==": Builtin(lists.equal, sized=True),
    "!=": Builtin(lambda size, left, right: ~lists.equal(size, left, right), sized=True),
    "<": _ordering(operator.lt),
    "<=": _ordering(operator.le),
    ">": _ordering(operator.gt),
    ">=": _ordering(operator.ge),
    "in": Builtin(lists.contains, sized=True),
    "between": Builtin(lists.between),
    "not": Builtin(lambda value: ~arithmetic.truth(value)),
    "..": Builtin(constructors.make_range),
    "list": Builtin(lambda *items: items),
    "set": Builtin(constructors.make_set, sized=True),
    "index": Builtin(lists.item),
    "replace": Builtin(lists.replace),
    "min": Builtin(lists.least, _MANY, sized=True),
    "max": Builtin(lists.greatest, _MANY, sized=True),
    "sum": Builtin(lists.total, _MANY, sized=True),
    "prod": Builtin(lists.product, _MANY, sized=True),
    "any": Builtin(lists.some, _MANY, sized=True),
    "all": Builtin(lists.every, _MANY, sized=True),
    "linspace": Builtin(constructors.linspace, (3, 3), sized=True),
    "len": Builtin(length, _ONE),
    "abs": Builtin(arithmetic.absolute, _ONE),
    "clamp": Builtin(arithmetic.clamp, (3, 3)),
    "floor": Builtin(arithmetic.rounding(np.floor), _ONE),
    "ceil": Builtin(arithmetic.rounding(np.ceil), _ONE),
    "round": Builtin(arithmetic.round_to, (1, 2)),
    "sqrt": Builtin(arithmetic.sqrt, _ONE),
    "exp": Builtin(arithmetic.exp, _ONE),
    "log": Builtin(arithmetic.log, (1, 2)),
    "lgamma": Builtin(arithmetic.lgamma, _ONE),
    "comb": Builtin(arithmetic.comb, (2, 2)),
    "close": Builtin(_close, (3, 3)),
    "turn": Builtin(board.turn, (2, 2)),
    "drow": Builtin(board.drow, _ONE),
    "dcol": Builtin(board.dcol, _ONE),
    # What grids and tables lower to.
    "board": Builtin(board.Board),
    "height": Builtin(lambda on: on.height),
    "width": Builtin(lambda on: on.width),
    "tile": Builtin(board.Board.tile),
    "marked": Builtin(board.Board.marked),
    "code": Builtin(lambda domain, value: domain.codes(value)[0]),
    # What unrolling makes of an assignment to a state variable.
    "accept": Builtin(EncodedVariable.accept),
    "accept item": Builtin(lambda variable, item: variable.domain.accept(item, variable.name)),
    "code of item": Builtin(Space.code),
}
