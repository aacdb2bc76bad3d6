"""The prefix of a step: the choice of its arguments, and the statements that need no draw.

No statement runs for every pair unless it must. The states that agree on all that it reads, and on
their choices of arguments, form a class and share one run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from itertools import compress
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from mdpkit import limits
from mdpkit.core.grouping import number_rows, recoded
from mdpkit.core.rows import offsets_of, windows
from mdpkit.core.types import Ints
from mdpkit.core.workers import thread_count
from mdpkit.language import program as core
from mdpkit.language.evaluation import budget
from mdpkit.language.evaluation.execute import EARNED
from mdpkit.language.evaluation.faults import Fault, blaming
from mdpkit.language.evaluation.rows import ORIGIN, Rows
from mdpkit.language.evaluation.space import Keys
from mdpkit.language.evaluation.values import (
    Value,
    column,
    columns_of,
    concatenate,
    item_rows,
    repeat,
    take,
)
from mdpkit.language.exploration.expansion import Choices, Expander, choose
from mdpkit.language.exploration.folding import Hoister
from mdpkit.language.exploration.labels import Labels, unify
from mdpkit.language.exploration.scheduling import Schedule, joined
from mdpkit.language.exploration.sizes import Size
from mdpkit.language.exploration.steps import KEY, run_certain
from mdpkit.language.exploration.terms import Coded, Contribution, Part
from mdpkit.language.exploration.unrolling import Node
from mdpkit.language.lowering.liveness import reads, written

T = TypeVar("T")

_Blame: TypeAlias = Callable[[Fault, Rows], Fault]
"""Turns a fault in the pairs of some states into one of those states, with the action's label."""

_START, _COUNT = "#start", "#count"
"""The slots that say where a state's choices are in the pool, and how many they are."""

_FEW_CLASSES = 16
"""Statements run together as long as this many states, on average, share each run."""

_MANY_CHOICES, _SHARED = 32, 4
"""With so many choices, a layer runs by itself if that makes each run serve so many more states."""


class _Classes(NamedTuple):
    """One of the `firsts` stands for each class of `states`, which have the class `numbers`."""

    states: Rows
    firsts: Ints
    numbers: Ints

    @classmethod
    def of(cls, columns: Sequence[Any], states: Rows) -> _Classes:
        return cls(states, *number_rows(columns, states.size))

    def standing_for(self, states: Rows) -> Rows:
        """Return a row for each class."""
        return states.take(self.firsts).renumbered()

    @contextmanager
    def blaming(self) -> Iterator[None]:
        """Within this, a fault of a row is one of all the states that it stands for."""
        try:
            yield
        except Fault as fault:
            fault.rows = self.states[ORIGIN][np.isin(self.numbers, np.asarray(fault.rows))]
            raise


class _Table(NamedTuple):
    """Slots whose rows for a state's pairs lie side by side, from the place in its slot `start`.

    If there is a `pool`, it has the numbers of those rows at these places instead.
    """

    start: str
    slots: dict[str, Value]
    pool: Ints | None = None

    def read(self, wanted: Set[str], states: Rows) -> dict[str, Value]:
        """Return, by pair, those of its slots that are wanted."""
        if not (own := wanted & self.slots.keys()):
            return {}
        rows = windows(states[self.start], states[_COUNT])
        rows = rows if self.pool is None else self.pool.take(rows).astype(np.intp)
        return {slot: take(self.slots[slot], rows) for slot in own}


