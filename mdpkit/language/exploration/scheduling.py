"""The order in which the nodes of a step run, chosen so that few slots are live at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Set
from copy import copy
from functools import partial
from typing import NamedTuple

from mdpkit.language import program as core
from mdpkit.language.exploration.folding import Hoister, signature
from mdpkit.language.exploration.unrolling import Node, Unrolled
from mdpkit.language.lowering.liveness import annotate, contains

_CANDIDATES = 16
"""The items of the next state among which the next to be computed is chosen."""


class Remainder(NamedTuple):
    """The part of a step that goes from an afterstate, in the slots `entry`, to the `results`.

    Each of the `rounds` has one node that may draw or stop, and then nodes that do neither.
    """

    entry: tuple[str, ...]
    rounds: list[list[Node]]
    results: tuple[str, ...]


class Schedule(NamedTuple):
    """A step as a prefix that draws nothing and leads to an afterstate, and its `remainder`.

    The prefix has three parts: what reads only the state, what reads only the arguments, and the
    rest, in groups of nodes that need nothing from each other. `layered` is that rest with what
    depends on fewer of the state's items in earlier groups of its own. Remainders with equal
    `signature` do the same, on the slots of their `entry` in turn.
    """

    arguments: dict[str, str]
    by_state: Node
    by_arguments: Node
    by_pair: list[list[Node]]
    layered: list[list[Node]]
    remainder: Remainder
    signature: Hashable


def schedule(step: Unrolled) -> Schedule:
    """Run what draws nothing as early as it can, and each draw only once it is needed."""
    scheduler = _Scheduler(step._replace(nodes=_with_afterstates(step)))
    prefix, *rounds = _narrowed(list(scheduler.rounds()), step.results)
    nodes = [node for each in rounds for node in each]
    numbers: dict[str, int] = {}
    identity = signature(([node.block for node in nodes], step.results), numbers)
    live = set(step.results).union(*(node.reads for node in nodes))
    live = live.difference(*(node.writes for node in nodes))
    remainder = Remainder(tuple(slot for slot in numbers if slot in live), rounds, step.results)
    by_state, prefix = split_off(prefix, step.items)
    by_arguments, prefix = split_off(prefix, step.arguments)
    # A subexpression that reads only the state, or only the arguments, is not computed by pair.
    for name, early, slots in (
        ("state", by_state, step.items),
        ("choice", by_arguments, step.arguments),
    ):
        known = set(slots).union(*(node.writes for node in early))
        parts, prefix = split_off(
            list(_hoisting(prefix, Hoister(f"#{name}"), known.issuperset)), known
        )
        early += parts
    live = live.union(*(node.reads for node in prefix))
    first, second = joined(by_state, live, step.items), joined(by_arguments, live, step.arguments)
    groups, hoister = _connected(prefix), Hoister("#layer")
    items = _Dependence(step.items, by_state)
    layered = [layer for nodes in groups for layer in _layers(nodes, items, hoister)]
    return Schedule(step.arguments, first, second, groups, layered, remainder, identity)


class _Dependence:
    """The items of the state on which each slot depends."""

    def __init__(self, items: Iterable[str], nodes: Iterable[Node]) -> None:
        self._items = {item: frozenset([item]) for item in items}
        for node in nodes:
            self.add(node)

    def add(self, node: Node) -> frozenset[str]:
        """Note the slots of a node, and return the items on which they depend."""
        items = self.of(node.reads)
        self._items |= dict.fromkeys(node.writes, items)
        return items

    def of(self, slots: Iterable[str]) -> frozenset[str]:
        return frozenset[str]().union(*(self._items.get(slot, ()) for slot in slots))


def _layers(nodes: Sequence[Node], items: _Dependence, hoister: Hoister) -> list[list[Node]]:
    """Return the nodes in groups, each of which depends on other items, those with fewer first."""
    whole = frozenset[str]().union(*map(items.add, nodes))
    layers: dict[frozenset[str], list[Node]] = {}
    for node in nodes:
        is_late = items.of(node.reads) == whole
        for each in (
            _hoisting([node], hoister, lambda s: items.of(s) < whole) if is_late else [node]
        ):
            layers.setdefault(items.add(each), []).append(each)
    return [layers[key] for key in sorted(layers, key=len)]


def _connected(nodes: Sequence[Node]) -> list[list[Node]]:
    """Return the connected components of the graph in which a node needs the slots of others."""
    groups: list[tuple[frozenset[str], list[Node]]] = []
    for node in nodes:
        needed = [group for group in groups if group[0] & node.reads]
        groups = [group for group in groups if not group[0] & node.reads]
        writes = node.writes.union(*(slots for slots, _ in needed))
        groups.append((writes, [*(each for _, own in needed for each in own), node]))
    return [own for _, own in groups]


def _with_afterstates(step: Unrolled) -> list[Node]:
    """Return the nodes, with one more for each part of an expression that is a good afterstate."""
    certain = [node for node in step.nodes if not is_random(node)]
    early = split_off(certain, [*step.items, *step.arguments])[0]
    known = {*step.items, *step.arguments}.union(*(node.writes for node in early))
    return _with_parts(step.nodes, known, set(step.results), Hoister("#afterstate"))


def _narrowed(rounds: list[list[Node]], results: Iterable[str]) -> list[list[Node]]:
    """Move into the round before it what lets a round's draw be made for fewer slots."""
    live = set(results)
    for number in range(len(rounds) - 1, 1, -1):
        nodes = rounds[number]
        inputs = set[str]().union(*(n.reads for n in nodes)).difference(*(n.writes for n in nodes))
        if not contains(nodes[0].block, core.Stop):
            nodes = _with_parts(nodes, inputs, live, hoister := Hoister(f"#input{number}."))
            rounds[number - 1] += [node for node in nodes if node.writes & hoister.parts.keys()]
            rounds[number] = [node for node in nodes if not node.writes & hoister.parts.keys()]
        live.update(*(node.reads for node in rounds[number]))
    return rounds


