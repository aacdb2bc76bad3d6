"""A factored model of given states, and the search for the reachable ones by products of masks."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from mdpkit import limits
from mdpkit.core import progress
from mdpkit.core.contraction import Contraction
from mdpkit.core.factored import Branch, FactoredTransitions
from mdpkit.core.frames import Axis, Frame, project, projection, rearrange, shape_of, size_of
from mdpkit.core.grouping import distinct
from mdpkit.core.rows import members, offsets_of, owners
from mdpkit.core.sampling import ItemizedBranch, StagedSampler
from mdpkit.core.stages import FAULT, rounding_of
from mdpkit.core.tails import with_common_tail
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.core.workers import extremes, gather, in_chunks
from mdpkit.errors import LimitError
from mdpkit.language import program as core
from mdpkit.language.evaluation import budget
from mdpkit.language.evaluation.budget import TooLarge
from mdpkit.language.evaluation.faults import Fault
from mdpkit.language.evaluation.space import Keys
from mdpkit.language.exploration.afterstates import LOOPS, AfterstateExpander
from mdpkit.language.exploration.expansion import Faulty
from mdpkit.language.exploration.keysets import positions, union
from mdpkit.language.exploration.labels import unify
from mdpkit.language.exploration.sizes import Size, spread_sample
from mdpkit.language.exploration.staging import (
    ABSOLUTE_REWARDS,
    REWARD,
    WASTE,
    Staged,
    build_stages,
)
from mdpkit.language.exploration.steps import with_errors
from mdpkit.language.exploration.terms import Part, Placed, add_term, number_afterstates
from mdpkit.language.lowering.liveness import contains

_USES = 100
"""The products that a solver is taken to need, when it is decided which stages to fuse."""

_ROUND = 1_000_000
"""The fixed cost of a round of the search, in pairs that could be listed in that time."""

_STATES_AT_ONCE = 1 << 18
"""Enough states to share the statements of a prefix, and few enough for the cache."""

_NEAR = 16
"""Once one in so many states of the box is reached, all of it is compiled."""

_LARGE_ROUND = 10_000_000
"""A round whose stages would have so many entries is tried on samples first."""

_FIRST_SAMPLE = 4

_NARROW_ROUNDS = 50
"""After so many rounds that add little, the flat search with its guesses does better."""


class Narrow(Exception):
    """The search has so many small levels that a flat model would be quicker to explore."""


class Unfit(Exception):
    """The stages are past a limit, as `excess` says. The states `seen` can be reached."""

    def __init__(self, excess: TooLarge, seen: Keys) -> None:
        self.excess, self.seen = excess, seen


class Factored:
    """The states `keys` with all their pairs, whose next states may lie outside `keys`.

    The attributes by state and by pair are as in a `Piece`, but at first `rewards` and `tallies`
    are only those of the prefixes. `afterstates` count through the entry frames of the `branches`.

    Raises:
        TooLarge: If the stages are past a limit, or have more than the `most` entries.
    """

    def __init__(self, expander: AfterstateExpander, keys: Keys, most: float = np.inf) -> None:
        self.expander, self.world, self.keys = expander, expander.world, keys
        self.faulty: list[Faulty] = []
        self.terminal, counts, parts = np.empty(len(keys), bool), np.zeros(len(keys), np.int32), []
        Size().check_estimate(expander, keys)
        self.size = Size()
        for start in range(0, len(keys), _STATES_AT_ONCE):
            own = slice(start, start + _STATES_AT_ONCE)
            self.terminal[own], found, faulty = expander.expand(keys[own])
            for part in found:
                parts.append(part._replace(states=(part.states + start).astype(np.int32)))
                counts[parts[-1].states] += part.counts
            self.faulty += faulty
            self.size = self.size.plus([Size(len(keys[own]), int(counts[own].sum()))])
            self.size.check(expander)
            progress.report(f"compiling: {self.size.states:,} states", self.size.states / len(keys))
        self.offsets = offsets_of(counts)
        self.branches: list[Staged] = []
        self._contracted: dict[int, tuple[list[tuple[Keys, Contraction]], Ints]] = {}
        with budget.fresh():
            self._build_branches(self._add_up(parts), most)

    def _add_up(self, parts: Sequence[Part]) -> Placed:
        """Make the labels, the rewards and the tallies by pair."""
        n_pairs, free, placed = self.size.pairs, self.offsets[:-1].copy(), []
        self.labels, recodes = unify([[p.labels] for p in parts], [p.codes for p in parts])
        self.codes = np.zeros(n_pairs, recodes[0].dtype)
        amounts = [np.zeros(n_pairs) for _ in ("reward", *self.expander.ledger.tallies)]
        self.rewards, self.tallies = amounts[0], tuple(amounts[1:])
        for part, recode in zip(parts, recodes, strict=True):
            placed.append((part, places := free.take(part.states)))
            free[part.states] += part.counts
            add_term(self.codes, places, part.counts, gather(recode, part.codes), part.starts)
            for term in part.terms:
                for total, table in zip(amounts, term.amounts, strict=False):
                    if table is not None:
                        add_term(total, places, part.counts, term.spread(table), term.starts)
        if n_pairs and not np.isfinite(list(map(extremes, amounts))).all():
            # The flat form tells where a sum overflows, and whether play gets there.
            raise TooLarge(limits.TRANSITIONS, "the model")
        return placed

    def _build_branches(self, placed: Placed, most: float) -> None:
        self.afterstates: Ints = np.zeros(self.size.pairs, np.int32)
        for branch in sorted({part.branch for part, _ in placed}):
            own = [each for each in placed if each[0].branch == branch]
            start = sum(size_of(each.entry) for each in self.branches)
            if branch == LOOPS:
                ends = np.flatnonzero(self.terminal)
                self.afterstates[self.offsets[ends]] = np.arange(len(ends))
                frame = (Axis(len(ends)),)
                self.branches.append(Staged(frame, (), frame, self.keys[ends]))
                continue
            remainder, items = self.expander.remainders[branch], list(self.expander.items)
            # With the state's items first and in order, a backup reads the afterstates in sequence.
            entry = sorted(enumerate(remainder.entry), key=lambda e: [*items, e[1]].index(e[1]))
            read = {slot for nodes in remainder.rounds for node in nodes for slot in node.reads}
            axes = number_afterstates(own, dict(entry), read, self.afterstates, start)
            room = limits.TRANSITIONS.value - sum(each.size for each in self.branches)
            left = most - self.stored_size
            staged = build_stages(self.world, remainder, axes, self.expander.ledger, room, left)
            self.branches.append(staged)

    @property
    def stored_size(self) -> int:
        return sum(int(stage.matrix.nnz) for each in self.branches for stage in each.stages)

    def keep(self, keys: Keys) -> None:
        """Drop all but these states, which lead to no others. The stages stay as they are."""
        is_kept, counts = positions(keys, self.keys) >= 0, np.diff(self.offsets)
        pairs = is_kept.repeat(counts)
        self.keys, self.terminal = keys, self.terminal[is_kept]
        self.offsets, self.afterstates = offsets_of(counts[is_kept]), self.afterstates[pairs]
        self.rewards, self.tallies = self.rewards[pairs], tuple(t[pairs] for t in self.tallies)
        self.labels, (recode,) = unify([self.labels], [codes := self.codes[pairs]])
        self.codes = gather(recode, codes)
        self._contracted = {k: (each, a[pairs]) for k, (each, a) in self._contracted.items()}

    @cached_property
    def successors(self) -> Keys:
        """The keys of `keys` and of all that may follow them, and perhaps of more."""
        can_stop = any(stage.can_stop for each in self.branches for stage in each.stages)
        box = self.world.space.size
        end = self.world.space.keys([box] * can_stop)
        if len(self.keys) >= box and self.keys[box - 1] == box - 1:
            return np.append(self.keys[:box], union([self.keys[box:], end]))
        return union([self.keys, end, *(branch.keys for branch in self.branches)])

    def operator(self, columns: Keys, uses: int = _USES) -> FactoredTransitions:
        """Return the transitions to the states `columns`, which must hold all that can follow."""
        if uses not in self._contracted:
            planned, afterstates = _planned(self.branches, uses), self.afterstates
            if any(entry != contraction.entry for entry, _, contraction in planned):
                afterstates = gather(_projection((e, c) for e, _, c in planned), afterstates)
            self._contracted[uses] = [(keys, each) for _, keys, each in planned], afterstates
        ends, afterstates = self._contracted[uses]
        branches = (Branch(each, np.maximum(positions(columns, keys), 0)) for keys, each in ends)
        return FactoredTransitions(afterstates, tuple(branches), len(columns))

    def _projection(self, contractions: Sequence[Contraction]) -> Ints:
        return _projection(zip((each.entry for each in self.branches), contractions, strict=True))

    def _has(self, amount: str) -> bool:
        return any(amount in stage.amounts for each in self.branches for stage in each.stages)

    def add_expected_amounts(self) -> Floats | None:
        """Add what the stages earn to `rewards` and `tallies`, and return the rewards' errors."""
        tallies = dict(zip(self.expander.ledger.tallies, self.tallies, strict=True))
        if not (
            amounts := [name for name in (REWARD, ABSOLUTE_REWARDS, *tallies) if self._has(name)]
        ):
            return None
        sums = [_contraction(each, (), len(amounts), amounts) for each in self.branches]
        expected = {name: _expected(sums, name) for name in {REWARD, *amounts}}
        rounding = max(each.reward_rounding for each in self.branches)
        rounding += max(rounding_of(each.stages) for each in sums)
        table, rewards = self._projection(sums), self.rewards
        if is_direct := 8 * len(table) < len(rewards):
            expected = {name: by_element.take(table) for name, by_element in expected.items()}
        errors = np.empty_like(rewards) if ABSOLUTE_REWARDS in amounts else None

        def add(pairs: slice) -> None:
            elements = self.afterstates[pairs]
            elements = (elements if is_direct else table.take(elements)).astype(np.intp)
            own = {name: by_element.take(elements) for name, by_element in expected.items()}
            for name in own.keys() & tallies:
                tallies[name][pairs] += own[name]
            if errors is not None:
                with np.errstate(all="ignore"):
                    parts = rewards[pairs], own[REWARD], own[ABSOLUTE_REWARDS], rounding
                    rewards[pairs], errors[pairs] = with_errors(*parts)

        with self.world.running():
            in_chunks(add, len(rewards))
        return errors

    @cached_property
    def faulty_pairs(self) -> Mask | None:
        """The pairs that can run into a fault of a stage, if there is such a fault."""
        if not self._has(FAULT):
            return None
        searches = [_contraction(each, (), 1, [FAULT]) for each in self.branches]
        return gather(
            gather(_expected(searches, FAULT) > 0, self._projection(searches)), self.afterstates
        )

    def faults_in(self, keys: Keys) -> list[Faulty]:
        """Return the faults of those of its states that are among the sorted `keys`."""
        found = [*self.faulty, *self._stage_faults()]
        found = [each._replace(keys=each.keys[positions(keys, each.keys) >= 0]) for each in found]
        return [each for each in found if len(each.keys)]

    def _stage_faults(self) -> Iterator[Faulty]:
        if self.faulty_pairs is not None:
            states = owners(self.offsets)[self.faulty_pairs]
            actions = self.actions_of(self.codes[self.faulty_pairs])
            for action in distinct(actions).tolist():
                keys = self.keys[distinct(states[actions == action])]
                yield Faulty(self.world, keys, action, UnknownFault(str(action)))

    def actions_of(self, codes: Ints) -> Ints:
        """Return the number of the action that each label belongs to."""
        actions = [labels.action for labels in self.labels]
        return np.repeat(actions, [labels.size for labels in self.labels]).take(codes)

    def raise_fault(self, pair: int) -> None:
        """Raise the first fault that `pair` can run into in its stages."""
        element = self.afterstates[[pair]]
        for entry, stages, _, _, _, reruns in self.branches:
            for number, stage in enumerate(stages if 0 <= element[0] < size_of(entry) else ()):
                before = Contraction(stages[:number], stage.inputs, 1)
                masses = np.zeros(size_of(before.entry))
                masses[project(element, entry, before.entry)] = 1
                masses = rearrange(before.push(masses, True)[0], before.exit, stage.inputs).ravel()
                if len(rows := np.flatnonzero(masses * stage.amounts.get(FAULT, 0))):
                    reruns[stage](rows[:1])
            element = element - size_of(entry)

    def sampler(self, sign: float) -> StagedSampler:
        """Return the sampler of a whole model that was compiled with its rewards itemized."""
        branches = [
            ItemizedBranch(entry, stages, exit, np.maximum(positions(self.keys, keys), 0))
            for entry, stages, exit, keys, *_ in self.branches
        ]
        return StagedSampler(self.afterstates, self.rewards, branches, len(self.keys) - 1, sign)


