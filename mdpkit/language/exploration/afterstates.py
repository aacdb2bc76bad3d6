"""The pairs of a factored model, each with the afterstate that it leads to before any draw."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Set
from functools import partial
from itertools import islice

import numpy as np

from mdpkit import limits
from mdpkit.core.types import Mask
from mdpkit.language import program as core
from mdpkit.language.evaluation import budget
from mdpkit.language.evaluation.evaluate import expand
from mdpkit.language.evaluation.execute import Ledger
from mdpkit.language.evaluation.faults import EvaluationError
from mdpkit.language.evaluation.rows import Rows
from mdpkit.language.evaluation.space import Keys
from mdpkit.language.evaluation.values import take
from mdpkit.language.evaluation.world import World
from mdpkit.language.exploration.expansion import Expander, Faulty
from mdpkit.language.exploration.folding import Environment, Folder
from mdpkit.language.exploration.labels import Labels
from mdpkit.language.exploration.prefixes import Prefix, in_batches
from mdpkit.language.exploration.scheduling import Remainder, Schedule, schedule
from mdpkit.language.exploration.sizes import Size
from mdpkit.language.exploration.steps import KEY
from mdpkit.language.exploration.terms import Part
from mdpkit.language.exploration.unrolling import Unrolled, item_slots, state_items, unroll
from mdpkit.language.lowering.liveness import reads

LOOPS = -1
"""The branch of the free steps of terminal states."""

_MOST_VARIANTS, _MOST_TRIED = 64, 4096
"""Choices of an action's first arguments that are compiled one by one, and tried on its guard."""

_FEW_VARIANTS = 8
"""Beyond this, switching draws in shared stages takes less time than compiling each choice."""


class AfterstateExpander(Expander):
    """Runs only the prefix of each step. Actions with equal `remainders` share one branch."""

    def __init__(self, world: World, terminal: tuple[core.Expression, ...], ledger: Ledger) -> None:
        super().__init__(world, terminal, ledger)
        self.items = item_slots(world)
        self.remainders: dict[int, Remainder] = {}
        self._prefixes: list[Prefix] = []
        branches: dict[Hashable, int] = {}
        with world.running():
            for number, whole in enumerate(world.program.actions):
                for action, plan in _specialized(world, whole):
                    branch = branches.setdefault(plan.signature, len(branches))
                    self.remainders.setdefault(branch, plan.remainder)
                    self._prefixes.append(Prefix(self, number, action, plan, branch))

    def rows(self, keys: Keys) -> Rows:
        rows = super().rows(keys)
        return rows.bind({s: v.items(rows[v.name])[k] for s, (v, k) in self.items.items()})

    def ends(self, states: Rows) -> Mask:
        if not self.terminal:
            return np.zeros(states.size, bool)
        return np.concatenate(list(in_batches(self, super().ends, states, states[KEY])))

    def count(self, keys: Keys) -> tuple[int, int]:
        with budget.fresh():
            live, _ = self.live_states(keys, [])
            return sum(self.attempt(p.count, live, None, []) or 0 for p in self._prefixes), 0

    def expand(self, keys: Keys) -> tuple[Mask, list[Part], list[Faulty]]:
        """Return which of the sorted `keys` are terminal, their pairs by action, and the faults."""
        faulty: list[Faulty] = []
        parts, is_idle, size = [], np.ones(len(keys), bool), Size(len(keys))
        with budget.fresh():
            live, terminal = self.live_states(keys, faulty)
            for each in self._prefixes:
                if part := self.attempt(each.part, live, each.number, faulty):
                    parts.append(part)
                    is_idle[part.states] = False
                    (size := size.plus([Size(0, int(part.counts.sum()))])).check(self)
        if len(ends := np.flatnonzero(terminal)) or not parts:
            zeros, labels = np.zeros(len(ends), np.int32), Labels(len(self.world.program.actions))
            parts.append(Part(LOOPS, ends, labels, zeros[:1], zeros, zeros + 1, []))
        self.add_idle(keys[is_idle & ~terminal], faulty)
        return terminal, parts, faulty


