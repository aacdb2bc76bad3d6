"""The pairs of a factored model, each with the afterstate that it leads to before any draw."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mdpkit.core.frames import Axis
from mdpkit.core.grouping import Runs, number_rows
from mdpkit.core.threads import in_parallel
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.language import program as core
from mdpkit.language.evaluation import arithmetic
from mdpkit.language.evaluation.execute import EARNED, Execution, Ledger
from mdpkit.language.evaluation.faults import Fault
from mdpkit.language.evaluation.rows import ORIGIN, Rows
from mdpkit.language.evaluation.space import Keys
from mdpkit.language.evaluation.values import Value, column, take
from mdpkit.language.evaluation.world import World
from mdpkit.language.exploration.expansion import Expander, Listing, Moves
from mdpkit.language.exploration.labels import Labels
from mdpkit.language.exploration.scheduling import Remainder, schedule
from mdpkit.language.exploration.sizes import Size
from mdpkit.language.exploration.staging import WASTE, Axes, distinct_values, unify_values
from mdpkit.language.exploration.steps import run_certain
from mdpkit.language.exploration.unrolling import item_slots, unroll

LOOPS = -1
"""The branch of the free steps of terminal states."""

MANY_PAIRS = 200_000
"""Pairs from which threads pay for their start."""


class Coded(NamedTuple):
    """A slot in some rows: its `size` distinct values in a `table`, and the code of each row."""

    table: Value
    size: int
    codes: Ints

    @classmethod
    def of(cls, value: Value, n_rows: int) -> Coded:
        table, size, codes = distinct_values(value, n_rows)
        return cls(table, size, codes.astype(np.min_scalar_type(size)))

    def recoded(self, numbers: Ints) -> Ints:
        """Return the codes in another table, in which the rows of this one have these `numbers`."""
        is_same = np.array_equal(numbers, np.arange(self.size))
        return self.codes if is_same else numbers.take(self.codes)


class Prefixed(NamedTuple):
    """What the prefix of one action gives its pairs. `slots` go by their place in the entry."""

    branch: int
    rewards: Floats
    tallies: tuple[Floats, ...]
    slots: dict[int, Coded]


class Part(NamedTuple):
    """The pairs of one action in a batch, of which the rows `states` have `counts` each."""

    branch: int
    states: Ints
    counts: Ints
    slots: dict[int, Coded]

    @classmethod
    def of(cls, moves: Moves[Prefixed]) -> Part:
        firsts, counts = Runs.of(moves.states)
        columns = moves.states.take(firsts), counts
        states, counts = (each.astype(np.min_scalar_type(each.max(initial=0))) for each in columns)
        return cls(moves.step.branch, states, counts, moves.step.slots)

    def by_pair(self, by_state: Ints) -> Ints:
        """Return, for each pair, the entry of its state's row."""
        return by_state.take(self.states).repeat(self.counts)


class Batch(NamedTuple):
    """The states `keys`, as in a `Piece`. `order` sorts the pairs of all the `parts` by state."""

    keys: Keys
    terminal: Mask
    offsets: Ints
    codes: Ints
    labels: list[Labels]
    rewards: Floats
    tallies: tuple[Floats, ...]
    parts: list[Part]
    order: Ints | None

    @property
    def size(self) -> Size:
        return Size(len(self.keys), len(self.rewards))


