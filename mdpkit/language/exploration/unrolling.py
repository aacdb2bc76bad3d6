"""Partial evaluation of a step into static single assignment form, for one world.

Constants are folded, loops with constant bounds are unrolled, and an array becomes one slot for
each item. What is left is a list of nodes, whose slots show exactly what depends on what.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mdpkit.core.source import Place
from mdpkit.language import program as core
from mdpkit.language.evaluation.domains import IntegerRange
from mdpkit.language.evaluation.space import EncodedVariable
from mdpkit.language.evaluation.world import World
from mdpkit.language.exploration.folding import Environment, Folder, is_trivial, items_of, list_of
from mdpkit.language.lowering.liveness import contains, needed, reads, statements_in, written

_MOST_ROUNDS = 1000
"""Rounds of loops that are unrolled in one step. The rest of a longer loop is a single node."""

_COUNTING = "binomial", "poisson", "geometric", "negative_binomial"

Guard: TypeAlias = core.Expression | None
"""The condition under which statements run, once an `if` has been taken apart."""


class Node(NamedTuple):
    """Statements that run as a unit. No other node assigns a slot that this one `writes`."""

    block: core.Block
    reads: frozenset[str]
    writes: frozenset[str]

    @classmethod
    def of(cls, block: Sequence[core.Statement], writes: Iterable[str] = ()) -> Node:
        return cls(tuple(block), needed(tuple(block), frozenset()), frozenset(writes))


class Unrolled(NamedTuple):
    """A step as `nodes`, in the order of its text.

    Attributes:
        items: The slots that hold the items of the state at first, in order.
        arguments: For each slot that holds an argument, the action's own slot.
        results: The slots that hold the items of the next state, in order, if there can be one.
        indices: The action's own slots of those arguments that choose among the state's items.
        switches: Those of the arguments that alone decide whether something is drawn.
        pointers: Those of the `items` that are single variables, and choose among the others.
    """

    items: tuple[str, ...]
    arguments: dict[str, str]
    nodes: list[Node]
    results: tuple[str, ...]
    indices: frozenset[str]
    switches: frozenset[str]
    pointers: frozenset[str]


def unroll(world: World, action: core.Action, known: Environment) -> Unrolled:
    """Return the step of `action`, with some arguments or variables `known`, within a budget."""
    return _Unroller(world).unroll(action, known)


def item_slots(world: World) -> dict[str, tuple[EncodedVariable, int]]:
    """Return a slot for each item of a state, with its variable and its position in that."""
    return {
        f"{variable.name}#{position}": (variable, position)
        for variable in world.space.variables.values()
        for position in range(1 if variable.count is None else variable.count)
    }


def state_items(world: World, at: Place) -> Environment:
    """Return each variable as the slot of its item, or as a list of those."""
    items, found = item_slots(world), Environment()
    for name, variable in world.space.variables.items():
        own = [core.Slot(at, slot) for slot, (each, _) in items.items() if each is variable]
        found[name] = own[0] if variable.count is None else list_of(at, own)
    return found


class _Unroller:
    """`_values` gives each slot of the program as a constant, a new slot or a list of those."""

    def __init__(self, world: World) -> None:
        self._world, self._space = world, world.space
        self._items = item_slots(world)
        self._folder = Folder(world)
        self._values: Environment = {}
        self._nodes: list[Node] = []
        self._numbers = count()
        self._rounds_left = _MOST_ROUNDS
        # For each integer that is chosen or drawn, the slots that are live beside it at that time.
        self._known_with: dict[str, frozenset[str]] = {}
        self._guard_of: dict[str, Guard] = {}
        self._conditions: list[frozenset[str]] = []
        self._accepted_by = {slot: variable for slot, (variable, _) in self._items.items()}

    def unroll(self, action: core.Action, known: Environment) -> Unrolled:
        at, variables = action.step.at, self._space.variables
        self._values = state_items(self._world, at)
        arguments = {self._new_slot(at).name: clause.slot for clause in action.choices}
        self._values |= {own: core.Slot(at, slot) for slot, own in arguments.items()} | known
        for slot, (_, domain, _) in zip(arguments, action.choices, strict=True):
            domain = domain.value if isinstance(domain, core.Constant) else domain
            if isinstance(domain, core.Apply) and domain.function == "..":
                self._known_with[slot] = frozenset([*self._items, *arguments])
        self._block(action.step.certain + action.step.random, None)
        results = []
        always_stops = any(isinstance(each, core.Stop) for each in action.step.random)
        for name, variable in () if always_stops else variables.items():
            if name in known:
                self._assign_variable(at, variable, self._values[name])
            for position, item in enumerate(_slots_in(self._values[name])):
                results.append(item.name)
                if item.name not in self._items:
                    where = (core.Literal(at, each) for each in (self._space, variable, position))
                    self._define(core.Apply(at, "code of item", (*where, item)))
        indices = self._folder.indices
        for node in reversed(self._nodes):
            if node.writes & indices and not contains(node.block, core.Draw, core.Chance):
                indices |= node.reads
        chosen = frozenset(own for slot, own in arguments.items() if slot in indices)
        conditions = (slots for slots in self._conditions if slots <= arguments.keys())
        switches = frozenset(arguments[slot] for slots in conditions for slot in slots)
        pointers = frozenset(s for s, (v, _) in self._items.items() if s in indices and not v.count)
        items = tuple(self._items)
        return Unrolled(items, arguments, self._nodes, tuple(results), chosen, switches, pointers)

    def _block(self, statements: core.Block, guard: Guard) -> None:
        for statement in statements:
            self._statement(statement, guard)

    def _statement(self, node: core.Statement, guard: Guard) -> None:
        match node:
            case core.Merge():
                pass
            case core.While():
                self._loop(node, guard)
            case core.If() | core.Chance():
                self._branches(node, guard)
            case core.Earn(_, amount):
                for term in _terms(self._fold(amount)):
                    self._guarded(guard, lambda: self._emit(node._replace(amount=term)))  # noqa: B023
            case core.Assign(_, slot, value):
                self._assignment(node.at, slot, self._reassociated(self._fold(value)), guard)
            case _:
                self._guarded(guard, lambda: self._simple(node))

    def _simple(self, node: core.Draw | core.Require | core.Stop) -> None:
        if isinstance(node, core.Draw):
            arguments, slot = tuple(map(self._fold, node.arguments)), self._new_slot(node.at)
            self._emit(node._replace(slot=slot.name, arguments=arguments), writes=[slot.name])
            self._values[node.slot] = slot
            if node.distribution in _COUNTING:
                self._known_with[slot.name] = reads(slot, *arguments)
        elif isinstance(node, core.Require):
            values = tuple(map(self._fold, node.values))
            self._emit(node._replace(test=self._fold(node.test), values=values))
        else:
            self._emit(node)

    # Assignments

    def _assignment(self, at: Place, name: str, value: core.Expression, guard: Guard) -> None:
        if variable := self._space.variables.get(name):
            self._guarded(guard, lambda: self._assign_variable(at, variable, value))
            return
        if name not in self._values:
            self._guard_of[name] = guard
        # What is declared under a guard is read only under it, so it may as well always hold.
        if is_trivial(value) and self._guard_of.get(name) is guard:
            self._values[name] = value
        else:
            self._guarded(guard, lambda: self._values.update({name: self._stored(value)}))

    def _reassociated(self, value: core.Expression) -> core.Expression:
        """Add up first those terms of an integer sum that are known at the same time.

        After `left ~ binomial(n, p)`, the sum `n - left + came` then keeps one slot live for two.
        In `stock + order - demand`, the first two terms become an afterstate.
        """
        if not isinstance(value, core.Apply):
            return value
        is_sum = value.function == "+" and self._is_integer(value)
        terms = list(map(self._reassociated, _summands(value) if is_sum else value.arguments))
        if is_sum:
            for slot in filter(reads(*terms).__contains__, reversed(self._known_with)):
                known = self._known_with[slot]
                own = [term for term in terms if _cannot_fail(term) and reads(term) <= known]
                if {slot} < reads(*own) and len(own) < len(terms):
                    terms = [term for term in terms if not any(term is each for each in own)]
                    terms.append(self._define(value._replace(arguments=tuple(own))))
        return value._replace(arguments=tuple(terms))

    def _is_integer(self, term: core.Expression) -> bool:
        match term:
            case core.Apply(_, "+" | "neg" | "*" | "//" | "%" | "min" | "max", arguments):
                return all(map(self._is_integer, arguments))
            case core.Slot(_, name) if variable := self._accepted_by.get(name):
                return isinstance(variable.domain, IntegerRange)
            case core.Slot(_, name):
                return name in self._known_with
        return isinstance(term, core.Literal) and isinstance(term.value, np.int64)

    def _stored(self, value: core.Expression) -> core.Expression:
        if is_trivial(value):
            return value
        if (items := items_of(value)) is not None:
            return list_of(value.at, [self._stored(item) for item in items])
        match value:
            case core.Apply(_, "replace", (old, *_)) if items := items_of(old):
                return self._unpacked(value, len(items))
        return self._define(value)

    def _assign_variable(
        self, at: Place, variable: EncodedVariable, value: core.Expression
    ) -> None:
        def accepted(item: core.Expression) -> core.Expression:
            if isinstance(item, core.Slot) and self._accepted_by.get(item.name) is variable:
                return item
            return self._define(core.Apply(at, "accept item", (core.Literal(at, variable), item)))

        items = items_of(value)
        if variable.count is None:
            stored = accepted(value)
        elif items is not None and len(items) == variable.count:
            stored = list_of(at, [accepted(item) for item in items])
        else:
            whole = core.Apply(at, "accept", (core.Literal(at, variable), value))
            stored = self._unpacked(whole, variable.count)
        self._bind(variable.name, stored)

    def _bind(self, name: str, value: core.Expression) -> None:
        self._values[name] = value
        if variable := self._space.variables.get(name):
            self._accepted_by |= {slot.name: variable for slot in _slots_in(value)}

    def _define(self, value: core.Expression) -> core.Slot:
        slot = self._new_slot(value.at)
        self._emit(core.Assign(value.at, slot.name, value), writes=[slot.name])
        return slot

    def _unpacked(self, value: core.Expression, length: int) -> core.Expression:
        at = value.at
        whole, *items = (self._new_slot(at) for _ in range(length + 1))
        picks = (
            core.Assign(at, item.name, core.Apply(at, "index", (whole, _integer(at, position))))
            for position, item in enumerate(items)
        )
        self._emit(core.Assign(at, whole.name, value), *picks, writes=[i.name for i in items])
        return list_of(at, items)

    # Control flow

    def _loop(self, node: core.While, guard: Guard) -> None:
        while (goes_on := self._folder.truth(self._fold(node.test))) and self._rounds_left:
            self._rounds_left -= 1
            outer = set(self._values)
            self._block(node.body, guard)
            for name in self._values.keys() - outer - node.carry:
                del self._values[name]
        if goes_on is not False:
            self._guarded(guard, lambda: self._whole_loop(node))

    def _whole_loop(self, node: core.While) -> None:
        """Run the loop as it is written, on slots of its own."""
        at, changed = node.at, sorted(written(node.body) & node.keep)
        inputs = needed((node,), frozenset(changed)) & self._values.keys()
        results = {name: self._new_slot(at) for name in changed}
        self._emit(
            *(core.Assign(at, name, self._values[name]) for name in sorted(inputs)),
            node,
            *(core.Assign(at, slot.name, core.Slot(at, name)) for name, slot in results.items()),
            writes=[slot.name for slot in results.values()],
        )
        for name, slot in results.items():
            variable = self._space.variables.get(name)
            length = variable.count if variable else None
            self._bind(name, slot if length is None else self._unpacked(slot, length))

    def _branches(self, node: core.If | core.Chance, guard: Guard) -> None:
        arms = list(self._possible_arms(node))
        if isinstance(node, core.If) and any(_draws(arm.body) for arm in arms):
            self._conditions += (reads(arm.head) for arm in arms)
        if isinstance(node, core.If) and arms[0].head is None:
            self._block(arms[0].body, guard)
        elif all(_draws(arm.body) < 2 for arm in arms):
            self._guarded(guard, lambda: self._compound(node, arms))
        else:
            # If-conversion: choose an arm first, so that each of its draws can be a stage.
            at, choice = node.at, f"#arm{next(self._numbers)}"
            marks = (core.Assign(at, choice, _integer(at, k)) for k in range(len(arms)))
            marking = [arm._replace(body=(mark,)) for arm, mark in zip(arms, marks, strict=True)]
            self._values[choice] = _integer(at, -1)
            choosing = node._replace(keep=frozenset([choice]))
            self._guarded(guard, lambda: self._compound(choosing, marking))
            chosen = self._values.pop(choice)
            for number, arm in enumerate(arms):
                self._block(arm.body, core.Apply(at, "==", (chosen, _integer(at, number))))

    def _possible_arms(self, node: core.If | core.Chance) -> Iterator[core.Arm]:
        """Fold the heads. An `if` loses its false arms, and a true one becomes its `else`."""
        for head, body in node.arms:
            head = head and self._fold(head)
            holds = head and isinstance(node, core.If) and self._folder.truth(head)
            if isinstance(node, core.Chance) or (head and holds is None):
                yield core.Arm(head, body)
            elif holds or not head:
                yield core.Arm(None, body)
                return

    def _compound(self, node: core.If | core.Chance, arms: Sequence[core.Arm]) -> None:
        paths = [self._apart(lambda: self._block(arm.body, None)) for arm in arms]  # noqa: B023
        self._join(node, [arm.head for arm in arms], paths, node.keep)

    def _guarded(self, guard: Guard, task: Any) -> None:
        if guard is None:
            task()
        else:
            paths = [self._apart(task), ([], self._values)]
            self._join(core.If(guard.at, ()), [guard, None], paths, paths[0][1].keys())

    def _apart(self, task: Any) -> tuple[list[core.Statement], Environment]:
        """Return the statements that `task` emits and the values that it leaves, and undo both."""
        outer = self._nodes, self._values
        self._nodes, self._values = [], dict(self._values)
        task()
        path = [statement for node in self._nodes for statement in node.block], self._values
        self._nodes, self._values = outer
        return path

    def _join(
        self,
        node: core.If | core.Chance,
        heads: Sequence[core.Expression | None],
        paths: Sequence[tuple[list[core.Statement], Environment]],
        live: Iterable[str],
    ) -> None:
        """Emit one node with an arm for each path, and a new slot for each value that differs."""
        at, writes, undefined = node.at, [], core.Literal(node.at, None)

        def phi(values: Sequence[core.Expression]) -> core.Expression:
            if all(_is_same(value, values[0]) for value in values):
                return values[0]
            lists = [items_of(value) for value in values if value is not undefined]
            if len({None if items is None else len(items) for items in lists}) == 1 and lists[0]:
                rows = (items_of(value) or [undefined] * len(lists[0]) for value in values)
                return list_of(at, [phi(items) for items in zip(*rows, strict=True)])
            slot = self._new_slot(at)
            writes.append(slot.name)
            for (block, _), value in zip(paths, values, strict=True):
                block.append(core.Assign(at, slot.name, value))
            return slot

        for name in sorted(live):
            if any(values.get(name) is not self._values.get(name) for _, values in paths):
                self._bind(name, phi([values.get(name, undefined) for _, values in paths]))
        arms = (core.Arm(head, tuple(path[0])) for head, path in zip(heads, paths, strict=True))
        self._emit(type(node)(at, tuple(arms)), writes=writes)

    def _fold(self, node: core.Expression) -> core.Expression:
        return self._folder.fold(node, self._values)

    def _new_slot(self, at: Place) -> core.Slot:
        return core.Slot(at, f"##{next(self._numbers)}")

    def _emit(self, *block: core.Statement, writes: Iterable[str] = ()) -> None:
        self._nodes.append(Node.of(block, writes))


def _integer(at: Place, number: int) -> core.Literal:
    return core.Literal(at, np.int64(number))


def _cannot_fail(term: core.Expression) -> bool:
    """Whether an integer term is only a slot or a constant, with or without a minus."""
    is_negated = isinstance(term, core.Apply) and term.function == "neg"
    return is_trivial(term.arguments[0] if is_negated else term)  # type: ignore[union-attr]


def _slots_in(value: core.Expression) -> list[core.Slot]:
    items = items_of(value)
    return [item for item in ([value] if items is None else items) if isinstance(item, core.Slot)]


def _is_same(left: core.Expression, right: core.Expression) -> bool:
    are_slots = isinstance(left, core.Slot) and isinstance(right, core.Slot)
    return left is right or (are_slots and left[1] == right[1])  # type: ignore[index]


def _draws(block: core.Block) -> int:
    """Count the draws in a block, and those in a loop twice."""
    return sum(
        contains(each.body, core.Draw, core.Chance)
        if isinstance(each, core.While)
        else isinstance(each, core.Draw | core.Chance)
        for each in statements_in(block)
    )


def _summands(value: core.Expression) -> Iterator[core.Expression]:
    """Split a sum of integers, whatever its brackets."""
    match value:
        case core.Apply(_, "+", terms):
            yield from (summand for term in terms for summand in _summands(term))
        case core.Apply(_, "neg", (core.Apply(_, "+") as inner,)):
            yield from map(_negated, _summands(inner))
        case _:
            yield value


def _negated(term: core.Expression) -> core.Expression:
    match term:
        case core.Apply(_, "neg", (inner,)):
            return inner
    return core.Apply(term.at, "neg", (term,))


def _terms(amount: core.Expression) -> Iterator[core.Expression]:
    """Split an amount into summands, so that it does not tie together all that it reads."""
    match amount:
        case core.Apply(_, "+", terms) | core.Apply(_, "sum", (core.Apply(_, "list", terms),)):
            for term in terms:
                yield from _terms(term)
        case core.Apply(_, "neg", (inner,)):
            yield from (amount._replace(arguments=(term,)) for term in _terms(inner))
        case core.Apply(_, "*" | "/", (inner, core.Literal() as factor)):
            yield from (amount._replace(arguments=(term, factor)) for term in _terms(inner))
        case core.Apply(_, "*", (core.Literal() as factor, inner)):
            yield from (amount._replace(arguments=(factor, term)) for term in _terms(inner))
        case _:
            yield amount
