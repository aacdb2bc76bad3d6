"""The pairs of a factored model, each with the afterstate that it leads to before any draw.

No statement runs for every pair unless it must. The states that agree on all that it reads, and on
their choices of arguments, share one run.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mdpkit import limits
from mdpkit.core.grouping import number_rows
from mdpkit.core.rows import offsets_of
from mdpkit.core.types import Ints, Mask
from mdpkit.core.workers import thread_count
from mdpkit.language import program as core
from mdpkit.language.evaluation import budget
from mdpkit.language.evaluation.evaluate import expand
from mdpkit.language.evaluation.execute import EARNED, Ledger
from mdpkit.language.evaluation.faults import EvaluationError, Fault
from mdpkit.language.evaluation.rows import ORIGIN, Rows
from mdpkit.language.evaluation.space import Keys
from mdpkit.language.evaluation.values import (
    Value,
    column,
    columns_of,
    concatenate,
    repeat,
    take,
)
from mdpkit.language.evaluation.world import World
from mdpkit.language.exploration.expansion import Choices, Expander, Faulty, choose
from mdpkit.language.exploration.folding import Hoister
from mdpkit.language.exploration.labels import Labels, unify
from mdpkit.language.exploration.scheduling import Remainder, Schedule, joined, schedule
from mdpkit.language.exploration.sizes import Size
from mdpkit.language.exploration.steps import KEY, run_certain
from mdpkit.language.exploration.terms import Coded, Part, Term, windows
from mdpkit.language.exploration.unrolling import Node, item_slots, unroll
from mdpkit.language.lowering.liveness import reads

T = TypeVar("T")

LOOPS = -1
"""The branch of the free steps of terminal states."""

_MOST_VARIANTS = 64

_FEW_CLASSES = 16
"""Statements run together as long as this many states, on average, share each run."""


class _Menus(NamedTuple):
    """The choices of one action: state `k` has `counts[k]` of the `codes`, from `starts[k]` on.

    Those are rows of `table`, which has a label's arguments and then any that it does not tell.
    """

    table: Labels
    codes: Ints
    starts: Ints
    counts: Ints


class _Variant(NamedTuple):
    """The action of this `number`, perhaps with just one choice of its first arguments."""

    number: int
    action: core.Action
    schedule: Schedule
    branch: int


class AfterstateExpander(Expander):
    """Runs only the prefix of each step. Actions with equal `remainders` share one branch."""

    def __init__(self, world: World, terminal: tuple[core.Expression, ...], ledger: Ledger) -> None:
        super().__init__(world, terminal, ledger)
        self.items = item_slots(world)
        self.remainders: dict[int, Remainder] = {}
        self._variants: list[_Variant] = []
        branches: dict[Hashable, int] = {}
        with world.running():
            for number, whole in enumerate(world.program.actions):
                for action, plan in _specialized(world, whole):
                    branch = branches.setdefault(plan.signature, len(branches))
                    self.remainders.setdefault(branch, plan.remainder)
                    self._variants.append(_Variant(number, action, plan, branch))

    def rows(self, keys: Keys) -> Rows:
        rows = super().rows(keys)
        return rows.bind({s: v.items(rows[v.name])[k] for s, (v, k) in self.items.items()})

    def ends(self, states: Rows) -> Mask:
        if not self.terminal:
            return np.zeros(states.size, bool)
        return np.concatenate(list(self._each(super().ends, states)))

    def count(self, keys: Keys) -> tuple[int, int]:
        with budget.fresh():
            live, _ = self.live_states(keys, [])
            tried = (self.attempt(partial(self._menus, v), live, None, []) for v in self._variants)
            return sum(int(menus.counts.sum()) for menus in tried if menus), 0

    def expand(self, keys: Keys) -> tuple[Mask, list[Part], list[Faulty]]:
        """Return which of the sorted `keys` are terminal, their pairs by action, and the faults."""
        faulty: list[Faulty] = []
        parts, is_idle = [], np.ones(len(keys), bool)
        with budget.fresh():
            live, terminal = self.live_states(keys, faulty)
            for each in self._variants:
                if part := self.attempt(partial(self._part, each), live, each.number, faulty):
                    parts.append(part)
                    is_idle[part.states] = False
                    Size(len(keys), sum(int(part.counts.sum()) for part in parts)).check(self)
        if len(ends := np.flatnonzero(terminal)) or not parts:
            zeros, labels = np.zeros(len(ends), np.int32), Labels(len(self.world.program.actions))
            parts.append(Part(LOOPS, ends, labels, zeros[:1], zeros, zeros + 1, []))
        self.add_idle(keys[is_idle & ~terminal], faulty)
        return terminal, parts, faulty

    def _each(self, task: Callable[[Rows], T], states: Rows, width: float = 0) -> Iterator[T]:
        """Yield `task` on batches of `states`. A fault has the rows of all batches that have it."""

        def run(part: slice) -> T | Fault:
            try:
                return task(states.part(part))
            except Fault as fault:
                return fault

        faults = []
        batches = budget.Batches(thread_count(), width or None)
        for result in self.in_batches(batches, states[KEY], run):
            if isinstance(result, Fault):
                faults.append(result)
            elif not faults:
                yield result
        if faults:
            same = [
                f.rows for f in faults if (f.at, f.message) == (faults[0].at, faults[0].message)
            ]
            faults[0].rows = np.concatenate(list(map(np.asarray, same)))
            raise faults[0]

    def _by_state(self, node: Node, states: Rows) -> tuple[Rows, list[Any]]:
        """Return the states with the slots that a node writes, and its amounts."""
        if not node.block:
            return states, []

        def run(some: Rows) -> tuple[int, Value, list[Any]]:
            try:
                rows, amounts = self._run(node, some)
            except Fault as fault:
                raise fault.through(some[ORIGIN]) from None
            return some.size, tuple(rows[slot] for slot in slots), amounts

        slots = list(node.writes.difference(self.items))
        sizes, values, amounts = zip(*self._each(run, states, 1), strict=True)
        written = dict(zip(slots, concatenate(values, sizes), strict=True))
        return states.bind(written), _joined_amounts(amounts, sizes)

    def _run(self, node: Node, rows: Rows) -> tuple[Rows, list[Value]]:
        """Return the rows after a node, with the reward and the tallies of each."""
        run, rows = run_certain(node.block, rows, self.ledger)
        return rows, [rows[EARNED], *run.tallies.values()]

    def _menus(self, variant: _Variant, states: Rows) -> _Menus | None:
        """List the choices of one state for all that agree on what those depend on."""
        number, action, *_ = variant
        if not action.name:
            own = (core.Slot(action.at, clause.slot) for clause in action.choices)
            action = action._replace(shown=(*action.shown, *own))

        def run(some: Rows) -> tuple[Ints, Choices | None]:
            if not (choices := choose(number, action, some)):
                return np.zeros(some.size, np.int32), None
            pairs, labels, codes = choices
            counts = np.diff(pairs[ORIGIN].searchsorted(some[ORIGIN]), append=pairs.size)
            return counts, Choices(some, labels, codes.astype(np.min_scalar_type(labels.size)))

        classes = _Classes.of(self._deciding(action, states), states)
        counts, found, size = [], [], Size()
        with classes.blaming():
            for own_counts, choices in self._each(run, classes.rows):
                counts.append(own_counts)
                found += [choices] if choices else []
                (size := size.plus([Size(len(own_counts), int(own_counts.sum()))])).check(self)
        if not found:
            return None
        (table,), recodes = unify([[each.labels] for each in found], [each.codes for each in found])
        codes = [
            Coded(None, 0, each.codes).recoded(own)
            for each, own in zip(found, recodes, strict=True)
        ]
        pool, starts, sizes = _pooled(np.concatenate(codes), np.concatenate(counts), table.size)
        return _Menus(table, pool, starts.take(classes.numbers), sizes.take(classes.numbers))

    def _deciding(self, action: core.Action, states: Rows) -> list[Any]:
        """Return columns on which states agree only if they have the same choices."""
        parts = [action.guard, *action.shown, *(e for _, *own in action.choices for e in own)]
        slots = reads(*parts) - {clause.slot for clause in action.choices}
        hoister = Hoister()
        left = reads(*(hoister.hoist(each, slots.issuperset) for each in parts if each)) & slots
        block = [core.Assign(e.at, slot, e) for slot, e in hoister.parts.items() if reads(e)]
        # What has a fault here may never be evaluated.
        with suppress(Fault):
            node = Node.of(block, (each.slot for each in block))
            states, slots = self._by_state(node, states)[0], left | node.writes
        return columns_of(tuple(states[slot] for slot in sorted(slots)))

    def _part(self, variant: _Variant, states: Rows) -> Part | None:
        if not (menus := self._menus(variant, states)):
            return None
        has_pairs, (_, action, plan, branch) = menus.counts > 0, variant
        states, table, pool = states.where(has_pairs), menus.table, menus.codes
        menus = menus._replace(starts=menus.starts[has_pairs], counts=menus.counts[has_pairs])
        Size(states.size, int(menus.counts.sum())).check(self)
        labels, codes = table._replace(arguments=table.arguments[: len(action.shown)]).distinct()
        wanted = {slot: k for k, slot in enumerate(plan.remainder.entry)}

        def coded(node: Node, rows: Rows) -> dict[int, Coded]:
            return {wanted[s]: Coded.of(rows[s], rows.size) for s in node.writes & wanted.keys()}

        states, amounts = self._by_state(plan.by_state, states)
        terms = [Term(None, amounts, coded(plan.by_state, states))]
        given = table.arguments[len(table.arguments) - len(plan.arguments) :]
        arguments = Rows(self.world, table.size, dict(zip(plan.arguments, given, strict=True)))
        groups = plan.by_pair
        try:
            arguments, amounts = self._run(plan.by_arguments, arguments)
            slots = coded(plan.by_arguments, arguments).items()
            amounts = _joined_amounts([take(tuple(amounts), pool)], [len(pool)])
            terms.append(
                Term(
                    menus.starts,
                    amounts,
                    {k: c._replace(codes=c.codes.take(pool)) for k, c in slots},
                )
            )
        except EvaluationError:
            # Pair by pair, it shows which states have the fault, and with which arguments.
            own = Node.of(plan.by_arguments.block, plan.by_arguments.writes)
            groups = [[own, *(node for group in groups for node in group)]]
        known = plan.by_arguments.writes | plan.arguments.keys()

        def run(node: Node, some: Rows) -> tuple[int, list[Value], dict[int, Coded]]:
            counts = some[_COUNT]
            budget.current().claim(limits.ACTIONS, counts.sum(), "a state")
            chosen = windows(some[_START], counts)
            chosen = chosen if len(pool) == table.size else pool.take(chosen)
            passing = node.writes & plan.arguments.keys()
            slots = {s: take(arguments[s], chosen) for s in node.reads & known | passing}
            slots |= {s: repeat(some[s], counts) for s in node.reads - known}
            try:
                rows, amounts = self._run(node, Rows(self.world, len(chosen), slots))
            except Fault as fault:
                pairs = Rows(self.world, len(chosen), {ORIGIN: some[ORIGIN].repeat(counts)})
                raise self.labelled(fault, Choices(pairs, labels, codes.take(chosen))) from None
            return rows.size, amounts, coded(node, rows)

        states = states.bind({_START: menus.starts, _COUNT: menus.counts})
        for nodes, classes in _sharing(groups, states, known):
            node, counts = joined(nodes, wanted.keys()), classes.rows[_COUNT]
            with classes.blaming():
                results = self._each(partial(run, node), classes.rows, counts.mean())
                sizes, all_amounts, all_slots = zip(*results, strict=True)
            by_place = {k: Coded.joined([each[k] for each in all_slots]) for k in all_slots[0]}
            starts = offsets_of(counts).take(classes.numbers)
            terms.append(Term(starts, _joined_amounts(all_amounts, sizes), by_place))
        return Part(branch, states[ORIGIN], labels, codes.take(pool), *menus[2:], terms)


_START, _COUNT = "#start", "#count"


class _Classes(NamedTuple):
    """One of the `rows` stands for each class of `states`, which have the class `numbers`."""

    states: Rows
    rows: Rows
    numbers: Ints

    @classmethod
    def of(cls, columns: Sequence[Any], states: Rows) -> _Classes:
        firsts, numbers = number_rows(columns, states.size)
        return cls(states, states.take(firsts).renumbered(), numbers)

    @contextmanager
    def blaming(self) -> Iterator[None]:
        """Within this, a fault of a row is one of all the states that it stands for."""
        try:
            yield
        except Fault as fault:
            fault.rows = self.states[ORIGIN][np.isin(self.numbers, np.asarray(fault.rows))]
            raise


def _sharing(
    groups: Sequence[list[Node]], states: Rows, arguments: Set[str]
) -> list[tuple[list[Node], _Classes]]:
    """Return the nodes that run together, with the classes of states for which they run once."""
    found: list[tuple[list[Node], _Classes]] = []
    menus = number_rows([states[_START], states[_COUNT]], states.size)[1] if groups else None
    for nodes in groups:
        slots = sorted(joined(nodes, set()).reads - arguments)
        classes = _Classes.of([*columns_of(tuple(states[s] for s in slots)), menus], states)
        for k, (others, theirs) in enumerate(found[-2:], max(len(found) - 2, 0)):
            both = _Classes.of([theirs.numbers, classes.numbers], states)
            if both.rows.size <= max(
                theirs.rows.size + classes.rows.size, states.size / _FEW_CLASSES
            ):
                found[k] = others + nodes, both
                break
        else:
            found.append((nodes, classes))
    return found


def _pooled(codes: Ints, counts: Ints, size: int) -> tuple[Ints, Ints, Ints]:
    """Return a pool for lists of `counts` codes below `size`, their starts in it, and the counts.

    It begins with all codes in order, which is where the lists of consecutive codes lie.
    """
    offsets = offsets_of(counts)
    breaks = np.flatnonzero(np.diff(codes) != 1) + 1
    is_run = breaks.searchsorted(offsets[:-1], "right") >= breaks.searchsorted(offsets[1:])
    starts = np.where(is_run, codes.take(offsets[:-1], mode="clip"), size + offsets[:-1])
    pool = np.arange(size) if is_run.all() else np.append(np.arange(size), codes)
    return pool, starts.astype(np.int32), counts.astype(np.int32)


def _joined_amounts(batches: Sequence[Sequence[Value]], sizes: Sequence[int]) -> list[Any]:
    """Return each amount in the rows of all batches, or None if it is 0 in all."""
    return [
        column(concatenate(each, sizes), sum(sizes)) if any(map(np.any, each)) else None
        for each in zip(*batches, strict=True)
    ]


def _specialized(world: World, action: core.Action) -> Iterator[tuple[core.Action, Schedule]]:
    """Yield an action with its schedule, or else a variant for each choice of its first arguments.

    An argument that chooses an item of the state is then constant, and ties no other items to it.
    """
    step = unroll(world, action, {})
    count = max((k + 1 for k, c in enumerate(action.choices) if c.slot in step.indices), default=0)
    first, choices = action.choices[:count], None
    if first and reads(*(e for _, *own in first for e in own)) <= {each.slot for each in first}:
        with suppress(EvaluationError):
            choices = expand(first, world.one_row(), limits.ACTIONS)[0]
    if choices is None or not 0 < choices.size <= _MOST_VARIANTS:
        yield action, schedule(step)
        return
    for row in range(choices.size):
        values = {each.slot: take(choices[each.slot], row) for each in first}
        clauses = (core.Clause(slot, core.Literal(action.at, (v,))) for slot, v in values.items())
        known = {slot: core.Literal(action.at, values[slot]) for slot in step.indices}
        variant = action._replace(choices=(*clauses, *action.choices[count:]))
        yield variant, schedule(unroll(world, variant, dict(known)))
