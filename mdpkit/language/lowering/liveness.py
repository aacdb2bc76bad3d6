"""Liveness analysis finds the slots that are read later. Rows that agree on those can merge."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
from typing import TypeAlias

from mdpkit.core.source import Place
from mdpkit.language import program as core

Slots: TypeAlias = frozenset[str]


def reads(*nodes: core.Expression | None) -> Slots:
    """Return the slots that the expressions read."""
    found, pending = set[str](), list(nodes)
    # The common kinds of node take no call, since the compiler asks this very often.
    for node in pending:
        if type(node) is core.Slot:
            found.add(node.name)
        elif type(node) is core.Apply:
            pending += node.arguments
        elif node and type(node) is not core.Literal:
            found |= _reads(node)
    return frozenset(found)


def _reads(node: core.Expression) -> Set[str]:
    match node:
        case core.Logic():
            return reads(*node.operands)
        case core.Conditional():
            return reads(node.test, node.then, node.otherwise)
        case core.Invoke():
            return node.function.reads | reads(*node.arguments)
        case core.Comprehension():
            parts = (part for _, *parts in node.clauses for part in parts)
            return reads(node.item, *parts) - {clause.slot for clause in node.clauses}
        case core.Lookup():
            return reads(node.cell).union(*(reads(f.body) - f.blanks.keys() for f in node.formulas))
        case core.Query():
            return {core.SOLUTION} | reads(*node.arguments, *(value for _, value in node.changes))
    return set()


def statements_in(block: Iterable[core.Statement]) -> Iterator[core.Statement]:
    """Yield each statement, also those inside others."""
    for statement in block:
        yield statement
        if isinstance(statement, core.If | core.Chance):
            yield from statements_in(each for arm in statement.arms for each in arm.body)
        elif isinstance(statement, core.While):
            yield from statements_in(statement.body)


def earns_in(actions: Iterable[core.Action]) -> Iterator[core.Earn]:
    """Return each statement of these actions that adds to an amount."""
    steps = (each for action in actions for each in action.step.certain + action.step.random)
    return (each for each in statements_in(steps) if isinstance(each, core.Earn))


def tallies_of(actions: Iterable[core.Action]) -> tuple[str, ...]:
    """Return the names of all amounts of these actions, `reward` and `cost` first."""
    names = (name for earn in earns_in(actions) for name in earn.tallies)
    return tuple(dict.fromkeys([*core.WEIGHTS, *names]))


def contains(block: core.Block, *kinds: type) -> bool:
    """Return whether a block has a statement of one of these kinds, at any depth."""
    return any(isinstance(statement, kinds) for statement in statements_in(block))


def _in_place(statement: core.Statement) -> bool:
    return not contains((statement,), core.Draw, core.Chance, core.While, core.Stop)


def written(block: core.Block) -> Slots:
    """Return the slots that a block may assign."""
    return frozenset(s.slot for s in statements_in(block) if isinstance(s, core.Assign))


def needed(block: core.Block, after: Slots) -> Slots:
    """Return the slots that are needed before a block, given those that are needed after it."""
    live = after
    for statement in reversed(block):
        match statement:
            case core.Assign(_, slot, value):
                live = live - {slot} | reads(value)
            case core.Draw(_, slot, _, arguments):
                live = live - {slot} | reads(*arguments)
            case core.Earn(_, amount):
                live |= reads(amount)
            case core.Require(_, test, _, values):
                live |= reads(test, *values)
            case core.Stop():
                live = frozenset()
            case core.If(_, arms) | core.Chance(_, arms):
                live = frozenset().union(*(reads(head) | needed(body, live) for head, body in arms))
            case core.While(_, test, body):
                live |= reads(test) | needed(body, frozenset())
    return live


def annotate(block: core.Block, live: Slots) -> core.Block:
    """Fill in each `keep`, and put a `Merge` before whatever draws."""
    backwards: list[core.Statement] = []
    for statement in reversed([each for each in block if not isinstance(each, core.Merge)]):
        before = needed((statement,), live)
        if isinstance(statement, core.If | core.Chance):
            arms = tuple(arm._replace(body=annotate(arm.body, live)) for arm in statement.arms)
            statement = statement._replace(arms=arms, keep=live)
        if isinstance(statement, core.If) and _in_place(statement):
            statement = statement._replace(keep=live & written((statement,)), in_place=True)
        if isinstance(statement, core.While):
            body = annotate(statement.body, before)
            statement = statement._replace(body=body, keep=live, carry=before)
        backwards.append(statement)
        if contains((statement,), core.Draw, core.Chance):
            backwards.append(core.Merge(statement.at, before))
        live = before
    return tuple(reversed(backwards))


def plan(at: Place, body: core.Block, variables: Set[str]) -> core.Step:
    """Split a whole step at its first draw."""
    writes = written(body) & variables
    at_end = writes | {core.UNWRITTEN}
    split = next((i for i, each in enumerate(body) if not _in_place(each)), len(body))
    certain, random = body[:split], body[split:]
    in_between = needed(random, at_end)
    return core.Step(at, annotate(certain, in_between), annotate(random, at_end), writes)