def _planned(branches: Sequence[Staged], uses: int) -> list[tuple[Frame, Keys, Contraction]]:
    """Return each branch's entry, the keys of its exit, and its contraction."""
    groups: dict[Hashable, list[int]] = {}
    for number, each in enumerate(branches):
        is_alone = uses < _USES or len(branches) == 1 or each.keys.dtype == object
        key = number if is_alone else (shape_of(each.exit), each.keys.tobytes())
        groups.setdefault(key, []).append(number)
    planned = {}
    for numbers in groups.values():
        own = [branches[number] for number in numbers]
        found = len(own) > 1 and with_common_tail([each[:3] for each in own], uses)
        found = found or [(each.entry, _contraction(each, each.exit, uses)) for each in own]
        for number, (entry, contraction) in zip(numbers, found, strict=True):
            exit = own[0].exit if contraction.tail else branches[number].exit
            keys = rearrange(own[0].keys, exit, _checked(contraction).exit).ravel()
            planned[number] = entry, keys, contraction
    return [planned[number] for number in range(len(branches))]


def _projection(branches: Iterable[tuple[Frame, Contraction]]) -> Ints:
    """Return each element of some entries, as counted through those of their contractions."""
    tables, start = [], 0
    for entry, contraction in branches:
        tables.append(projection(entry, contraction.entry, start))
        start += size_of(contraction.entry)
    return np.concatenate(tables) if len(tables) > 1 else tables[0]