def _with_parts(
    nodes: Sequence[Node], known: Set[str], live: Set[str], hoister: Hoister
) -> list[Node]:
    """Return the nodes, with one more for each part of an expression that is best computed first.

    Such a part reads only `known` slots, and takes the place of two or more. Those that are `live`
    after the nodes do not count.
    """
    late = [node for node in nodes if is_random(node) or not node.reads <= known]
    rest = _hoisting(late, trial := Hoister(), lambda slots: len(slots) > 1 and slots <= known)
    live = set(live).union(*(n.reads for n in rest if not n.writes & trial.parts.keys()))

    def is_worth(slots: Set[str]) -> bool:
        return slots <= known and len(slots - live) > 1

    is_late = set(map(id, late)).__contains__
    return [
        each
        for node in nodes
        for each in (_hoisting([node], hoister, is_worth) if is_late(id(node)) else [node])
    ]


def inputs_of(nodes: Sequence[Node], known: Set[str]) -> list[core.Expression]:
    """Return expressions of the `known` slots, which tell all that the nodes read of those."""
    rest = list(_hoisting(nodes, hoister := Hoister(), known.__ge__))
    read = set[str]().union(*(n.reads for n in rest if not n.writes & hoister.parts.keys()))
    at = nodes[0].block[0].at
    return [*hoister.parts.values(), *(core.Slot(at, slot) for slot in sorted(read & known))]


def is_random(node: Node) -> bool:
    """Return whether a node may draw or stop."""
    return contains(node.block, core.Draw, core.Chance, core.Stop)


def _hoisting(
    nodes: Iterable[Node], hoister: Hoister, is_invariant: Callable[[Set[str]], bool]
) -> Iterator[Node]:
    """Yield each node after new ones for the invariant parts of what it evaluates first."""
    hoist = partial(hoister.hoist, is_invariant=is_invariant)
    for node in nodes:
        (first, *rest), count = node.block, len(hoister.parts)
        match first:
            case core.Assign(_, _, value):
                first = first._replace(value=hoist(value))
            case core.Earn(_, amount):
                first = first._replace(amount=hoist(amount))
            case core.Draw(_, _, _, arguments):
                first = first._replace(arguments=tuple(map(hoist, arguments)))
            case core.If(_, (core.Arm(head, body), *arms)) if head:
                first = first._replace(arms=(core.Arm(hoist(head), body), *arms))
        for slot, value in list(hoister.parts.items())[count:]:
            yield Node.of([core.Assign(value.at, slot, value)], [slot])
        yield Node.of([first, *rest], node.writes)


def split_off(nodes: Sequence[Node], slots: Iterable[str]) -> tuple[list[Node], list[Node]]:
    """Return the nodes that depend on no more than `slots`, and the others."""
    known, chosen, others = set(slots), [], []
    for node in nodes:
        if node.reads <= known:
            chosen.append(node)
            known |= node.writes
        else:
            others.append(node)
    return chosen, others


def joined(nodes: Sequence[Node], live: Set[str], passing: Iterable[str] = ()) -> Node:
    """Return the nodes as one that is ready to run.

    It keeps those `live` slots that it writes, or that are `passing` through it.
    """
    block = tuple(statement for node in nodes for statement in node.block)
    kept = frozenset(passing).union(*(node.writes for node in nodes)) & frozenset(live)
    return Node.of(annotate(block, kept), kept)