class Prefix:
    """The action of this `number`, or some of its choices, up to the afterstates of a `branch`."""

    def __init__(
        self, expander: Expander, number: int, action: core.Action, plan: Schedule, branch: int
    ) -> None:
        self.number, self._expander, self._plan, self._branch = number, expander, plan, branch
        self._n_shown = len(action.shown)
        # The label of an action from a table does not tell its arguments.
        untold = () if action.name else [core.Slot(action.at, c.slot) for c in action.choices]
        self._action = action._replace(shown=(*action.shown, *untold))
        self._places = {slot: k for k, slot in enumerate(plan.remainder.entry)}

    def count(self, states: Rows) -> int:
        """Return the number of pairs in some states."""
        return int(found[0][_COUNT].sum()) if (found := self._choices(states)) else 0

    def part(self, states: Rows) -> Part | None:
        """Return the pairs in some states, if there is any."""
        if not (found := self._choices(states)):
            return None
        (states, table, pool), plan = found, self._plan
        Size(states.size, int(states[_COUNT].sum())).check(self._expander)
        labels, codes = table._replace(arguments=table.arguments[: self._n_shown]).distinct()
        states, amounts = self._by_row(plan.by_state, states, states[KEY])
        terms = [Contribution(None, amounts, self._coded(plan.by_state, states))]
        arguments, term = self._by_arguments(states, table, pool)
        terms.append(term)
        given = {s: arguments[s] for s in plan.by_arguments.writes | plan.arguments.keys()}
        menus = _Table(_START, given, term.pool)
        codes = term.spread(codes.astype(np.min_scalar_type(labels.size)))

        def blame(fault: Fault, some: Rows) -> Fault:
            chosen = codes.take(windows(some[_START], some[_COUNT]))
            pairs = Choices(some.take(item_rows(some[_COUNT])), labels, chosen)
            return self._expander.labelled(fault, pairs)

        terms += self._by_pair(states, menus, blame)
        choices = codes, states[_START], states[_COUNT]
        return Part(self._branch, states[ORIGIN], labels, *choices, terms)

    def _by_pair(self, states: Rows, menus: _Table, blame: _Blame) -> Iterator[Contribution]:
        """Run the nodes that read both the state and the arguments, once for each class."""
        is_wide = states[_COUNT].mean() >= _MANY_CHOICES
        groups = _sharing(self._plan.layered if is_wide else self._plan.by_pair, states, menus)
        tables = [menus]
        for number, (nodes, classes) in enumerate(groups):
            later = {s for others, _ in groups[number + 1 :] for n in others for s in n.reads}
            node, rows = joined(nodes, later | self._places.keys()), classes.standing_for(states)
            with classes.blaming():
                term, passed = self._run_pairs(node, rows, tables, node.writes & later, blame)
            starts = offsets_of(rows[_COUNT]).take(classes.numbers)
            yield term._replace(starts=starts)
            tables.append(_Table(f"{_START}{number}", passed))
            states = states.bind({tables[-1].start: starts})

    def _run_pairs(
        self, node: Node, states: Rows, tables: Sequence[_Table], passed: Set[str], blame: _Blame
    ) -> tuple[Contribution, dict[str, Value]]:
        """Run a node on the pairs of some states. Return its term and the `passed` slots."""
        offsets = offsets_of(states[_COUNT])
        # A page of zeros takes no memory until it is written.
        totals = [np.zeros(offsets[-1]) for _ in ("reward", *self._expander.ledger.tallies)]

        def run(some: Rows) -> tuple[int, list[bool], dict[int, Coded], Value]:
            counts = some[_COUNT]
            budget.current().claim(limits.ACTIONS, size := int(counts.sum()), "a state")
            slots = {s: v for table in tables for s, v in table.read(node.reads, some).items()}
            slots |= {s: repeat(some[s], counts) for s in node.reads - slots.keys()}
            try:
                rows, amounts = self._run(node, Rows(some.world, size, slots))
            except Fault as fault:
                raise blame(fault, some) from None
            is_earned = [bool(np.any(amount)) for amount in amounts]
            for total, amount in compress(zip(totals, amounts, strict=True), is_earned):
                total[offsets[some[ORIGIN][0]] :][:size] = amount
            return size, is_earned, self._coded(node, rows), tuple(rows[s] for s in passed)

        results = in_batches(self._expander, run, states, states[KEY], states[_COUNT].mean())
        sizes, is_earned, slots, values = zip(*results, strict=True)
        kept = [t if earns else None for t, earns in zip(totals, np.any(is_earned, 0), strict=True)]
        coded = {k: Coded.joined([each[k] for each in slots]) for k in slots[0]}
        others = dict(zip(passed, concatenate(values, sizes), strict=True)) if passed else {}
        return Contribution(None, kept, coded), others

    def _choices(self, states: Rows) -> tuple[Rows, Labels, Ints] | None:
        """Return the states that have a choice, a table of choices, and a pool of its rows."""

        def run(some: Rows) -> tuple[Ints, Labels | None, Any]:
            if not (choices := choose(self.number, self._action, some)):
                return np.zeros(some.size, np.int32), None, None
            pairs, labels, codes = choices
            counts = np.diff(pairs[ORIGIN].searchsorted(some[ORIGIN]), append=pairs.size)
            return counts, labels, codes.astype(np.min_scalar_type(labels.size))

        classes = _Classes.of(self._deciding(states), states)
        rows, counts, tables, codes, size = classes.standing_for(states), [], [], [], Size()
        with classes.blaming():
            for own, labels, own_codes in in_batches(self._expander, run, rows, rows[KEY]):
                (size := size.plus([Size(len(own), int(own.sum()))])).check(self._expander)
                counts.append(own)
                if labels:
                    tables.append([labels])
                    codes.append(own_codes)
        if not tables:
            return None
        (table,), recodes = unify(tables, codes)
        listed = np.concatenate(list(map(recoded, codes, recodes)))
        pool, starts = _pooled(listed, sizes := np.concatenate(counts), table.size)
        starts, sizes = (each.astype(np.int32).take(classes.numbers) for each in (starts, sizes))
        return states.bind({_START: starts, _COUNT: sizes}).where(sizes > 0), table, pool

    def _deciding(self, states: Rows) -> list[Any]:
        """Return columns on which states agree only if they have the same choices."""
        action, hoister = self._action, Hoister()
        parts = [action.guard, *action.shown, *(e for _, *own in action.choices for e in own)]
        slots = reads(*parts) - {clause.slot for clause in action.choices}
        left = reads(*(hoister.hoist(each, slots.issuperset) for each in parts if each)) & slots
        block = [core.Assign(e.at, slot, e) for slot, e in hoister.parts.items() if reads(e)]
        # What has a fault here may never be evaluated.
        with suppress(Fault):
            node = Node.of(block, (each.slot for each in block))
            states, slots = self._by_row(node, states, states[KEY])[0], left | node.writes
        return columns_of(tuple(states[slot] for slot in sorted(slots)))

    def _by_arguments(self, states: Rows, table: Labels, pool: Ints) -> tuple[Rows, Contribution]:
        """Run what reads only the arguments, once for each row of the `table`."""
        node, names, starts = self._plan.by_arguments, self._plan.arguments, states[_START]
        given = dict(zip(names, table.arguments[len(table.arguments) - len(names) :], strict=True))
        try:
            rows, amounts = self._by_row(node, Rows(states.world, table.size, given).renumbered())
        except Fault as fault:
            before = np.append(0, np.isin(pool, np.asarray(fault.rows)).cumsum())
            fault.rows = states[ORIGIN][before[starts + states[_COUNT]] > before[starts]]
            raise
        own = None if len(pool) == table.size else pool
        return rows, Contribution(starts, amounts, self._coded(node, rows), own)

    def _by_row(self, node: Node, rows: Rows, keys: Keys | None = None) -> tuple[Rows, list[Any]]:
        """Return the rows with the slots that a node assigns, and its amounts."""
        if not node.block:
            return rows, []

        def run(some: Rows) -> tuple[int, Value, list[Any]]:
            with blaming(some[ORIGIN]):
                ended, amounts = self._run(node, some)
            return some.size, tuple(ended[slot] for slot in slots), amounts

        slots = list(node.writes & written(node.block))
        sizes, values, amounts = zip(*in_batches(self._expander, run, rows, keys, 1), strict=True)
        assigned = dict(zip(slots, concatenate(values, sizes), strict=True))
        return rows.bind(assigned), _joined_amounts(amounts, sizes)

    def _run(self, node: Node, rows: Rows) -> tuple[Rows, list[Value]]:
        """Return the rows after a node, with the reward and the tallies of each."""
        run, rows = run_certain(node.block, rows, self._expander.ledger)
        return rows, [rows[EARNED], *run.tallies.values()]

    def _coded(self, node: Node, rows: Rows) -> dict[int, Coded]:
        """Return the slots of the afterstate that a node writes, by their place in the entry."""
        own = node.writes & self._places.keys()
        return {self._places[slot]: Coded.of(rows[slot], rows.size) for slot in own}


