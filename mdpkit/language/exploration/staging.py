"""The stages of a step's remainder, each run on all combinations of the few axes that it reads.

Some combinations may never occur. A fault in one is only recorded, as the amount `FAULT`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from mdpkit import limits
from mdpkit.core.frames import Axis, Frame, project, size_of
from mdpkit.core.grouping import factorize, number_rows, recoded
from mdpkit.core.rows import offsets_of, sizes_of
from mdpkit.core.stages import FAULT, Stage, csr, deviation_from_one
from mdpkit.core.types import Floats, Ints
from mdpkit.core.workers import thread_count
from mdpkit.language import program as core
from mdpkit.language.evaluation import budget
from mdpkit.language.evaluation.budget import TooLarge
from mdpkit.language.evaluation.evaluate import evaluate
from mdpkit.language.evaluation.execute import Execution, Ledger
from mdpkit.language.evaluation.faults import Fault
from mdpkit.language.evaluation.rows import Rows
from mdpkit.language.evaluation.space import Keys
from mdpkit.language.evaluation.values import Value, column, columns_of, concatenate, take
from mdpkit.language.evaluation.world import World
from mdpkit.language.exploration.scheduling import (
    Remainder,
    inputs_of,
    is_random,
    joined,
    split_off,
)
from mdpkit.language.exploration.sizes import spread_sample
from mdpkit.language.exploration.steps import Draws, merged_draws
from mdpkit.language.exploration.unrolling import Node, item_slots

REWARD, ABSOLUTE_REWARDS = "#reward", "#absolute_rewards"
"""The amounts of a stage that are `Execution.rewards` and `Execution.absolute_rewards`."""

WASTE = 2
"""How many times as large as a set of values a product of axes may be, to stand in for it."""

_LARGE_AXIS, _HUGE_AXIS = 10_000, 1_000_000
"""The sizes of an axis from which a wasteful split is weighed, and from which it is always made."""

_LARGE_STAGE = 20_000_000
"""Entries that take longer to build than a wasteful split costs in the solve."""

_MOST_WASTE = 64
"""`WASTE` for all splits of large axes together. Fusion keeps such frames from being filled."""

_SHARED = 3
"""A stage runs once for the rows that agree on what it reads, if so many do on average."""

_ESTIMATED = 4_000_000
"""Entries of a stage beside which an estimate of its whole size takes little time."""

_FEEDING_SHARE = 1 / 2
"""The share of the room for a stage whose outcomes a later draw reads, which multiplies them."""

Axes = dict[Axis, dict[str, Value]]
"""The slots of each axis, with a row for each of its codes."""


_Built: TypeAlias = tuple[Stage, Axes | None, Callable[[Ints], object]]
"""A stage, the slots of its outputs if any outcome goes on, and what runs its rows again."""


class Staged(NamedTuple):
    """A remainder as `stages` from the frame `entry` to the frame `exit`.

    Attributes:
        keys: The key of the next state for each element of `exit`.
        reward_rounding: A bound on the error of the stages' rewards, relative to their sizes.
        reruns: By stage, a function that runs some of its rows and raises their fault.
    """

    entry: Frame
    stages: Sequence[Stage]
    exit: Frame
    keys: Keys
    reward_rounding: float = 0.0
    reruns: Mapping[Stage, Callable[[Ints], object]] = {}

    @property
    def size(self) -> int:
        """The entries of its stages and of its two outer frames, which are all held in memory."""
        return _stored(self.stages) + size_of(self.entry) + len(self.keys)


def _stored(stages: Sequence[Stage]) -> int:
    return sum(int(stage.matrix.nnz) for stage in stages)


def build_stages(
    world: World, remainder: Remainder, axes: Axes, ledger: Ledger, room: int, most: float
) -> Staged:
    """Return the stages that follow the afterstates in the product of `axes`.

    Raises:
        TooLarge: If their `size` is past the `room`, they have more than the `most` entries, or a
            frame is past a limit.
    """
    return _Stager(world, remainder, axes, ledger, room, most).staged()


def distinct_values(values: Value, size: int) -> tuple[Value, int, Ints]:
    """Return the distinct values of `size` rows in order, their count, and each row's number."""
    firsts, numbers = number_rows(columns_of(values), size)
    return take(values, firsts), len(firsts), numbers


def unify_values(tables: Sequence[tuple[Value, int]]) -> tuple[Value, int, list[Ints]]:
    """Return one table of the values in several, its size, and the new numbers for each."""
    values, sizes = zip(*tables, strict=True)
    if len(tables) == 1:
        return values[0], sizes[0], [np.arange(sizes[0], dtype=np.int32)]
    table, size, numbers = distinct_values(concatenate(values, sizes), sum(sizes))
    return table, size, np.split(numbers, np.cumsum(sizes[:-1]))