class _Scheduler:
    """Nodes go by their numbers. One needs those whose slots it reads; none passes a `stop`."""

    def __init__(self, step: Unrolled) -> None:
        self._nodes = nodes = step.nodes
        self._writers = {slot: k for k, node in enumerate(nodes) for slot in node.writes}
        self._results = step.results
        self._readers = Counter([*step.results, *(slot for node in nodes for slot in node.reads)])
        self._used = frozenset(self._readers)
        self._is_random = list(map(is_random, nodes))
        self._needs: list[set[int]] = []
        self._depths: list[int] = []
        self._left = dict.fromkeys(range(len(nodes)))
        barrier: list[int] = []
        for number, node in enumerate(nodes):
            needs = {*barrier, *(self._writers[s] for s in node.reads if s in self._writers)}
            if contains(node.block, core.Stop):
                needs.update(range(barrier[0] if barrier else 0, number))
                barrier = [number]
            self._needs.append(needs)
            deepest = max((self._depths[need] for need in needs), default=0)
            self._depths.append(deepest + self._is_random[number])

    def rounds(self) -> Iterator[list[Node]]:
        """Yield the prefix, the rounds for each item of the next state, and then all others."""
        yield self._ready()
        goals = [self._writers[slot] for slot in self._results if slot in self._writers]
        while goals := [goal for goal in goals if goal in self._left]:
            yield from self._rounds_up_to(self._next_goal(goals[:_CANDIDATES]))
        for number in range(len(self._nodes)):
            yield from self._rounds_up_to(number)

    def _next_goal(self, goals: Sequence[int]) -> int:
        """Return the first goal that adds no live slot, or else the one that adds the fewest.

        This is a greedy elimination order. Each live slot is a factor in the size of a frame.
        """
        before, after = self._count_live(), {}
        for goal in goals:
            trial = copy(self)
            trial._left, trial._readers = self._left.copy(), self._readers.copy()
            list(trial._rounds_up_to(goal))
            after[goal] = trial._count_live()
            if after[goal] <= before:
                break
        return min(after, key=after.__getitem__)

    def _count_live(self) -> int:
        return sum(self._writers.get(slot) not in self._left for slot in +self._readers)

    def _rounds_up_to(self, goal: int) -> Iterator[list[Node]]:
        pending = [goal]
        while pending:
            if (number := pending[-1]) not in self._left:
                pending.pop()
            elif needs := [need for need in self._needs[number] if need in self._left]:
                pending.append(min(needs, key=self._rank))
            else:
                self._take(number)
                yield [self._nodes[number], *self._ready()]

    def _rank(self, number: int) -> tuple[int, int, int]:
        """The longest chain of draws goes first, as in Sethi and Ullman's numbering, and then what
        has the fewest readers to stay live for.
        """
        readers = sum(self._readers[slot] for slot in self._nodes[number].writes)
        return -self._depths[number], readers, number

    def _take(self, number: int) -> None:
        del self._left[number]
        self._readers.subtract(self._nodes[number].reads)

    def _ready(self) -> list[Node]:
        """Take all that can run without a draw, but for what would only add to the live slots."""
        taken = []
        for number in list(self._left):
            if not self._is_random[number] and self._left.keys().isdisjoint(self._needs[number]):
                self._take(number)
                taken.append(number)
        needed: set[int] = set()
        checks = [number for number in taken if self._is_check(self._nodes[number])]
        for number in (each for each in reversed(taken) if each not in checks):
            if number not in needed and self._is_redundant(self._nodes[number]):
                self._put_back(number)
            else:
                needed |= self._needs[number]
        for number in checks:
            if not self._left.keys().isdisjoint(self._needs[number]):
                self._put_back(number)
        self._left = dict.fromkeys(sorted(self._left))
        return [self._nodes[number] for number in taken if number not in self._left]

    def _put_back(self, number: int) -> None:
        self._left[number] = None
        self._readers.update(self._nodes[number].reads)

    def _is_check(self, node: Node) -> bool:
        """Whether it only tests one slot, as for its domain, and so can wait for that slot."""
        is_used = not node.writes.isdisjoint(self._used)
        return len(node.reads) == 1 and not (is_used or contains(node.block, core.Earn))

    def _is_redundant(self, node: Node) -> bool:
        """Whether it only computes live slots from others that stay live anyway."""
        is_used = any(self._readers[slot] for slot in node.writes)
        keeps_inputs = bool(node.reads) and all(self._readers[slot] for slot in node.reads)
        return is_used and keeps_inputs and not contains(node.block, core.Earn)
