"""A factored model of given states, and the search for the reachable ones by products of masks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from mdpkit import limits
from mdpkit.core import progress
from mdpkit.core.contraction import Contraction
from mdpkit.core.factored import Branch, FactoredTransitions
from mdpkit.core.frames import Axis, Frame, project, projection, rearrange, size_of
from mdpkit.core.grouping import distinct
from mdpkit.core.rows import offsets_of, owners
from mdpkit.core.sampling import ItemizedBranch, StagedSampler
from mdpkit.core.stages import FAULT, rounding_of
from mdpkit.core.threads import gather, in_chunks, in_parallel
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.errors import LimitError
from mdpkit.language.evaluation import budget
from mdpkit.language.evaluation.budget import TooLarge
from mdpkit.language.evaluation.faults import Fault
from mdpkit.language.evaluation.space import Keys
from mdpkit.language.exploration.afterstates import LOOPS, MANY_PAIRS, AfterstateExpander, Batch
from mdpkit.language.exploration.expansion import Faulty
from mdpkit.language.exploration.keysets import positions, union
from mdpkit.language.exploration.labels import unify
from mdpkit.language.exploration.sizes import Size
from mdpkit.language.exploration.staging import ABSOLUTE_REWARDS, REWARD, Staged, build_stages
from mdpkit.language.exploration.steps import with_errors

_USES = 100
"""The products that a solver is taken to need, when it is decided which stages to fuse."""

_ROUND = 200_000
"""The fixed cost of a round of the search, in pairs that could be listed in that time."""

_NEAR = 16
"""Once one in so many states of the box is reached, all of it is compiled."""

_SMALL_BOX = 1000
"""States that cost no more to compile than a round of the search."""

_NARROW_ROUNDS = 50
"""After so many rounds that add little, the flat search with its guesses does better."""


class Narrow(Exception):
    """The search has so many small levels that a flat model would be quicker to explore."""


class Factored:
    """The states `keys` with all their pairs, whose next states may lie outside `keys`.

    The attributes by state and by pair are as in a `Piece`, but at first `rewards` and `tallies`
    are only those of the prefixes. `afterstates` count through the entry frames of the `branches`.
    """

    def __init__(self, expander: AfterstateExpander, keys: Keys) -> None:
        self.expander, self.world, self.keys = expander, expander.world, keys
        self.faulty: list[Faulty] = []
        self.size, batches = Size(), []
        self.size.check_estimate(expander, keys)
        for batch, faulty in expander.expand(keys):
            batches.append(batch)
            self.faulty += faulty
            self.size = self.size.plus([batch.size])
            self.size.check(expander)
            progress.report(f"compiling: {self.size.states:,} states", self.size.states / len(keys))
        self.terminal = np.concatenate([batch.terminal for batch in batches])
        self.offsets = offsets_of(np.concatenate([np.diff(batch.offsets) for batch in batches]))
        self.branches: list[Staged] = []
        self._contracted: dict[int, tuple[list[Contraction], Ints]] = {}
        with budget.fresh():
            self._assemble(batches, self._number_afterstates(batches))

    def _number_afterstates(self, batches: Sequence[Batch]) -> dict[int, Ints]:
        """Build the `branches`, and return the afterstates of each part of a batch, by its `id`."""
        firsts = np.cumsum([0, *(len(batch.keys) for batch in batches[:-1])]).tolist()
        parts = [
            (k, part) for k, batch in zip(firsts, batches, strict=True) for part in batch.parts
        ]
        numbered, start = {}, 0
        for branch in sorted({part.branch for _, part in parts}):
            own = [(first, part) for first, part in parts if part.branch == branch]
            if branch == LOOPS:
                ends = np.flatnonzero(self.terminal)
                frame = (Axis(len(ends)),)
                staged = Staged(frame, (), frame, self.keys[ends])
                elements = [ends.searchsorted(part.states.astype(int) + k) for k, part in own]
            else:
                axes, elements = self.expander.number_afterstates(branch, self.keys, own)
                remainder = self.expander.remainders[branch]
                staged = build_stages(self.world, remainder, axes, self.expander.ledger)
            self.branches.append(staged)
            for (_, part), each in zip(own, elements, strict=True):
                numbered[id(part)] = each + start if start else each
            start += size_of(staged.entry)
        return numbered

    def _assemble(self, batches: list[Batch], numbered: dict[int, Ints]) -> None:
        self.labels, recodes = unify([b.labels for b in batches], [b.codes for b in batches])
        n_pairs, starts = self.size.pairs, np.cumsum([0, *(len(b.codes) for b in batches)])
        self.codes, self.rewards = np.empty(n_pairs, recodes[0].dtype), np.empty(n_pairs)
        self.tallies = tuple(np.empty(n_pairs) for _ in self.expander.ledger.tallies)
        self.afterstates: Ints = np.empty(n_pairs, np.int32)

        def place(number: int) -> None:
            batch, own = batches[number], slice(starts[number], starts[number + 1])
            self.codes[own], self.rewards[own] = recodes[number].take(batch.codes), batch.rewards
            for whole, part in zip(self.tallies, batch.tallies, strict=True):
                whole[own] = part
            elements = np.concatenate([numbered.pop(id(part)) for part in batch.parts])
            self.afterstates[own] = elements if batch.order is None else elements.take(batch.order)

        in_parallel(place, range(len(batches)), n_pairs > MANY_PAIRS)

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
            contractions = [_contraction(each, each.exit, uses) for each in self.branches]
            self._contracted[uses] = (
                contractions,
                gather(self._projection(contractions), self.afterstates),
            )
        contractions, afterstates = self._contracted[uses]
        branches = []
        for staged, contraction in zip(self.branches, contractions, strict=True):
            keys = rearrange(staged.keys, staged.exit, contraction.exit).ravel()
            branches.append(Branch(contraction, np.maximum(positions(columns, keys), 0)))
        return FactoredTransitions(afterstates, tuple(branches), len(columns))

    def _projection(self, contractions: Sequence[Contraction]) -> Ints:
        """Return each afterstate's number when counted through the entries of `contractions`."""
        tables, start = [], 0
        for staged, contraction in zip(self.branches, contractions, strict=True):
            tables.append(projection(staged.entry, contraction.entry, start))
            start += size_of(contraction.entry)
        return np.concatenate(tables) if len(tables) > 1 else tables[0]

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
        errors = np.empty_like(rewards) if ABSOLUTE_REWARDS in amounts else None

        def add(pairs: slice) -> None:
            elements = table.take(self.afterstates[pairs]).astype(np.intp)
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