def _specialized(world: World, action: core.Action) -> Iterator[tuple[core.Action, Schedule]]:
    """Yield an action with its schedule, or else a variant for each choice of its first arguments.

    An argument that chooses an item of the state is then constant, and ties no other items to it.
    One that switches a draw on or off then ties no stages together.
    """
    step = unroll(world, action, {})
    tries = {step.indices | step.switches: _FEW_VARIANTS} | {step.indices: _MOST_VARIANTS}
    for slots, most in tries.items():
        variants = list(islice(_variants(world, action, slots), most + 1))
        if 0 < len(variants) <= most:
            for variant, known in variants:
                own = unroll(world, variant, known)
                yield from _by_pointer(world, variant, known, own, _MOST_VARIANTS // len(variants))
            return
    yield from _by_pointer(world, _folded(world, action, {}), {}, step, _MOST_VARIANTS)


def _by_pointer(
    world: World, action: core.Action, known: Environment, step: Unrolled, most: int
) -> Iterator[tuple[core.Action, Schedule]]:
    """Yield an action with the schedule of its `step`, or else at `most` so many variants.

    There is one for each value of a variable that chooses an item of the state for a draw.
    """
    plan, items, at = schedule(step), item_slots(world), action.at
    drawing = (node for nodes in plan.remainder.rounds for node in nodes)
    read = step.pointers & set[str]().union(*(node.reads for node in drawing))
    slot = min(sorted(read), key=lambda each: items[each][0].size, default=None)
    if slot is None or (variable := items[slot][0]).size > most:
        yield action, plan
        return
    for value in variable.domain.values(np.arange(variable.size)):
        holds = core.Apply(at, "==", (core.Slot(at, slot), core.Literal(at, value)))
        guard = core.Logic(at, "and", (holds, action.guard)) if action.guard else holds
        own = known | {variable.name: core.Literal(at, value)}
        yield action._replace(guard=guard), schedule(unroll(world, action, own))


def _variants(
    world: World, action: core.Action, slots: Set[str]
) -> Iterator[tuple[core.Action, Environment]]:
    """Yield the action with its `slots` for each choice of its arguments up to the last of those.

    There is none if the choices depend on the state. One that the guard rules out is left out.
    """
    count = max((k + 1 for k, each in enumerate(action.choices) if each.slot in slots), default=0)
    first, rest = action.choices[:count], action.choices[count:]
    if not first or not reads(*(e for _, *own in first for e in own)) <= {c.slot for c in first}:
        return
    try:
        choices = expand(first, world.one_row(), limits.ACTIONS)[0]
    except EvaluationError:
        return
    for row in range(choices.size if choices.size <= _MOST_TRIED else 0):
        values = {each.slot: take(choices[each.slot], row) for each in first}
        clauses = (core.Clause(slot, core.Literal(action.at, (v,))) for slot, v in values.items())
        known: Environment = {slot: core.Literal(action.at, values[slot]) for slot in slots}
        variant = _folded(world, action._replace(choices=(*clauses, *rest)), known)
        if not _is_ruled_out(world, variant):
            yield variant, known


def _is_ruled_out(world: World, action: core.Action) -> bool:
    """Whether the guard is false in every state, and no domain before it can have a fault."""
    are_constant = all(isinstance(c.domain, core.Literal) and not c.test for c in action.choices)
    return bool(are_constant and action.guard and Folder(world).truth(action.guard) is False)


def _folded(world: World, action: core.Action, known: Environment) -> core.Action:
    """Return the action with a guard and domains that read only those items that they need."""
    fold = partial(Folder(world).fold, known=state_items(world, action.at) | known)
    choices = (
        core.Clause(slot, fold(domain), test and fold(test))
        for slot, domain, test in action.choices
    )
    return action._replace(choices=tuple(choices), guard=action.guard and fold(action.guard))