class _Part(NamedTuple):
    """The outcomes of the faultless `rows` of a batch; their targets are rows of `table`."""

    rows: Ints
    run: Execution
    draws: Draws
    deviation: float
    table: tuple[Value, int]

    @property
    def size(self) -> int:
        """The numbers that it holds until the stage is built."""
        return len(self.draws.targets) + len(columns_of(self.table[0])) * self.table[1]


class _Stager:
    def __init__(
        self,
        world: World,
        remainder: Remainder,
        axes: Axes,
        ledger: Ledger,
        room: int,
        most: float,
    ) -> None:
        self._world, self._remainder, self._ledger, self._room = world, remainder, ledger, room
        self._most = most
        nodes = [node for each in remainder.rounds for node in each]
        self._drawing = Counter(slot for node in nodes if is_random(node) for slot in node.reads)
        self._readers = Counter([*remainder.results, *(s for node in nodes for s in node.reads)])
        self._axes: Axes = {}
        self._constants: dict[str, Value] = {}
        self._ranks: dict[Axis, tuple[int, ...]] = {}
        self._entry = self._add(axes, ())
        self._stages: list[Stage] = []
        self._reruns: dict[Stage, Callable[[Ints], object]] = {}
        self._reward_rounding = 0.0
        self._waste_left = float(_MOST_WASTE)

    def staged(self) -> Staged:
        goes_on = all(self._add_stage(inputs, nodes) for inputs, nodes in self._groups())
        # In the order of the state's items, the elements of the exit may be just the states.
        places = {slot: k for k, slot in enumerate(self._remainder.results)}
        first = {a: min(places.get(s, len(places)) for s in own) for a, own in self._axes.items()}
        self._axes = {axis: self._axes[axis] for axis in sorted(first, key=first.__getitem__)}
        exit = tuple(self._axes) if goes_on else ()
        keys = self._next_keys() if goes_on else self._world.space.keys([0])
        return Staged(self._entry, self._stages, exit, keys, self._reward_rounding, self._reruns)

    def _add(self, axes: Axes, sources: Frame) -> Frame:
        """Make some slots live. Those that have only one value need no axis.

        New axes take the place of their first source. So branches that end alike number the rows
        of those stages alike, and can share them.
        """
        rank = min((self._ranks[axis] for axis in sources), default=(len(self._ranks),))
        for number, (axis, values) in enumerate(axes.items()):
            if axis.size == 1:
                self._constants |= {slot: take(value, 0) for slot, value in values.items()}
            else:
                self._axes[axis] = dict(values)
                self._ranks.setdefault(axis, (*rank, number))
        return _frame_of(axes)

    def _groups(self) -> Iterator[tuple[Frame, list[Node]]]:
        """Yield the axes of each stage, and its nodes.

        A draw that reads no axis needs no stage of its own, if only the next one reads it.
        """
        for nodes in self._remainder.rounds:
            while nodes:
                inputs, group, nodes = self._group([], nodes)
                if nodes and not inputs:
                    axes, both, rest = self._group(group, nodes)
                    reads = Counter(slot for node in both for slot in node.reads)
                    if all(reads[s] == self._readers[s] for node in group for s in node.writes):
                        inputs, group, nodes = axes, both, rest
                yield inputs, group

    def _group(self, first: list[Node], nodes: list[Node]) -> tuple[Frame, list[Node], list[Node]]:
        """Return the axes of a stage with the `first` nodes and the next, all the nodes that need
        no other axis, and the rest.
        """
        for axis in list(self._axes):
            self._split(axis, [*first, nodes[0]])
        inputs = self._axes_of(nodes[0].reads)
        given = (slot for axis in inputs for slot in self._axes[axis])
        return inputs, *split_off(first + nodes, [*self._constants, *given])

    def _axes_of(self, slots: Set[str]) -> Frame:
        read = (axis for axis, own in self._axes.items() if slots & own.keys())
        return tuple(sorted(read, key=self._ranks.__getitem__))

    def _may_waste(self, axis: Axis, nodes: list[Node], n_read: int, waste: float) -> bool:
        """Decide whether a small stage for `nodes` is worth frames that are `waste` times as large.

        Beside many riders, or with few outcomes, one on the whole `axis` soon repays its building.
        """
        if axis.size < max(_LARGE_AXIS, _MOST_WASTE * n_read) or waste > self._waste_left:
            return False
        if axis.size < _HUGE_AXIS:
            idle = (waste - 1) * size_of(tuple(self._axes)) / axis.size
            if idle > _MOST_WASTE or self._entries(nodes) < min(2 * idle * axis.size, _LARGE_STAGE):
                return False
        self._waste_left /= waste
        return True

    def _entries(self, nodes: list[Node]) -> float:
        """Estimate the entries of a stage for `nodes`, from a few of its rows."""
        writes = sorted(slot for node in nodes for slot in node.writes)
        inputs = self._axes_of({slot for node in nodes for slot in node.reads})
        axes, block = {a: self._axes[a] for a in inputs}, joined(nodes, set(writes)).block
        run = partial(self._run, block, axes, self._constants, writes)
        return float(size_of(inputs) * _sampled_lengths(run, size_of(inputs), 20).mean())

    def _split(self, axis: Axis, nodes: list[Node]) -> None:
        """Give what `nodes` read an axis of its own, so that the other slots of `axis` ride along.

        That is done if the axis is nearly their product, or if it `_may_waste` more.
        """
        slots = nodes[-1].reads
        values = self._axes[axis]
        sides = [[slot for slot in values if (slot in slots) == side] for side in (False, True)]
        if not all(sides):
            return
        parts = [distinct_values(tuple(values[slot] for slot in s), axis.size) for s in sides]
        (_, n_others, _), (_, n_read, _) = parts
        waste = n_others * n_read / axis.size
        if waste > WASTE and not self._may_waste(axis, nodes, n_read, waste):
            return
        del self._axes[axis]
        halves: Axes = {}
        columns = np.zeros(axis.size, np.int64)
        # With the first slot still in front, the axes stay in the order of the state.
        for k in (1, 0) if next(iter(values)) in slots else (0, 1):
            table, size, numbers = parts[k]
            halves[Axis(size)] = dict(zip(sides[k], table, strict=True))
            columns = columns * size + numbers
        outputs = self._add(halves, (axis,))
        place = max((k + 1 for k, s in enumerate(self._stages) if axis in s.outputs), default=0)
        if place and waste <= WASTE and self._stages[place - 1].n_outputs < 2**31 / WASTE:
            old = self._stages[place - 1]
            self._stages[place - 1] = new = old.with_axis_split(axis, outputs, columns)
            if old in self._reruns:
                self._reruns[new] = self._reruns.pop(old)
            return
        # The last column, which every stage has for the end of play, stays empty.
        matrix = csr(np.ones(axis.size), columns, np.arange(axis.size + 1), size_of(outputs) + 1)
        self._stages.insert(place, Stage((axis,), outputs, matrix))

    def _add_stage(self, inputs: Frame, nodes: Sequence[Node]) -> bool:
        """Run `nodes` on the product of `inputs`, and return whether any outcome goes on."""
        if size_of(inputs) > limits.TRANSITIONS.value or size_of(tuple(self._axes)) > 2**62:
            raise TooLarge(limits.TRANSITIONS, "the model")
        axes = {axis: self._axes.pop(axis) for axis in inputs}
        for node in nodes:
            self._readers.subtract(node.reads)
            self._drawing.subtract(node.reads if is_random(node) else ())
        given = [slot for values in axes.values() for slot in values]
        slots = given + [slot for node in nodes for slot in sorted(node.writes)]
        live = [slot for slot in slots if self._readers[slot]]
        is_passing = live == given and not any(map(is_random, nodes))
        return self._append(
            *(self._by_classes(axes, nodes, live) or self._built(axes, nodes, live, is_passing))
        )

    def _append(self, stage: Stage, outputs: Axes | None, rerun: Callable[[Ints], object]) -> bool:
        self._stages.append(stage)
        self._reruns[stage] = rerun
        self._add(outputs or {}, stage.inputs)
        return outputs is not None

    def _built(
        self, axes: Axes, nodes: Sequence[Node], live: list[str], is_passing: bool = False
    ) -> _Built:
        """Run `nodes` on each row. If they only earn or check, `is_passing` keeps the axes."""
        block, inputs = joined(nodes, set(live), live).block, tuple(axes)
        run = partial(self._run, block, axes, dict(self._constants), live)
        parts = _parts(run, size_of(inputs), self._room_for(live))
        if not (tables := [part.table for part in parts if part.table[1]]):
            return self._stage(inputs, (), parts, iter(())), None, run
        if is_passing:
            outputs, recodes = axes, [p.rows.take(p.draws.targets.argsort()) for p in parts]
        else:
            table, size, recodes = unify_values(tables)
            outputs = {Axis(size): dict(zip(live, table, strict=True))}
        return self._stage(inputs, _frame_of(outputs), parts, iter(recodes)), outputs, run

    def _classes(self, axes: Axes, nodes: Sequence[Node]) -> tuple[Ints, Ints] | None:
        """Group the rows of a large stage that agree on all that it reads, if many do."""
        if (size := size_of(tuple(axes))) < _LARGE_AXIS or not any(map(is_random, nodes)):
            return None
        slots = _slots_at(axes, np.arange(size))
        rows = Rows(self._world, size, self._constants | slots).renumbered()
        try:
            values = tuple(evaluate(each, rows) for each in inputs_of(nodes, slots.keys()))
        except Fault:
            return None
        firsts, numbers = number_rows(columns_of(values), size)
        return (firsts, numbers) if _SHARED * len(firsts) <= size else None

    def _by_classes(self, axes: Axes, nodes: Sequence[Node], live: list[str]) -> _Built | None:
        """Run `nodes` once for each of the `_classes`, and pass the other live slots on."""
        if not (found := self._classes(axes, nodes)):
            return None
        firsts, classes = found
        own = {Axis(len(firsts)): (given := _slots_at(axes, firsts))}
        kernel, outputs, run = self._built(own, nodes, [s for s in live if s not in given])
        if sizes_of(kernel.matrix.indptr, classes).sum() > self._room_for(live):
            raise TooLarge(limits.TRANSITIONS, "the model")
        riders, codes = axes, cast(Ints, np.arange(len(classes)))
        if outputs is None or kernel.outputs or not given.keys() <= set(live):
            slots = {s: v for s, v in _slots_at(axes, codes).items() if s in live and outputs}
            table, size, codes = distinct_values(tuple(slots.values()), len(codes))
            riders = {Axis(size): dict(zip(slots, table, strict=True))}
        if size_of(tuple(riders)) * kernel.n_outputs >= 2**31 - 1:
            return None
        stage = kernel.copied(tuple(axes), classes, _frame_of(riders), codes)
        stage, outputs = _compacted(stage, outputs and riders | outputs)
        return stage, outputs, lambda rows: run(classes.take(rows))

    def _run(
        self, block: core.Block, axes: Axes, slots: dict[str, Value], live: list[str], rows: Ints
    ) -> _Part:
        run = Execution(Rows(self._world, len(rows), slots | _slots_at(axes, rows)), self._ledger)
        ended = run.block(block, run.rows)
        results = tuple(ended[slot] for slot in live) if ended.size else ()
        table, size, targets = distinct_values(results, ended.size)
        draws = merged_draws(run, ended, targets, np.int32(size), may_fall=True)
        draws = draws._replace(targets=draws.targets.astype(np.min_scalar_type(size)))
        deviation = deviation_from_one(draws.probabilities, offsets_of(draws.lengths))
        return _Part(rows, run, draws, deviation, (table, size))

    def _room_for(self, live: list[str]) -> float:
        """Return the most entries for the next stage, after which these slots are `live`."""
        share = _FEEDING_SHARE if any(self._drawing[slot] for slot in live) else 1
        stored = _stored(self._stages)
        return min((self._room - stored) * share, self._most - stored)

    def _stage(
        self, inputs: Frame, outputs: Frame, parts: Sequence[_Part], recodes: Iterator[Ints]
    ) -> Stage:
        n_rows, stop = size_of(inputs), size_of(outputs)
        lengths, first = np.zeros(n_rows, np.int64), 0
        columns = np.empty(sum(len(part.draws.targets) for part in parts), np.int32)
        amounts = {
            name: np.zeros(n_rows) for name in (REWARD, ABSOLUTE_REWARDS, *self._ledger.tallies)
        }
        rounding = 0.0
        for rows, run, draws, _, (_, size) in parts:
            lengths[rows] = draws.lengths
            recode = np.append(next(recodes), stop) if size else np.array([stop])
            used = recode[: draws.targets.max().item() + 1]
            columns[first : (first := first + len(draws.targets))] = recoded(draws.targets, used)
            own = {REWARD: run.rewards, ABSOLUTE_REWARDS: run.absolute_rewards, **run.tallies}
            for name, by_row in own.items():
                amounts[name][rows] = by_row
            rounding = max(rounding, float(np.max(run.rounding)))
        self._reward_rounding += rounding
        amounts[FAULT] = (lengths == 0).astype(float)
        probabilities = np.concatenate([np.zeros(0), *(part.draws.probabilities for part in parts)])
        matrix = csr(probabilities, columns, offsets_of(lengths), stop + 1)
        earned = np.concatenate([np.zeros(0), *(part.draws.earned for part in parts)])
        amounts = {name: by_row for name, by_row in amounts.items() if by_row.any()}
        itemized = earned if earned.any() else None
        deviation = max((part.deviation for part in parts), default=0.0)
        return Stage(inputs, outputs, matrix, deviation, amounts, itemized)

    def _next_keys(self) -> Keys:
        space = self._world.space
        if size_of(tuple(self._axes)) > limits.PAIRS.value:
            raise TooLarge(limits.PAIRS, "after its last draw, the model")
        if _stored(self._stages) + size_of(self._entry) + size_of(tuple(self._axes)) > self._room:
            raise TooLarge(limits.TRANSITIONS, "the model")
        keys = space.keys([0])
        for size, values in [(1, self._constants), *((a.size, v) for a, v in self._axes.items())]:
            own = space.keys(np.zeros(size, np.int64))
            items = item_slots(self._world).values()
            for slot, (variable, position) in zip(self._remainder.results, items, strict=True):
                if slot in values:
                    codes, inside = variable.domain.codes(values[slot])
                    codes = space.keys(column(codes * inside, size))
                    own = own + codes * variable.stride_of(position)
            keys = np.add.outer(keys, own).ravel()
        return keys


