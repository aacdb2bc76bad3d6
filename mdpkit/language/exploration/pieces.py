"""The flat pairs and transitions of some states, before the states have their final numbers."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mdpkit import limits
from mdpkit.core.grouping import factorize, number_rows
from mdpkit.core.paths import reachable
from mdpkit.core.rows import members, offsets_of
from mdpkit.core.stages import csr
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.core.workers import in_parallel, thread_count
from mdpkit.errors import LimitError
from mdpkit.language import program as core
from mdpkit.language.evaluation import arithmetic, budget
from mdpkit.language.evaluation.budget import Wide
from mdpkit.language.evaluation.execute import Ledger
from mdpkit.language.evaluation.faults import Fault
from mdpkit.language.evaluation.rows import ORIGIN, Rows
from mdpkit.language.evaluation.space import Keys
from mdpkit.language.evaluation.values import columns_of
from mdpkit.language.evaluation.world import World
from mdpkit.language.exploration.expansion import Expander, Faulty, choose
from mdpkit.language.exploration.keysets import positions
from mdpkit.language.exploration.labels import Labels
from mdpkit.language.exploration.sizes import Size
from mdpkit.language.exploration.steps import (
    KEY,
    Draws,
    Stepped,
    run_certain,
    self_loops,
    take_step,
)
from mdpkit.language.lowering.liveness import needed

PATIENCE = 100_000
"""Listing so many outcomes takes no longer than it takes to plan the stages of a step."""

_STRIDE = 251

_WIDE = 8
"""Outcomes of a pair, or pairs of an afterstate, from which stages are worth a try."""


class Piece(NamedTuple):
    """The states `keys`, in order, stored as in an `MDP`; `targets` count within `successors`.

    It has `errors` if a reward can differ from its mean. If rewards are itemized, a pair may have
    one target several times, each with what is `earned`.
    """

    keys: Keys
    terminal: Mask
    offsets: Ints
    codes: Ints
    labels: list[Labels]
    rewards: Floats
    tallies: tuple[Floats, ...]
    indptr: Ints
    targets: Ints
    successors: Keys
    probabilities: Floats
    earned: Floats | None
    errors: Floats | None

    @property
    def size(self) -> Size:
        return Size(len(self.keys), len(self.rewards), len(self.targets))

    @property
    def edges(self) -> Ints:
        """The targets of state `i` are `targets[edges[i]:edges[i + 1]]`."""
        return self.indptr.take(self.offsets)

    def select(self, mask: Mask) -> Piece:
        """Return the piece of some of these states."""
        if mask.all():
            return self
        states = np.flatnonzero(mask)
        pairs, entries = members(self.offsets, states), members(self.edges, states)
        used, targets = factorize(self.targets.take(entries))
        return self._replace(
            keys=self.keys[states],
            terminal=self.terminal[states],
            offsets=offsets_of(np.diff(self.offsets)[states]),
            codes=self.codes.take(pairs),
            rewards=self.rewards.take(pairs),
            tallies=tuple(tally.take(pairs) for tally in self.tallies),
            errors=None if self.errors is None else self.errors.take(pairs),
            indptr=offsets_of(np.diff(self.indptr).take(pairs)),
            targets=targets,
            successors=self.successors[used],
            probabilities=self.probabilities.take(entries),
        )


def reached(keys: Keys, worlds: Sequence[Sequence[Piece]], sources: Keys) -> Mask:
    """Return which of the states `keys` the `sources` lead to, by the transitions of any world.

    Each world's pieces hold those states, in order.
    """
    graphs, size = [], len(keys)

    def targets_of(piece: Piece) -> Ints:
        # One more node stands for all the states outside.
        return (positions(keys, piece.successors) % (size + 1)).take(piece.targets)

    for pieces in worlds:
        edges = offsets_of(np.concatenate([*(np.diff(piece.edges) for piece in pieces), [0]]))
        targets = in_parallel(targets_of, pieces, edges[-1] > budget.BATCH_WIDTH)
        graphs.append(
            csr(np.broadcast_to(1.0, edges[-1]), np.concatenate(targets), edges, size + 1)
        )
    graph: Any = sum(graphs[1:], graphs[0])
    return reachable(graph.indptr, graph.indices, positions(keys, sources))[:size]


class _ActionPairs(NamedTuple):
    """The pairs of one action: the row of each one's state, its place in `labels`, and its step."""

    states: Ints
    codes: Ints
    labels: Labels
    step: Stepped