def in_batches(
    expander: Expander,
    task: Callable[[Rows], T],
    rows: Rows,
    keys: Keys | None,
    width: float | None = None,
) -> Iterator[T]:
    """Yield `task` on batches of `rows`. A fault has the rows of all the batches that have it."""

    def run(part: slice) -> T | Fault:
        try:
            return task(rows.part(part))
        except Fault as fault:
            return fault

    faults = []
    with expander.refusing(keys):
        for result in budget.Batches(thread_count(), width).run(rows.size, run):
            if isinstance(result, Fault):
                faults.append(result)
            elif not faults:
                yield result
    if faults:
        same = (f for f in faults if (f.at, f.message) == (faults[0].at, faults[0].message))
        faults[0].rows = np.concatenate([np.asarray(each.rows) for each in same])
        raise faults[0]


def _sharing(
    groups: Sequence[list[Node]], states: Rows, menus: _Table
) -> list[tuple[list[Node], _Classes]]:
    """Return the nodes that run together, with the classes of states for which they run once."""
    found: list[tuple[list[Node], _Classes]] = []
    alike = number_rows([states[_START], states[_COUNT]], states.size)[1] if groups else None
    written: dict[str, Ints] = {}
    for nodes in groups:
        slots = sorted(joined(nodes, set()).reads - menus.slots.keys())
        columns = columns_of(tuple(written[s] if s in written else states[s] for s in slots))
        classes = _Classes.of([*columns, alike], states)
        written |= {slot: classes.numbers for node in nodes for slot in node.writes}
        for k, (others, theirs) in list(enumerate(found))[:-3:-1]:
            both = _Classes.of([theirs.numbers, classes.numbers], states)
            size, apart = len(both.firsts), len(theirs.firsts) + len(classes.firsts)
            is_needed = any(not node.writes.isdisjoint(slots) for node in others)
            if size <= max(
                _SHARED * len(theirs.firsts) if is_needed else apart, states.size / _FEW_CLASSES
            ):
                found[k] = others + nodes, both
                break
            if is_needed:
                found.append((nodes, classes))
                break
        else:
            found.append((nodes, classes))
    return found


def _pooled(codes: Ints, counts: Ints, size: int) -> tuple[Ints, Ints]:
    """Return a pool for lists of `counts` codes below `size`, and their starts in it.

    It begins with all codes in order, which is where the lists of consecutive codes lie.
    """
    offsets = offsets_of(counts)
    breaks = np.flatnonzero(np.diff(codes) != 1) + 1
    is_run = breaks.searchsorted(offsets[:-1], "right") >= breaks.searchsorted(offsets[1:])
    starts = np.where(is_run, codes.take(offsets[:-1], mode="clip"), size + offsets[:-1])
    in_order = np.arange(size, dtype=np.int32)
    return in_order if is_run.all() else np.append(in_order, codes), starts


def _joined_amounts(batches: Sequence[Sequence[Value]], sizes: Sequence[int]) -> list[Any]:
    """Return each amount in the rows of all batches, or None if it is 0 in all."""
    return [
        column(concatenate(each, sizes), sum(sizes)) if any(map(np.any, each)) else None
        for each in zip(*batches, strict=True)
    ]