class AfterstateExpander(Expander[Prefixed, Batch]):
    """Runs only the prefix of each step. Actions with equal `remainders` share one branch."""

    def __init__(self, world: World, terminal: tuple[core.Expression, ...], ledger: Ledger) -> None:
        super().__init__(world, terminal, ledger)
        self._items = item_slots(world)
        with world.running():
            self.schedules = [schedule(unroll(world, action)) for action in world.program.actions]
        numbers: dict[Hashable, int] = {}
        self.branch_of = [numbers.setdefault(s.signature, len(numbers)) for s in self.schedules]
        self.remainders: list[Remainder] = []
        # By branch, the places in its entry that all its actions fill with one item of the state.
        # Those are coded once for each state, and not for each pair.
        self._unchanged: list[dict[int, str]] = []
        for branch, each in zip(self.branch_of, self.schedules, strict=True):
            items = {k: slot for k, slot in enumerate(each.remainder.entry) if slot in self._items}
            if branch == len(self.remainders):
                self.remainders.append(each.remainder)
                self._unchanged.append(items)
            self._unchanged[branch] = dict(self._unchanged[branch].items() & items.items())

    def rows(self, keys: Keys) -> Rows:
        rows = super().rows(keys)
        return rows.bind({s: v.items(rows[v.name])[k] for s, (v, k) in self._items.items()})

    def step(self, number: int, pairs: Rows, labels: Ints) -> Prefixed:
        arguments, by_state, by_arguments, by_pair, remainder, _ = self.schedules[number]
        branch, action = self.branch_of[number], self.world.program.actions[number]
        pairs = pairs.bind({slot: pairs[own] for slot, own in arguments.items()})
        wanted = {s: k for k, s in enumerate(remainder.entry) if k not in self._unchanged[branch]}
        # A label tells the arguments, unless the action comes from a table.
        groupings = pairs[ORIGIN], labels if action.name else None, None
        rewards, slots = [], {}
        tallies = tuple(np.zeros(pairs.size) for _ in self.ledger.tallies)
        for node, groups in zip((by_state, by_arguments, by_pair), groupings, strict=True):
            own = wanted.keys() & node.writes
            if not node.block and not own:
                continue
            run, rows, numbers = self._run_once_each(node.block, pairs, groups)
            spread = partial(_spread, numbers)
            rewards += [spread(rows[EARNED])] if np.any(rows[EARNED]) else []
            for tally, part in zip(tallies, run.tallies.values(), strict=True):
                tally += spread(part)
            for slot in own:
                coded = Coded.of(rows[slot], rows.size)
                slots[wanted[slot]] = coded._replace(codes=spread(coded.codes))
            if node is not by_pair:
                computed = (node.writes & by_pair.reads).difference(self._items, arguments)
                pairs = pairs.bind({slot: spread(rows[slot]) for slot in computed})
        try:
            total = arithmetic.add(*rewards) if len(rewards) > 1 else (*rewards, np.float64(0))[0]
        except Fault as fault:
            raise fault.locate(action.at, np.arange(pairs.size)) from None
        return Prefixed(branch, column(total, pairs.size), tallies, slots)

    def _run_once_each(
        self, block: core.Block, pairs: Rows, groups: Ints | None
    ) -> tuple[Execution, Rows, Ints | None]:
        """Run a block on one pair of each group, and also return each pair's row of the result."""
        if groups is None:
            return *run_certain(block, pairs, self.ledger), None
        firsts, numbers = number_rows([groups], pairs.size)
        try:
            return *run_certain(block, pairs.take(firsts), self.ledger), numbers
        except Fault as fault:
            fault.rows = np.flatnonzero(np.isin(numbers, np.asarray(fault.rows)))
            raise

    def loops(self, keys: Keys) -> Prefixed:
        nothing = np.zeros(len(keys))
        return Prefixed(LOOPS, nothing, (nothing,) * len(self.ledger.tallies), {})

    def gather(self, listing: Listing[Prefixed]) -> Batch:
        steps = [each.step for each in listing.moves]
        return Batch(
            listing.keys,
            listing.terminal,
            listing.offsets,
            listing.codes,
            listing.labels,
            listing.by_pair([step.rewards for step in steps]),
            tuple(map(listing.by_pair, zip(*(step.tallies for step in steps), strict=True))),
            [Part.of(moves) for moves in listing.moves],
            None if listing.order is None else listing.order.astype(np.int32),
        )

    def number_afterstates(
        self, branch: int, keys: Keys, parts: Sequence[tuple[int, Part]]
    ) -> tuple[Axes, list[Ints]]:
        """Return axes for the afterstates of a branch, and those of each part as their elements.

        Each part comes with the position of its batch in `keys`. Every slot gets an axis of its
        own if that wastes little, and else they all share one.
        """
        entry, order = self.remainders[branch].entry, list(self._items)
        is_used = np.zeros(len(keys), bool)
        for first, part in parts:
            is_used[first:][part.states] = True
        states, ranks = self.rows(keys[is_used]), np.cumsum(is_used) - 1
        # Axes in the order of the pairs let a backup read the afterstates in sequence.
        unchanged = sorted(self._unchanged[branch].items(), key=lambda each: order.index(each[1]))
        by_state = {entry[k]: Coded.of(states[slot], states.size) for k, slot in unchanged}
        by_pair = {
            entry[k]: (k, *unify_values([part.slots[k][:2] for _, part in parts]))
            for k in sorted(parts[0][1].slots)
        }
        tables = {slot: coded[:2] for slot, coded in by_state.items()}
        tables |= {slot: (table, size) for slot, (_, table, size, _) in by_pair.items()}
        sizes = [int(part.counts.sum()) for _, part in parts]
        product = math.prod(size for _, size in tables.values())

        def codes_of(number: int) -> list[Ints]:
            first, part = parts[number]
            rows = part.by_pair(ranks[first:])
            return [coded.codes.take(rows) for coded in by_state.values()] + [
                part.slots[k].recoded(recodes[number]) for k, _, _, recodes in by_pair.values()
            ]

        if product <= WASTE * sum(sizes):
            of_states = _digits([c[1:] for c in by_state.values()], states.size).take(ranks)
            present = np.zeros(product, bool)

            def elements_of(number: int) -> Ints:
                first, part = parts[number]
                elements = part.by_pair(of_states[first:])
                for k, _, size, recodes in by_pair.values():
                    elements *= size
                    elements += part.slots[k].recoded(recodes[number])
                present[elements] = True
                return elements

            elements = in_parallel(elements_of, range(len(parts)), sum(sizes) > MANY_PAIRS)
            if product <= WASTE * np.count_nonzero(present):
                return {Axis(size): {s: table} for s, (table, size) in tables.items()}, elements
        by_slot = zip(*map(codes_of, range(len(parts))), strict=True)
        columns = [np.concatenate(each) for each in by_slot]
        firsts, numbers = number_rows(columns, sum(sizes))
        values = {
            slot: take(table, codes.take(firsts))
            for (slot, (table, _)), codes in zip(tables.items(), columns, strict=True)
        }
        return {Axis(len(firsts)): values}, np.split(
            numbers.astype(np.int32), np.cumsum(sizes[:-1])
        )


def _spread(numbers: Ints | None, value: Value) -> Value:
    return value if numbers is None else take(value, numbers)


def _digits(digits: Sequence[tuple[Any, ...]], n_rows: int) -> Ints:
    """Return the numbers with these digits, each of which is a base and a column of codes."""
    numbers = np.zeros(n_rows, np.int32)
    for base, codes in digits:
        numbers *= base
        numbers += codes
    return numbers