class FlatExpander(Expander):
    """Lists every transition.

    Unless its `patience` is None, it raises `Wide` past a limit that stages might keep within, and
    once it has listed that many outcomes of wide steps.
    """

    def __init__(
        self,
        world: World,
        terminal: tuple[core.Expression, ...],
        ledger: Ledger,
        patience: float | None = None,
    ) -> None:
        super().__init__(world, terminal, ledger)
        self._may_factor = patience is not None
        self._patience = self._allowance = math.inf if patience is None else patience
        self._seen: Counter[int] = Counter()
        self._seen_then: Counter[int] = Counter()
        self._batches = budget.Batches(thread_count())

    def expand(self, keys: Keys) -> Iterator[tuple[Piece, list[Faulty]]]:
        """Yield batches of the sorted `keys` in order, each as large as suits the cache."""
        with self.refusing(keys):
            yield from self._batches.run(len(keys), lambda part: self._batch(keys[part]))

    def count(self, keys: Keys) -> tuple[int, int]:
        return Size().plus(piece.size for piece, _ in self.expand(keys))[1:]

    def _batch(self, keys: Keys) -> tuple[Piece, list[Faulty]]:
        faulty: list[Faulty] = []
        live, terminal = self.live_states(keys, faulty)
        count = len(self.world.program.actions)
        tried = (self.attempt(partial(self.run_action, k), live, k, faulty) for k in range(count))
        actions = [each for each in tried if each]
        if len(ends := np.flatnonzero(terminal)) or not actions:
            loops = self_loops(keys[ends], self.ledger)
            actions.append(_ActionPairs(ends, np.zeros_like(ends), Labels(count), loops))
        piece = self._piece(keys, terminal, actions)
        self.add_idle(keys[piece.offsets[1:] == piece.offsets[:-1]], faulty)
        return piece, faulty

    def run_action(self, number: int, states: Rows) -> _ActionPairs | None:
        """Run an action with each choice of arguments that it allows, if there is any."""
        if not (choices := choose(number, self.world.program.actions[number], states)):
            return None
        pairs, labels, codes = choices
        try:
            return _ActionPairs(pairs[ORIGIN], codes, labels, self._step(number, pairs))
        except Fault as fault:
            raise self.labelled(fault, choices) from None

    def _step(self, number: int, pairs: Rows) -> Stepped:
        step = self.world.program.actions[number].step
        seen, most = self._seen[number] + pairs.size, max(self._allowance, _WIDE * pairs.size)
        if step.random and not self._seen[number] and pairs.size > self._patience / 2:
            # A sample shows a wide step for a small part of the cost.
            with suppress(Fault), budget.current().wide_from(most / _STRIDE + _STRIDE):
                take_step(step, pairs.take(np.arange(0, pairs.size, _STRIDE)), self.ledger)
        # Sharing is looked for each time that an action's outcomes have grown several times over.
        if step.random and seen > max(self._patience, 4 * self._seen_then[number]):
            self._seen_then[number] = seen
            if _WIDE * self._count_afterstates(step, pairs) < pairs.size:
                raise Wide
        with budget.current().wide_from(most):
            stepped = take_step(step, pairs, self.ledger)
        self._seen[number] += len(stepped.draws.targets)
        return stepped

    def _count_afterstates(self, step: core.Step, pairs: Rows) -> int:
        if _WIDE * (pairs[ORIGIN][-1] - pairs[ORIGIN][0] + 1) > 2 * pairs.size:
            return pairs.size
        unwritten = pairs[KEY] - self.world.space.encode(pairs, step.writes)
        _, rows = run_certain(step.certain, pairs, self.ledger)
        live = tuple(rows[slot] for slot in sorted(needed(step.random, step.writes)))
        return len(number_rows(columns_of((unwritten, *live)), rows.size)[0])

    def refusal(self, limit: limits.Limit, error: LimitError) -> Exception:
        stages_may_fit = limit in (limits.TRANSITIONS, limits.OUTCOMES, limits.OPERATIONS)
        return Wide(error) if self._may_factor and stages_may_fit else error

    def _piece(self, keys: Keys, terminal: Mask, actions: Sequence[_ActionPairs]) -> Piece:
        """Sort the pairs of some actions by their states."""
        states, codes, labels, steps = zip(*actions, strict=True)
        draws, order = steps[0].draws, None
        if len(actions) > 1:
            draws = Draws(*map(np.concatenate, zip(*(step.draws for step in steps), strict=True)))
            order = np.argsort(owners := np.concatenate(states), kind="stable")
            offsets = offsets_of(np.bincount(owners, minlength=len(keys)))
        else:
            offsets = states[0].searchsorted(np.arange(len(keys) + 1)).astype(np.int32)

        def by_pair(parts: Sequence[Any]) -> Any:
            return parts[0] if order is None else np.concatenate(parts).take(order)

        *starts, count = np.cumsum([0, *(each.size for each in labels)]).tolist()
        narrow = np.min_scalar_type(count)
        if len(draws.targets) > max(self._allowance, _WIDE * len(draws.lengths)):
            raise Wide
        self._allowance -= len(draws.targets) * (len(draws.targets) > _WIDE * len(draws.lengths))
        budget.current().claim(limits.OUTCOMES, len(draws.targets), "one step")
        successors, targets = factorize(draws.targets)
        lengths, _, probabilities, earned = draws
        if order is not None:
            entries = members(offsets_of(lengths), order).astype(np.intp)
            lengths, targets = lengths.take(order), targets.take(entries)
            probabilities, earned = (
                probabilities.take(entries),
                earned.take(entries) if len(earned) else earned,
            )
        rewards, errors = by_pair([step.rewards for step in steps]), None
        if any(step.errors is not None for step in steps):
            errors = by_pair(
                [np.zeros(len(s.rewards)) if s.errors is None else s.errors for s in steps]
            )
        return Piece(
            keys,
            terminal,
            offsets,
            by_pair([own.astype(narrow) + k for own, k in zip(codes, starts, strict=True)]),
            list(labels),
            rewards,
            tuple(map(by_pair, zip(*(step.tallies for step in steps), strict=True))),
            offsets_of(lengths),
            targets,
            successors,
            probabilities,
            arithmetic.add(np.repeat(rewards, lengths), earned) if self.ledger.itemized else None,
            errors,
        )
