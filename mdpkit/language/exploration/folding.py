"""Constant folding: an expression with what is known put in, and its lists taken apart."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence, Set
from typing import Any, TypeAlias

import numpy as np

from mdpkit.core.source import Place
from mdpkit.language import program as core
from mdpkit.language.evaluation.arithmetic import truth
from mdpkit.language.evaluation.constructors import unpack
from mdpkit.language.evaluation.evaluate import evaluate
from mdpkit.language.evaluation.faults import EvaluationError
from mdpkit.language.evaluation.values import Lists, is_list, take
from mdpkit.language.evaluation.world import World
from mdpkit.language.lowering.liveness import reads

Environment: TypeAlias = dict[str, core.Expression]
"""What to put in place of each slot."""

_LONGEST_LIST = 64
"""A longer constant list is not taken apart."""

_MOST_ITEMS = 20_000
"""Items of comprehensions that are written out in one step."""


def list_of(at: Place, items: Sequence[core.Expression]) -> core.Expression:
    return core.Apply(at, "list", tuple(items))


def items_of(node: core.Expression) -> Sequence[core.Expression] | None:
    """Return the items of a list that is written out, or constant and short."""
    if isinstance(node, core.Apply) and node.function == "list":
        return node.arguments
    if not isinstance(node, core.Literal) or not is_list(node.value):
        return None
    values = unpack(node.value, _LONGEST_LIST)
    return None if values is None else [core.Literal(node.at, value) for value in values]


def is_trivial(node: core.Expression) -> bool:
    """Whether it takes no work and cannot fail, so that it may be repeated or left out."""
    if isinstance(node, core.Apply) and node.function == "list":
        return all(isinstance(item, core.Literal | core.Slot) for item in node.arguments)
    return isinstance(node, core.Literal | core.Slot)


def signature(part: Any, numbers: dict[str, int]) -> Hashable:
    """Return what a part of a program does, without its places, and with its slots numbered."""
    if isinstance(part, str):
        return numbers.setdefault(part, len(numbers)) if "#" in part else part
    if isinstance(part, Place | frozenset):
        return None
    if isinstance(part, np.ndarray | np.generic):
        return part.dtype.str, part.shape, part.tobytes()
    if isinstance(part, Lists):
        part = part.pool, part.starts, part.lengths, "lists"
    if isinstance(part, tuple | list):
        return type(part), *(signature(each, numbers) for each in part)
    return part if isinstance(part, Hashable) else id(part)


class Hoister:
    """Loop-invariant code motion. `parts` has what was taken out, by its new slot."""

    def __init__(self, prefix: str = "#part") -> None:
        self._prefix = prefix
        self.parts: dict[str, core.Expression] = {}
        self._slots: dict[Hashable, str] = {}
        self._numbers: dict[str, int] = {}

    def hoist(
        self, node: core.Expression, is_invariant: Callable[[Set[str]], bool]
    ) -> core.Expression:
        """Return `node` with a slot for each part that is always evaluated, and `is_invariant`.

        That is asked of the slots that a part reads. Equal parts share one slot.
        """
        if is_trivial(node):
            return node
        if is_invariant(reads(node)):
            slot = self._slots.setdefault(
                signature(node, self._numbers), f"{self._prefix}{len(self.parts)}"
            )
            self.parts.setdefault(slot, node)
            return core.Slot(node.at, slot)
        if isinstance(node, core.Apply):
            return node._replace(
                arguments=tuple(self.hoist(a, is_invariant) for a in node.arguments)
            )
        return node


class Folder:
    """Folds expressions in one world. What has a fault stays, to be raised only where it is run.

    `indices` collects the slots that choose an item of a list which is not constant.
    """

    def __init__(self, world: World) -> None:
        self.indices: set[str] = set()
        self._row = world.one_row()
        self._items_left = _MOST_ITEMS

    def fold(self, node: core.Expression, known: Environment) -> core.Expression:
        """Return an equal expression that reads as few slots as it can."""
        match node:
            case core.Slot(_, name):
                return known.get(name, node)
            case core.Literal():
                return node
            case core.Apply(_, _, arguments):
                node = _restructured(node._replace(arguments=self._each(arguments, known)))
                match node:
                    case core.Apply(_, "index" | "replace", (items, index, *_)) if reads(items):
                        self.indices |= reads(index)
            case core.Logic():
                node = self._logic(node, known)
            case core.Conditional(at, test, then, otherwise):
                if (holds := self.truth(test := self.fold(test, known))) is not None:
                    return self.fold(then if holds else otherwise, known)
                node = core.Conditional(at, test, *self._each((then, otherwise), known))
            case core.Invoke():
                node = self._invoke(node, known)
            case core.Comprehension():
                node = self._comprehension(node, known)
            case core.Lookup(_, cell, _, _, _, formulas):
                formulas = tuple(f._replace(body=self.fold(f.body, known)) for f in formulas)
                node = node._replace(cell=self.fold(cell, known), formulas=formulas)
        return self._evaluated(node)

    def truth(self, node: core.Expression) -> bool | None:
        """Return whether a folded test holds, or None if that is not known."""
        try:
            return bool(truth(node.value)) if isinstance(node, core.Literal) else None
        except EvaluationError:
            return None

    def _each(
        self, nodes: Sequence[core.Expression], known: Environment
    ) -> tuple[core.Expression, ...]:
        return tuple(self.fold(node, known) for node in nodes)

    def _evaluated(self, node: core.Expression) -> core.Expression:
        if isinstance(node, core.Literal) or reads(node):
            return node
        try:
            return core.Literal(node.at, take(evaluate(node, self._row), 0))
        except EvaluationError:
            return node

    def _logic(self, node: core.Logic, known: Environment) -> core.Expression:
        first, *rest = node.operands
        first = self.fold(first, known)
        if not rest or (holds := self.truth(first)) == (node.operator == "or"):
            return first
        if holds is not None:
            return self._logic(node._replace(operands=tuple(rest)), known)
        return node._replace(operands=(first, *self._each(rest, known)))

    def _invoke(self, node: core.Invoke, known: Environment) -> core.Expression:
        given = dict(zip(node.function.slots, self._each(node.arguments, known), strict=True))
        inlined = {slot: value for slot, value in given.items() if is_trivial(value)}
        body = self.fold(node.function.body, known | inlined if inlined else known)
        if not (slots := tuple(slot for slot in given if slot not in inlined)):
            return body
        function = node.function._replace(slots=slots, body=body, reads=reads(body) - set(slots))
        return core.Invoke(node.at, function, tuple(given[slot] for slot in slots))

    def _comprehension(self, node: core.Comprehension, known: Environment) -> core.Expression:
        if (items := self._written_out(node.item, node.clauses, known)) is not None:
            return list_of(node.at, items)
        clauses = tuple(
            core.Clause(slot, self.fold(domain, known), test and self.fold(test, known))
            for slot, domain, test in node.clauses
        )
        return core.Comprehension(node.at, self.fold(node.item, known), clauses)

    def _written_out(
        self, item: core.Expression, clauses: Sequence[core.Clause], known: Environment
    ) -> list[core.Expression] | None:
        if not clauses:
            self._items_left -= 1
            return [self.fold(item, known)] if self._items_left > 0 else None
        (slot, domain, test), found = clauses[0], []
        if not is_trivial(domain := self.fold(domain, known)) or not (values := items_of(domain)):
            return None
        for value in values:
            inner = known | {slot: value}
            holds = self.truth(self.fold(test, inner)) if test else True
            items = self._written_out(item, clauses[1:], inner) if holds else []
            if holds is None or items is None:
                return None
            found += items
        return found


def _restructured(node: core.Apply) -> core.Expression:
    """Carry out what only moves the items of lists around."""
    at, function, arguments = node
    if function not in ("+", "len", "index", "replace") or not reads(node):
        return node
    if function == "+":
        lists = [items for each in arguments if (items := items_of(each)) is not None]
        is_joined = len(lists) == len(arguments) > 1
        return list_of(at, [item for items in lists for item in items]) if is_joined else node
    position = _constant_index(arguments[1]) if function != "len" else 0
    if position is None or not is_trivial(arguments[0]):
        return node
    items = items_of(arguments[0])
    if items is None or not 0 <= position < len(items):
        return node
    if function == "replace":
        return list_of(at, [*items[:position], arguments[2], *items[position + 1 :]])
    return items[position] if function == "index" else core.Literal(at, np.int64(len(items)))


def _constant_index(node: core.Expression) -> int | None:
    if isinstance(node, core.Literal) and isinstance(node.value, np.int64):
        return int(node.value)
    return None