def _frame_of(axes: Axes) -> Frame:
    return tuple(axis for axis in axes if axis.size > 1)


def _slots_at(axes: Axes, elements: Ints) -> dict[str, Value]:
    """Return the slots of `axes` in some elements of their product."""
    slots: dict[str, Value] = {}
    for axis, values in axes.items():
        codes = project(elements, tuple(axes), (axis,))
        slots |= {slot: take(value, codes) for slot, value in values.items()}
    return slots


def _compacted(stage: Stage, outputs: Axes | None) -> tuple[Stage, Axes | None]:
    """Join the outputs into one axis, unless the stage nearly fills their product."""
    if not outputs or len(stage.outputs) < 2 or stage.outputs == stage.inputs:
        return stage, outputs
    used, columns = factorize(stage.matrix.indices)
    used = used[used < stage.n_outputs]
    if stage.n_outputs <= WASTE * len(used):
        return stage, outputs
    joint = {Axis(len(used)): _slots_at(outputs, used)}
    matrix = csr(stage.matrix.data, columns, stage.matrix.indptr, len(used) + 1)
    return replace(stage, outputs=_frame_of(joint), matrix=matrix), joint


def _parts(run: Callable[[Ints], _Part], n_rows: int, room: float) -> list[_Part]:
    """Run all the rows of a stage, unless they or an estimate show that it is past the `room`."""
    parts, held = [], 0
    for part in _faultless(run, range(n_rows)):
        parts.append(part)
        before, held = held, held + part.size
        is_due = before <= min(room / 4, _ESTIMATED) < held
        if held > room or (is_due and _least_size(run, n_rows) > room):
            raise TooLarge(limits.TRANSITIONS, "the model")
    return parts


