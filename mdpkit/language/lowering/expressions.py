"""This module lowers expressions. One that reads no slot becomes a `Constant`."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from copy import copy
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from mdpkit import limits
from mdpkit.core.source import Place, Source
from mdpkit.errors import counted, did_you_mean, listed
from mdpkit.language import program as core
from mdpkit.language.evaluation.constructors import list_of
from mdpkit.language.evaluation.functions import FUNCTIONS
from mdpkit.language.lowering import queries
from mdpkit.language.lowering.grids import GridLowering
from mdpkit.language.lowering.liveness import reads
from mdpkit.language.lowering.scope import Locals, Scope, is_integer
from mdpkit.language.program import apply, literal
from mdpkit.language.syntax import tree

T = TypeVar("T")

DISTRIBUTIONS = {
    "bernoulli": ("p",),
    "uniform": ("values",),
    "binomial": ("n", "p"),
    "categorical": ("probabilities",),
    "poisson": ("rate", "max"),
    "geometric": ("p", "max"),
    "negative_binomial": ("n", "p", "max"),
    "normal": ("mean", "sd", "on"),
    "lognormal": ("mu", "sigma", "on"),
    "gamma": ("shape", "scale", "on"),
    "exponential": ("rate", "on"),
}

_GRID_NAMES = ("row", "col", "height", "width", "at", "blocked")
_HINTS = {
    "dir": "only the body of `moves` has `dir`",
    "range": "a range is written `lo..hi`, with both ends included",
    "ln": "the natural logarithm is `log`",
    **dict.fromkeys(("mean", "avg"), "write `sum(xs) / len(xs)`"),
    "int": "`//`, `floor` and `round` give integers, and a domain is written as in `0..10`",
    "float": "`/` gives a real, and a domain of reals is written `linspace(lo, hi, n)`",
    "pow": "a power is written `**`",
    "inf": "numbers are finite; to forbid an action, give it a `when`",
    **dict.fromkeys(_GRID_NAMES, "only a model with a `grid` has it"),
    **dict.fromkeys(queries.TERMS, "only a `property` can use it"),
}


def _hoisted(node: core.Expression) -> core.Expression:
    return node if reads(node) else core.Constant(node.at, node)


def _terms(names: Locals) -> tuple[str, ...]:
    """Return the terms of properties, if they can be used where `names` are in sight."""
    return queries.TERMS if core.SOLUTION in names else ()


class Expressions:
    """Lowers the expressions of one model, whose files are in `folder`.

    `read` collects the slots that some expression reads, and `uniform_draws` is the program's.
    """

    def __init__(self, scope: Scope, folder: Path) -> None:
        self.scope = scope
        self._folder = folder
        self.grid: GridLowering | None = None
        self.read: set[str] = set()
        self.uniform_draws: list[tuple[str, core.Expression]] = []
        self._lowered: dict[Hashable, Any] = {}
        self._size = 0
        self._depth = 0

    def fork(self) -> Expressions:
        """Return a copy that lowers more text in the model's names, and keeps its own faults."""
        other = copy(self)
        other.scope = copy(self.scope)
        other.scope.findings, other.scope.locals = {}, list(self.scope.locals)
        if self.grid:
            other.grid = self.grid.within(other)
        return other

    def lower(self, node: tree.Expression, names: Locals) -> core.Expression:
        """Lower an expression, in which the locals `names` are in sight."""
        self.count(node.at)
        self._depth += 1
        node.at.check(limits.NESTING, self._depth, "this expression")
        try:
            return self._lower(node, names)
        finally:
            self._depth -= 1

    def count(self, at: Place, terms: int = 1) -> None:
        """Add to the size of the inlined program, and refuse one that is past the limit."""
        self._size += terms
        at.check(limits.TERMS, self._size, "with each `let` and `def` written out, the model")

    def constant(self, node: tree.Expression, what: str) -> core.Expression:
        """Lower an expression that may read parameters, but not the state."""
        lowered = self.lower(node, {})
        if state := sorted(reads(lowered)):
            return self.scope.report(node.at, f"{what} cannot depend on the variable `{state[0]}`")
        return lowered

    def once(self, key: Hashable, name: tree.Name, lower: Callable[[], T]) -> T | None:
        """Lower a declaration on its first use. `None` means that it uses itself."""
        if key not in self._lowered:
            self._lowered[key], size = None, self._size
            self._lowered[key] = lower()
            self._size = size
        elif self._lowered[key] is None:
            self.scope.report(name.at, f"`{name.text}` is defined in terms of itself")
        return self._lowered[key]  # type: ignore[no-any-return]

    def parameter(self, declared: tree.Parameter, use: tree.Name) -> core.Constant | None:
        def lower() -> core.Constant:
            return core.Constant(declared.name.at, self.constant(declared.default, "a parameter"))

        return self.once(declared.name, use, lower)

    def function(self, declared: tree.Definition, use: tree.Name) -> core.Function | None:
        def lower() -> core.Function:
            self.scope.check_distinct(signature := declared.signature or ())
            names = {name.text: self.scope.new_slot(name.text) for name in signature}
            before, slots = self._size, tuple(names.values())
            body = self.lower(declared.value, names)
            return core.Function(slots, body, reads(body) - set(slots), self._size - before)

        return self.once(declared.name, use, lower)

    def _unknown(self, name: tree.Name, what: str, known: list[str]) -> core.Literal:
        hint = _HINTS.get(name.text) or did_you_mean(name.text, known)
        if what == "name" and name.text in self.scope.locals:
            hint = hint or "a local ends with its block; declare it with `let` before that"
        if what == "name":
            hint = hint or self._declared(name.text)
        return self.scope.report(name.at, f"there is no {what} `{name.text}`", hint)

    def _declared(self, missing: str) -> str | None:
        if not self.scope.values:
            return None
        names = f"the model declares {listed([f'`{name}`' for name in self.scope.values])}"
        if any(f" {missing}=" in f" {symbol}" for symbol in self.scope.symbols):
            return f"{names}; a table holds whole states, but a .umb export keeps each variable"
        return names

    def _lower(self, node: tree.Expression, names: Locals) -> core.Expression:
        match node:
            case tree.Number(at, value):
                return literal(at, value)
            case tree.Numbers(at, values):
                return core.Literal(at, list_of(values))
            case tree.Name():
                return self._name(node, names)
            case tree.Quoted(at, text) if f'"{text}"' in names:
                return self._name(tree.Name(at, f'"{text}"'), names)
            case tree.Quoted(at, text) if text in self.scope.symbols or is_integer(text):
                return core.Literal(at, self.scope.intern(text))
            case tree.Quoted(at, text):
                labels = (name[1:-1] for name in names if name.startswith('"'))
                hint = did_you_mean(text, [*self._own_symbols(), *labels])
                if self.grid and len(text) == 1:
                    hint = f"to test for a tile, write `at({at.text})`"
                return self.scope.report(at, f"no set or table has the name {at.text}", hint)
            case tree.Operation():
                return self._operation(node, names)
            case tree.Call():
                return self._call(node, names)
            case tree.Comprehension():
                return self._comprehension(node, names)

    def _name(self, node: tree.Name, names: Locals) -> core.Expression:
        at, text = node
        declared = self.scope.values.get(text)
        if text in names or self.scope.is_variable(text):
            self.read.add(slot := names.get(text, text))
            return core.Slot(at, slot)
        if isinstance(declared, tree.Parameter):
            return self.parameter(declared, node) or literal(at, 0)
        if isinstance(declared, tree.Definition):
            return self._invoke(at, self.function(declared, node), ())
        if text in self.scope.symbols:
            return core.Literal(at, self.scope.intern(text))
        return self._built_in_name(node, names)

    def _built_in_name(self, node: tree.Name, names: Locals) -> core.Expression:
        at, text = node
        if text == "bool":
            return core.Literal(at, (np.False_, np.True_))
        if text in ("height", "width") and self.grid:
            return apply(at, text, self.grid.board(node))
        if text in queries.TERMS and core.SOLUTION in names:
            return queries.lower(self, tree.Call(at, node, (), ()), names)
        if text in self.scope.calls:
            return self.scope.report(at, f"`{text}` must be called", f"write `{text}(...)`")
        if text in self.scope.amounts:
            hint = "`reward=` can add amounts up, and multiply them by constants"
            return self.scope.report(at, f"`{text}` is an amount, and has no value here", hint)
        words = filter(str.isidentifier, self._own_symbols())
        known = [*words, "true", "false", "bool", *self.scope.values, *names]
        return self._unknown(node, "name", [*known, *_terms(names)])

    def _own_symbols(self) -> list[str]:
        """Return the names to suggest. Without a grid, a direction is seldom what was meant."""
        foreign = () if self.grid else self.scope.unused_directions
        return [symbol for symbol in self.scope.symbols if symbol not in foreign]

    def _invoke(
        self, at: Place, function: core.Function | None, arguments: tuple[core.Expression, ...]
    ) -> core.Expression:
        if function is None:
            return literal(at, 0)
        if not arguments and isinstance(function.body, core.Literal | core.Constant):
            return function.body
        self.count(at, function.size)
        return _hoisted(core.Invoke(at, function, arguments))

    def _operation(self, node: tree.Operation, names: Locals) -> core.Expression:
        at, operator, operands = node
        if operator == "not in":
            return apply(at, "not", self.lower(node._replace(operator="in"), names))
        match operator, operands:
            case "in", (value, tree.Operation(_, "..", ends)):
                operator, operands = "between", (value, *ends)
        lowered = tuple(self.lower(operand, names) for operand in operands)
        if operator in ("and", "or"):
            return _hoisted(core.Logic(at, operator, lowered))
        if operator == "if":
            return _hoisted(core.Conditional(at, *lowered))
        return apply(at, operator, *lowered)

    def _comprehension(self, node: tree.Comprehension, names: Locals) -> core.Expression:
        clauses = []
        for name, domain, conditions in node.clauses:
            items = self.lower(domain, names)
            names = {**names, name.text: self.scope.new_slot(name.text)}
            tests = tuple(self.lower(condition, names) for condition in conditions)
            test = core.Logic(tests[0].at, "and", tests) if tests else None
            clauses.append(core.Clause(names[name.text], items, test))
        return _hoisted(core.Comprehension(node.at, self.lower(node.item, names), tuple(clauses)))

    def _call(self, node: tree.Call, names: Locals) -> core.Expression:
        at, text = node.at, node.name.text
        declared = self.scope.calls.get(text)
        if isinstance(declared, tree.Definition):
            given = self.scope.match(node, [name.text for name in declared.signature or ()])
            arguments = tuple(self.lower(argument, names) for argument in (given or {}).values())
            function = self.function(declared, node.name)
            return self._invoke(at, None if given is None else function, arguments)
        if declared:
            return self.scope.report(at, f"`{text}` is a `def`, which has no value", "use `let`")
        if text in queries.TERMS and core.SOLUTION in names:
            return queries.lower(self, node, names)
        if text in ("at", "blocked") and self.grid:
            return self.grid.test(node, names)
        if text == "column":
            return self._column(node)
        return self._built_in_call(node, names)

    def _column(self, node: tree.Call) -> core.Expression:
        from mdpkit.formats.tables.reading import read_column

        if not (given := self.scope.match(node, ["file", "title"])):
            return literal(node.at, 0)
        file, title = given.values()
        if not (isinstance(file, tree.Quoted) and isinstance(title, tree.Quoted)):
            hint = 'write `column("sales.csv", "demand")`'
            return self.scope.report(node.at, "a file and a title stand in quotes", hint)
        if (key := ("column", file.text, title.text)) not in self._lowered:
            source = Source.read(self._folder / file.text, file.at)
            self._lowered[key] = list_of(read_column(source, title.text))
        return core.Literal(node.at, self._lowered[key])

    def _built_in_call(self, node: tree.Call, names: Locals) -> core.Expression:
        at, text, count = node.at, node.name.text, len(node.arguments)
        if text in DISTRIBUTIONS and text not in self.scope.values:
            hint = f"draw from it first, as in `x ~ {at.text}`"
            return self.scope.report(at, f"`{text}` is a distribution, not a value", hint)
        if text in self.scope.values and text not in FUNCTIONS:
            hint = f"an item of a list is `{text}[i]`, and a product is `{text} * (...)`"
            return self.scope.report(node.name.at, f"`{text}` is not a function", hint)
        if not (arity := FUNCTIONS[text].arity if text in FUNCTIONS else None):
            known = [name for name, builtin in FUNCTIONS.items() if builtin.arity]
            known += ["column", *DISTRIBUTIONS, *self.scope.calls, *_terms(names)]
            return self._unknown(node.name, "function", known)
        if node.keywords:
            return self.scope.report(node.keywords[0].name.at, f"`{text}` has no named arguments")
        if not arity[0] <= count <= arity[1]:
            bound, most = ("at least", arity[0]) if count < arity[0] else ("at most", int(arity[1]))
            wanted = f"{bound} " * (arity[0] < arity[1]) + counted(most, "argument")
            return self.scope.report(at, f"`{text}` takes {wanted}, not {count}")
        return apply(at, text, *(self.lower(argument, names) for argument in node.arguments))