def _contraction(
    staged: Staged, exit: Frame, uses: int, amounts: Sequence[str] = ()
) -> Contraction:
    contraction = Contraction(staged.stages, exit, uses, amounts, staged.entry)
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
        TooLarge: If the stages are past a limit.
        Narrow: If it is not `patient`, and the flat search promises to be quicker.
    """

    def __init__(self, expanders: Sequence[AfterstateExpander], roots: Keys, patient: bool) -> None:
        self.expanders = expanders
        self._space = expanders[0].world.space
        self._may_take_box = self._space.size <= limits.STATES.value
        self._spent, self._size, narrow_rounds = 0, Size(), 0
        seen = frontier = roots
        while True:
            self.models = self._compile(seen, frontier)
            keys = self.models[0].keys
            reached = self._closure(frontier, seen) if len(frontier) else seen
            is_whole, outside = len(keys) >= len(seen), reached[positions(keys, reached) < 0]
            frontier, seen = outside[positions(seen, outside) < 0], union([seen, reached])
            self.faulty = [each for model in self.models for each in model.faults_in(seen)]
            if is_whole and (self.faulty or (len(keys) == len(seen) and not len(frontier))):
                return
            if self.faulty:
                seen, frontier = seen[positions(frontier, seen) < 0], frontier[:0]
            Size(len(seen)).check(expanders[0])
            narrow_rounds += self.models[0].size.pairs < _ROUND / 50
            if narrow_rounds > _NARROW_ROUNDS and not patient and not self._may_take_box:
                raise Narrow
            del self.models

    def _compile(self, seen: Keys, frontier: Keys) -> list[Factored]:
        """Compile the frontier; or all that is seen, or the whole box, where that may be enough."""
        box, (states, pairs, _) = self._space.size, self._size
        is_due = 2 * len(seen) <= box <= _NEAR * len(seen) or self._spent * states > box * pairs
        is_due |= len(seen) < box < _SMALL_BOX
        if len(frontier) and is_due and self._may_take_box and self._size.would_fit(box):
            self._may_take_box = False
            # A state that is past a limit may be one that cannot be reached.
            with suppress(LimitError, TooLarge):
                keys = np.append(np.arange(box), seen[seen == box])
                return [Factored(expander, keys) for expander in self.expanders]
        keys = frontier if 0 < 2 * len(frontier) < len(seen) else seen
        models = [Factored(expander, keys) for expander in self.expanders]
        self._size = self._size.plus([models[0].size]) if keys is frontier else models[0].size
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
        uses = _USES if models[0].size.pairs > _ROUND else 1
        operators = [model.operator(columns, uses) for model in models]
        own = positions(columns, models[0].keys)
        frontier = np.zeros(len(columns), bool)
        frontier[positions(columns, sources)] = True
        while (leaving := frontier.take(own)).any() and not reached.all():
            frontier = np.zeros_like(reached)
            for model, operator in zip(models, operators, strict=True):
                pairs = np.repeat(leaving, np.diff(model.offsets))
                if model.faulty_pairs is not None:
                    pairs &= ~model.faulty_pairs
                frontier |= operator.successors(pairs) & ~reached
            reached |= frontier
        return columns[reached]