def _contraction(
    staged: Staged, exit: Frame, uses: int, amounts: Sequence[str] = ()
) -> Contraction:
    return _checked(Contraction(staged.stages, exit, uses, amounts, staged.entry))


def _checked(contraction: Contraction) -> Contraction:
    if contraction.widest > limits.PAIRS.value:
        raise TooLarge(limits.PAIRS, "between two draws, the model")
    return contraction


def _expected(contractions: Sequence[Contraction], amount: str) -> Floats:
    """Return the expectation of an amount over the entry frames of `contractions`, in turn."""
    return np.concatenate([each.pull(np.zeros(1), amount=amount) for each in contractions])


class UnknownFault(Fault):
    """Stands for a fault in a stage, until the state that has it is compiled alone."""


class FactoredSearch:
    """`models` holds, for each world, all states that any of them can reach from the `roots`.

    If some of those are `faulty`, it holds enough states to show the way there instead.

    Raises:
        Unfit: If the stages are past a limit.
        Narrow: If it is not `patient`, and the flat search promises to be quicker.
    """

    def __init__(self, expanders: Sequence[AfterstateExpander], roots: Keys, patient: bool) -> None:
        self.expanders = expanders
        self._space = expanders[0].world.space
        self._may_take_box = self._space.size <= limits.STATES.value
        steps = (a.step.random for each in expanders for a in each.world.program.actions)
        self._may_stop = any(contains(block, core.Stop) for block in steps)
        self._spent, self._size = 0, Size()
        self._seen = roots
        try:
            self._search(roots, patient)
        except TooLarge as excess:
            raise Unfit(excess, self._seen) from None

    def _search(self, roots: Keys, patient: bool) -> None:
        seen, frontier, narrow_rounds = roots, roots, 0
        while True:
            seen, frontier = self._compile_round(seen, frontier)
            keys = self.models[0].keys
            reached = self._closure(frontier, seen) if len(frontier) else seen
            is_whole = (positions(keys, seen) >= 0).all()
            outside = reached[positions(keys, reached) < 0]
            frontier, seen = outside[positions(seen, outside) < 0], union([seen, reached])
            self.faulty = [each for model in self.models for each in model.faults_in(seen)]
            if is_whole and self.faulty:
                return
            if is_whole and not len(frontier) and len(keys) <= WASTE * len(seen):
                for model in self.models if len(keys) > len(seen) else ():
                    model.keep(seen)
                return
            if self.faulty:
                seen, frontier = seen[positions(frontier, seen) < 0], frontier[:0]
            narrow_rounds += self.models[0].size.pairs < _ROUND / 250
            Size(len(seen)).check(self.expanders[0])
            if narrow_rounds > _NARROW_ROUNDS and not patient and not self._may_take_box:
                raise Narrow
            del self.models

    def _compile_round(self, seen: Keys, frontier: Keys) -> tuple[Keys, Keys]:
        """Set the next `models`, and return `seen` and `frontier` with what was found meanwhile."""
        box: list[Factored] = []
        is_closed = False
        if len(frontier) > 4 * _FIRST_SAMPLE and 2 * len(seen) <= self._space.size:
            may_take_box, count = self._may_take_box, len(seen)
            with suppress(TooLarge):
                most = min(_LARGE_ROUND, limits.TRANSITIONS.value / 20)
                box = self._whole_box(seen, frontier, most)
                self.models = box or self._compile(seen, frontier, most)
                return seen, frontier
            self._may_take_box = may_take_box
            seen, frontier = self._scouted(seen, frontier)
            # Where samples find nothing new, the rest of the box is likely out of reach.
            is_closed = len(seen) == count
        with suppress(TooLarge):
            box = [] if is_closed else self._whole_box(seen, frontier, np.inf)
        self.models = box or self._compile(seen, frontier, np.inf)
        return seen, frontier

    def _scouted(self, seen: Keys, frontier: Keys) -> tuple[Keys, Keys]:
        """Where stages are large, add what samples of the frontier lead to, while that is much.

        The next round is then nearly the last, and shows at once if the model cannot fit.
        """
        goes_on, count = True, _FIRST_SAMPLE
        while goes_on and 4 * count < len(frontier):
            sample = frontier[spread_sample(len(frontier), count)]
            self.models = [Factored(expander, sample) for expander in self.expanders]
            reached = self._closure(sample, seen)
            new = reached[positions(seen, reached) < 0]
            # A stage may grow with the square of the states.
            is_cheap = 64 * self.models[0].stored_size < _LARGE_ROUND
            goes_on, count = is_cheap or 4 * len(new) > len(seen), count * (4 if is_cheap else 1)
            seen, frontier = union([seen, new]), union([frontier, new])
            goes_on &= not (len(new) and self._is_near_box(seen))
            Size(len(seen)).check(self.expanders[0])
        return seen, frontier

    def _is_near_box(self, seen: Keys) -> bool:
        return self._may_take_box and self._space.size <= _NEAR * len(seen)

    def _whole_box(self, seen: Keys, frontier: Keys, most: float) -> list[Factored]:
        """Compile all combinations of the variables, if that is due and they fit."""
        if not (len(frontier) and self._may_take_box):
            return []
        box, size = self._space.size, self._size
        if not size.states and len(seen) < box:
            size = Size(1, *self.expanders[0].count(seen[:1]))
        is_due = 2 * len(seen) <= box and self._is_near_box(seen)
        is_due |= (self._spent + _ROUND) * size.states > box * max(size.pairs, size.states)
        if is_due and size.would_fit(box):
            self._may_take_box = False
            # A state that is past a limit may be one that cannot be reached.
            with suppress(LimitError):
                keys = np.arange(box + self._may_stop)
                return [Factored(expander, keys, most) for expander in self.expanders]
        return []

    def _compile(self, seen: Keys, frontier: Keys, most: float) -> list[Factored]:
        """Compile the frontier; or all that is seen, where that may be enough."""
        self._seen = seen
        keys = frontier if (is_part := 0 < 2 * len(frontier) < len(seen)) else seen
        if len(frontier) and not is_part and self._may_stop:
            keys = union([keys, self._space.keys([self._space.size])])
        models = [Factored(expander, keys, most) for expander in self.expanders]
        self._size = self._size.plus([models[0].size]) if is_part else models[0].size
        self._size.check(self.expanders[0])
        self._spent += _ROUND + models[0].size.pairs
        return models

    def _closure(self, sources: Keys, seen: Keys) -> Keys:
        """Return what `sources` lead to by way of compiled states, and perhaps some of `seen`."""
        models = self.models
        columns = union(m.successors for m in models) if len(models) > 1 else models[0].successors
        if (reached := positions(seen, columns) >= 0).all():
            return columns
        # A large model is likely to be the last, whose operator the solvers will use.
        is_whole = len(models[0].keys) >= len(seen)
        uses = _USES if is_whole and models[0].size.pairs > _ROUND / 5 else 1
        operators = [model.operator(columns, uses) for model in models]
        compiled = positions(models[0].keys, columns)
        frontier = positions(columns, sources)
        while len(leaving := (own := compiled.take(frontier))[own >= 0]) and not reached.all():
            found = reached.copy()
            for model, operator in zip(models, operators, strict=True):
                pairs = members(model.offsets, leaving)
                if model.faulty_pairs is not None:
                    pairs = pairs[~model.faulty_pairs[pairs]]
                found |= operator.successors(pairs)
            frontier, reached = np.flatnonzero(found ^ reached), found
        return columns[reached]
