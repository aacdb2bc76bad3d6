"""The worlds that a learner lives in, as arrays that share one numbering of the pairs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mdpkit.core.mdp import MDP
from mdpkit.core.objectives import Average, Discounted, Horizon, Objective, Reach, Total
from mdpkit.core.outcomes import running_sums
from mdpkit.core.rows import offsets_of, owners
from mdpkit.core.types import Floats, Ints, Mask, freeze
from mdpkit.errors import Diagnostic, MdpError
from mdpkit.solvers.bellman import arithmetic

BARRED = -1
"""The row of a pair that only other worlds allow."""

_INSTEAD = {
    Average: "a discount near 1, as in `discounted(0.999)`, ranks policies much the same",
    Horizon: "count the steps in a variable, end with `terminal when`, and use `total`",
    Reach: "make the target terminal, pay 1 on arrival, and use `discounted` or `total`",
}


class World(NamedTuple):
    """One MDP, as the episode loop samples it.

    Its own pair `i`, a row, is the learner's `pairs[i]`, and `rows` is the way back; the two differ
    only if it is `renumbered`. The outcomes of row `i` are the entries
    `outcome_offsets[i]:outcome_offsets[i + 1]` of the next three arrays.
    """

    offsets: Ints
    pairs: Ints
    rows: Ints
    renumbered: bool
    outcome_offsets: Ints
    next_states: Ints
    rewards: Floats
    cumulative: Floats
    starts: Ints
    start_cumulative: Floats
    terminal: Mask
    discount: float
    sign: float

    def by_row(self, q: Floats) -> Floats:
        """This world's part of an array by the learner's pairs, in its own order."""
        return q[self.pairs] if self.renumbered else q

    def greedy(self, q: Floats) -> Ints:
        """For each state, the first of its actions here with the largest of the learner's `q`."""
        return arithmetic(large=True).best(self.by_row(q), self.offsets)[1] - self.offsets[:-1]


@dataclass(frozen=True, eq=False)
class Timeline:
    """`worlds[k]` rules once `begins[k]` steps are taken.

    A learner has a pair for each action that any world allows: `offsets[s]:offsets[s + 1]`.
    """

    worlds: tuple[World, ...]
    begins: tuple[int, ...]
    offsets: Ints

    def __post_init__(self) -> None:
        # To numba a writable array is another type, for which it would compile the loop again.
        freeze(*(part for world in self.worlds for part in world if isinstance(part, np.ndarray)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Timeline, (self.worlds, self.begins, self.offsets)

    @classmethod
    def of(cls, mdp: MDP) -> Timeline:
        begins, mdps = eras(mdp)
        offsets, pairs = _shared_pairs(mdps)
        worlds = (_world(m, own, offsets[-1]) for m, own in zip(mdps, pairs, strict=True))
        return cls(tuple(worlds), begins, offsets)

    @property
    def deterministic(self) -> bool:
        return all(len(world.next_states) == len(world.pairs) for world in self.worlds)


def eras(mdp: MDP) -> tuple[tuple[int, ...], tuple[MDP, ...]]:
    """The number of steps after which each world begins, in rising order, and those worlds."""
    by_begin = {0: mdp} | {change.steps: change.world for change in mdp.changes}
    begins, mdps = zip(*sorted(by_begin.items()), strict=True)
    return begins, mdps


def discount_of(objective: Objective) -> float:
    """The discount of an objective that learners can pursue."""
    if isinstance(objective, Discounted | Total):
        return objective.discount
    message = f"learners pursue `discounted` and `total`, not `{objective}`"
    raise MdpError(Diagnostic(message, help=_INSTEAD.get(type(objective))))


def _shared_pairs(mdps: tuple[MDP, ...]) -> tuple[Ints, list[Ints]]:
    """Offsets for the union of the worlds' actions, matched by label, and each world's pairs."""
    first = mdps[0]
    if all(_same_actions(first, other) for other in mdps[1:]):
        return first.offsets, [np.arange(first.n_pairs, dtype=np.int32)] * len(mdps)
    code_of: dict[str, int] = {}
    codes = [[code_of.setdefault(a, len(code_of)) for a in m.names.action_labels] for m in mdps]
    keys = [
        owners(m.offsets).astype(np.int64) * len(code_of) + np.take(code, m.names.action_codes)
        for m, code in zip(mdps, codes, strict=True)
    ]
    union = np.unique(np.concatenate(keys))
    return offsets_of(np.bincount(union // len(code_of))), [union.searchsorted(k) for k in keys]


def _same_actions(one: MDP, other: MDP) -> bool:
    return (
        one.names.action_labels == other.names.action_labels
        and np.array_equal(one.offsets, other.offsets)
        and np.array_equal(one.names.action_codes, other.names.action_codes)
    )


def _world(mdp: MDP, pairs: Ints, n_shared_pairs: int) -> World:
    discount = discount_of(mdp.objective)
    starts = np.flatnonzero(mdp.start)
    if mdp.terminal[starts].all():
        raise MdpError("every start state is terminal, so there is nothing to learn")
    rows = np.full(n_shared_pairs, BARRED, np.int32)
    rows[pairs] = np.arange(len(pairs), dtype=np.int32)
    outcomes = mdp.outcomes
    return World(
        offsets=np.asarray(mdp.offsets, np.int32),
        pairs=np.asarray(pairs, np.int32),
        rows=rows,
        renumbered=not np.array_equal(pairs, np.arange(n_shared_pairs, dtype=np.int32)),
        outcome_offsets=np.asarray(outcomes.offsets, np.int32),
        next_states=np.asarray(outcomes.next_states, np.int32),
        rewards=outcomes.rewards,
        cumulative=outcomes.cumulative,
        starts=starts,
        start_cumulative=running_sums(mdp.start[starts], np.array([0, len(starts)])),
        terminal=mdp.terminal,
        discount=discount,
        sign=mdp.objective.sign,
    )
