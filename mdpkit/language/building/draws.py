"""The random part of a step. What many rows have in common is run once for all of them."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mdpkit import limits
from mdpkit.core.rows import EPSILON, offsets_of, owners
from mdpkit.core.types import Floats, Ints
from mdpkit.language import program as core
from mdpkit.language.running import budget
from mdpkit.language.running.distributions import LEAST_CHANCE
from mdpkit.language.running.execute import EARNED, WEIGHT, Run
from mdpkit.language.running.faults import Fault
from mdpkit.language.running.grouping import Groups, factorize, group
from mdpkit.language.running.rows import ORIGIN, Rows
from mdpkit.language.running.space import Keys
from mdpkit.language.running.values import column, columns_of, concatenate

KEY = "#key"
"""The slot of the key of a row's state: where its step starts or, once it has ended, ends."""

_MANY_ROWS = 2000
"""From here on, looking for rows that agree costs little beside the draw that follows."""

_GROWTH = 4
"""Rows for each origin, and for each group, from which it pays to run the groups instead."""

_SCALE = LEAST_CHANCE**-0.5
"""Times this, no product of two chances underflows and no sum of such products overflows."""


class Draws(NamedTuple):
    """Draw `k` has `lengths[k]` outcomes, sorted by `targets`.

    `rewards` and `turnover` are as in `Run`. Unless rewards are itemized, `earned` is empty.
    """

    rewards: Floats
    turnover: Floats
    lengths: Ints
    targets: Keys
    chances: Floats
    earned: Floats

    @classmethod
    def joined(cls, parts: Sequence[Draws]) -> Draws:
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))


def shared_draws(step: core.Step, run: Run, pairs: Rows) -> tuple[Ints, Draws]:
    """The number of each pair's draw, and the draws: one for all that agree on `step.shared`."""
    if step.shared is None:
        return np.arange(pairs.size), _draws(step, step.random, run.on(pairs))
    groups = _agreeing(pairs, step.shared)
    firsts, numbers = groups.firsts, groups.numbers

    def draw_some(part: slice) -> Draws:
        try:
            return _draws(step, step.random, run.on(pairs.take(firsts[part])))
        except Fault as fault:
            fault.rows = _members(groups, np.asarray(fault.rows) + part.start)
            raise

    if 2 * len(firsts) > pairs.size:
        return numbers, draw_some(slice(0, None))
    # The draws take batches of their own, so that the batch of states can stay large and share.
    return numbers, Draws.joined(budget.in_parts(len(firsts), draw_some))


def _agreeing(rows: Rows, slots: Set[str]) -> Groups:
    return group(columns_of(tuple(rows[slot] for slot in sorted(slots))), rows.size)


def _members(groups: Groups, chosen: Ints) -> Ints:
    """The rows of the `chosen` groups, led by one of the first."""
    return np.append(groups.firsts[chosen[0]], np.flatnonzero(np.isin(groups.numbers, chosen)))


def _draws(step: core.Step, rest: core.Block, run: Run) -> Draws:
    """Run the `rest` of the step, and merge the rows that end or stop by origin and next state."""
    ended, space = _to_the_end(step, rest, run), run.rows.world.space
    parts = [rows.bind({KEY: np.full(rows.size, space.size, space.dtype)}) for rows in run.stopped]
    parts += [ended] if ended.size else []
    sizes = [part.size for part in parts]
    size = sum(sizes)
    origins, keys, weights, earned = (
        concatenate([part[slot] for part in parts], sizes) for slot in (ORIGIN, KEY, WEIGHT, EARNED)
    )
    groups = group([origins, keys, *columns_of(earned)], size)
    firsts = groups.firsts
    origins = origins.take(firsts)
    lengths = np.bincount(origins, minlength=run.rows.size)
    chances = np.maximum(groups.sums(column(weights, size)), LEAST_CHANCE)
    _remove_rounding(chances, origins, lengths)
    earned = column(earned, size).take(firsts) if run.itemized else np.zeros(0)
    return Draws(run.rewards, run.turnover, lengths, keys.take(firsts), chances, earned)


def _remove_rounding(chances: Floats, origins: Ints, lengths: Ints) -> None:
    """What `core.rows.remove_rounding` does to a matrix, before any pair copies the draw."""
    sums = np.bincount(origins, chances)
    if max(sums.max() - 1, 1 - sums.min()) > EPSILON:
        chances /= np.where(abs(sums - 1) > lengths * EPSILON, sums, 1).take(origins)


def _to_the_end(step: core.Step, rest: core.Block, run: Run) -> Rows:
    """The rows that do not stop, each with the key of its next state."""
    rows, may_share = run.rows, step.shared is not None and not run.itemized
    for position, statement in enumerate(rest, 1):
        has_grown = rows.size > max(_GROWTH * run.rows.size, _MANY_ROWS)
        if may_share and has_grown and isinstance(statement, core.Merge):
            groups = _agreeing(rows, statement.keep)
            if may_share := _GROWTH * len(groups.firsts) < rows.size:
                return _go_on_together(step, rest[position:], run, rows, groups)
        rows = run.block((statement,), rows)
    if not rows.size:
        return rows
    try:
        return rows.bind({KEY: rows[core.UNWRITTEN] + rows.world.space.encode(rows, step.writes)})
    except Fault as fault:
        raise fault.locate(step.at, rows[ORIGIN]) from None


def _go_on_together(
    step: core.Step, rest: core.Block, run: Run, rows: Rows, groups: Groups
) -> Rows:
    """Run the `rest` once for each group, whatever its origins, and multiply the two matrices."""
    try:
        later = _draws(step, rest, run.on(rows.take(groups.firsts)))
    except Fault as fault:
        fault.rows = rows[ORIGIN][_members(groups, np.asarray(fault.rows))]
        raise
    weights = np.maximum(column(rows[WEIGHT], rows.size), LEAST_CHANCE)
    shape = run.rows.size, len(later.lengths)
    first = sp.csr_array((weights, (rows[ORIGIN], groups.numbers)), shape)
    run.rewards += first @ later.rewards
    run.turnover += first @ later.turnover
    keys, targets = factorize(later.targets)
    second = sp.csr_array((later.chances * _SCALE, targets, offsets_of(later.lengths)))
    most = np.minimum(first.sign() @ later.lengths, len(keys))
    budget.current().claim(limits.OUTCOMES, most.sum(), "one step")
    both = (first * _SCALE) @ second
    ends = {
        ORIGIN: owners(both.indptr),
        KEY: keys.take(both.indices),
        WEIGHT: both.data / _SCALE**2,
        EARNED: np.float64(0),
    }
    return Rows(rows.world, both.nnz, ends)