def _faultless(run: Callable[[Ints], _Part], rows: Sequence[int] | Ints) -> Iterator[_Part]:
    """Run `rows` in batches, each without those of its rows that have a fault."""

    def attempt(batch: slice) -> _Part | None:
        some = rows[batch]
        left = np.arange(some.start, some.stop) if isinstance(some, range) else np.asarray(some)
        while len(left):
            try:
                return run(left)
            except Fault as fault:
                left = np.delete(left, slice(None) if fault.rows is None else fault.rows)
        return None

    return filter(None, budget.Batches(thread_count()).run(len(rows), attempt))


def _least_size(run: Callable[[Ints], _Part], n_rows: int) -> float:
    """Estimate the sum of the sizes of a stage's parts from samples, less four standard errors."""
    if (count := min(n_rows // 50, 2_000)) < 20:
        return 0
    lengths = _sampled_lengths(run, n_rows, count)
    entries = n_rows * (lengths.mean() - 4 * lengths.std() / count**0.5)
    # Only neighbouring rows show how many of a batch's outcomes are alike.
    length = int(budget.BATCH_WIDTH / (lengths.mean() + 1)) + 1
    batches = (range(first, min(first + length, n_rows)) for first in spread_sample(n_rows, 4))
    parts = [part for rows in batches for part in _faultless(run, rows)]
    sizes = sum(part.size for part in parts), sum(len(part.draws.targets) for part in parts)
    return float(entries * sizes[0] / max(sizes[1], 1))


def _sampled_lengths(run: Callable[[Ints], _Part], n_rows: int, count: int) -> Floats:
    found = [part.draws.lengths for part in _faultless(run, spread_sample(n_rows, count))]
    return np.concatenate([*found, np.zeros(count - sum(map(len, found)))])
