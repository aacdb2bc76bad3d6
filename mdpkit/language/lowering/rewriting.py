"""This module rewrites a program for its objective, whose `reward=` and `until=` change it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial

from mdpkit.core.source import Place
from mdpkit.language import program as core
from mdpkit.language.lowering.liveness import (
    contains,
    plan,
    reads,
    statements_in,
    tallies_of,
    written,
)
from mdpkit.language.program import apply, literal

Rewrite = Callable[[core.Block], core.Block]

_CELL = ("row", "col")


def for_objective(program: core.Program, objective: core.Objective) -> core.Program:
    """Return the program as `objective` needs it, which is most often `program` itself.

    If it has durations, each path through each step then tallies `TIME` exactly once.
    """
    arguments = objective.arguments
    if hides_goal(program, objective):
        is_open = core.Logic(objective.at, "and", tuple(map(_negation, _goals(objective))))
        program = _with_steps(program, partial(_ending_on_goal, is_open))
    if core.TIME in tallies_of(program.actions):
        program = _with_steps(program, partial(_timed, objective.at))
    if "reward" in arguments:
        sign = -1.0 if objective.minimize else 1.0
        term = core.Earn(objective.at, arguments["reward"], sign, ())
        program = reweighted(program, objective.weights, sign, term)
    if "until" in arguments:
        program = program._replace(terminal=(*program.terminal, arguments["until"]))
    return program


def reweighted(
    program: core.Program, weights: Mapping[str, core.Expression], sign: float, *first: core.Earn
) -> core.Program:
    """Return a program whose steps earn `first`, and `sign` times each amount times its weight."""

    def counted(node: core.Statement) -> core.Block:
        if not isinstance(node, core.Earn):
            return (node,)
        factors = (weights[name] for name in node.tallies if name in weights)
        products = (core.Apply(node.at, "*", (node.amount, factor)) for factor in factors)
        return node._replace(weight=0.0), *(core.Earn(node.at, p, sign, ()) for p in products)

    return _with_steps(program, lambda body: (*first, *_substituted(counted, body)))


def _with_steps(program: core.Program, rewrite: Rewrite) -> core.Program:
    variables = {variable.name for variable in program.variables}
    actions = (
        action._replace(step=plan(action.step.at, rewrite(_body(action)), variables))
        for action in program.actions
    )
    return program._replace(actions=tuple(actions))


def _body(action: core.Action) -> core.Block:
    return action.step.certain + action.step.random


def _with_bodies(node: core.Statement, rewrite: Rewrite) -> core.Statement:
    if isinstance(node, core.If | core.Chance):
        return node._replace(arms=tuple(arm._replace(body=rewrite(arm.body)) for arm in node.arms))
    return node._replace(body=rewrite(node.body)) if isinstance(node, core.While) else node


def _substituted(change: Callable[[core.Statement], core.Block], block: core.Block) -> core.Block:
    """Return a block with what `change` gives in place of each statement, at any depth."""
    inner = partial(_substituted, change)
    return tuple(new for node in block for new in change(_with_bodies(node, inner)))


def _negation(test: core.Expression) -> core.Expression:
    return apply(test.at, "not", test)


# Durations


def is_duration(node: core.Statement) -> bool:
    return isinstance(node, core.Earn) and core.TIME in node.tallies


def _timed(at: Place, body: core.Block) -> core.Block:
    """Add up a step's `takes`, and tally their sum, or 1 if none ran, as soon as it is known."""
    ends = [k + 1 for k, node in enumerate(body) if any(map(is_duration, statements_in([node])))]
    end, taken = max(ends, default=0), core.Slot(at, "#taken")
    duration = core.Conditional(at, taken, taken, literal(at, 1.0))
    tally = core.Earn(at, duration, 0.0, (core.TIME,))

    def summed(node: core.Statement) -> core.Block:
        if isinstance(node, core.Earn) and is_duration(node):
            return (core.Assign(node.at, taken.name, apply(node.at, "+", taken, node.amount)),)
        return (tally, node) if isinstance(node, core.Stop) else (node,)

    head = _substituted(summed, body[:end])
    return core.Assign(at, taken.name, literal(at, 0.0)), *head, tally, *body[end:]


# Goals on tiles that jump or stop


def hides_goal(program: core.Program, objective: core.Objective) -> bool:
    """Return whether the body of a tile could take play off a cell that the objective looks for."""
    if not program.grid or reads(*_goals(objective)).isdisjoint(_CELL):
        return False
    tiles = tuple(
        node
        for action in program.actions
        for node in statements_in(_body(action))
        if isinstance(node, core.If) and core.ENTERED in reads(node.arms[0].head)
    )
    return contains(tiles, core.Stop) or not written(tiles).isdisjoint(_CELL)


def _goals(objective: core.Objective) -> list[core.Expression]:
    return [test for name, test in objective.arguments.items() if name in ("condition", "until")]


def _ending_on_goal(is_open: core.Expression, body: core.Block) -> core.Block:
    """Let a step end on the cell that it entered, if only there the goal is no longer open."""
    marks = [isinstance(node, core.Assign) and node.slot == core.ENTERED for node in body]
    if not any(marks):
        return tuple(_with_bodies(node, partial(_ending_on_goal, is_open)) for node in body)
    at, first = is_open.at, marks.index(True) + 1
    stopped = core.Slot(at, "#stopped")
    entered, left = ("#entered row", "#entered col"), ("#left row", "#left col")

    def copy(sources: Iterable[str], slots: Iterable[str]) -> core.Block:
        return tuple(
            core.Assign(at, slot, core.Slot(at, source))
            for source, slot in zip(sources, slots, strict=True)
        )

    leave = core.when(is_open, *copy(left, _CELL), core.when(stopped, core.Stop(at)))
    return (
        *body[:first],
        *copy(_CELL, entered),
        core.Assign(at, stopped.name, literal(at, False)),
        *_deferring_stops(stopped, body[first:]),
        *copy(_CELL, left),
        core.when(core.Logic(at, "or", (stopped, is_open)), *copy(entered, _CELL), leave),
    )


def _deferring_stops(stopped: core.Slot, block: core.Block) -> core.Block:
    """Let each `stop` only set `stopped`, and skip the rest of the block."""
    for position, node in enumerate(block):
        if isinstance(node, core.Stop):
            return *block[:position], core.Assign(node.at, stopped.name, literal(node.at, True))
        if contains((node,), core.Stop):
            defer, goes_on = partial(_deferring_stops, stopped), _negation(stopped)
            node = _with_bodies(node, defer)
            if isinstance(node, core.While):
                node = node._replace(test=core.Logic(node.at, "and", (goes_on, node.test)))
            return *block[:position], node, core.when(goes_on, *defer(block[position + 1 :]))
    return block
