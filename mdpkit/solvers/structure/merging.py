"""End components merged into single states, which may stop for a reward in place of staying."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mdpkit.core.rows import offsets_of
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.solvers.answer import Answer
from mdpkit.solvers.bellman.rows import Rows
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.structure.components import EndComponents
from mdpkit.solvers.structure.reachability import steer


@dataclass(frozen=True, eq=False)
class Merger:
    """`merged` is `problem` with each of `components` as one state, and a sink as its last.

    `groups` gives each old state's new number, and `sources` each new pair's old one, or -1.
    """

    problem: Problem
    components: EndComponents
    merged: Problem
    groups: Ints
    sources: Ints

    def exits(self, choices: Mask) -> Mask:
        """Choices among the new pairs as old pairs, leaving out the choice to stay."""
        return self.problem.rows.mask(self.sources[choices & (self.sources >= 0)])

    def lift(self, answer: Answer, staying: Mask) -> Answer:
        """The answer to `problem`. A component follows `staying` unless an exit is as good."""
        rows, components = self.problem.rows, self.components
        exits = self.exits(answer.choices)
        doors = rows.states_of(exits)
        left = rows.by_pair(components.holding(doors))
        to_doors = steer(self.problem, doors, components.pairs & left)
        return replace(
            answer,
            values=answer.values[self.groups],
            errors=answer.errors[self.groups],
            choices=exits | to_doors | (staying & ~left),
        )


def merge(
    problem: Problem, components: EndComponents, rewards: Floats, errors: Floats | None = None
) -> Merger:
    """Merge components whose own pairs earn nothing. Staying is worth `rewards`, by state."""
    rows = problem.rows
    heads = components.leaders | ~components.states
    numbers = np.cumsum(heads) - 1.0
    groups = components.highest(np.where(heads, numbers, -1.0)).astype(np.int32)
    sink = int(np.count_nonzero(heads))
    leaders = np.flatnonzero(components.leaders)
    added = len(leaders) + 1

    # Append a pair for each component and one for the sink; then sort the pairs by new state.
    kept = np.flatnonzero(~components.pairs)
    owners = np.concatenate([groups[rows.owners[kept]], groups[leaders], [sink]])
    pairs = np.concatenate([kept, rows.n_pairs + np.arange(added)])[
        np.argsort(owners, kind="stable")
    ]
    extended = replace(
        problem,
        rows=Rows(
            rows.offsets,
            np.concatenate([rows.indptr, rows.size + np.arange(1, added + 1, dtype=np.int32)]),
            np.concatenate([groups[rows.indices], np.full(added, sink, np.int32)]),
            np.concatenate([rows.data, np.ones(added)]),
            rows.large,
        ),
        rewards=np.concatenate([problem.rewards, rewards[leaders], [0.0]]),
        reward_errors=_joined_errors(problem, errors, leaders),
        origins=np.pad(problem.origin_of(np.arange(rows.n_pairs)), (0, added), constant_values=-1),
    )
    merged = extended.taking(
        pairs,
        offsets_of(np.bincount(owners)),
        fixed=np.append(problem.fixed[heads], True),
        prizes=np.append(problem.prizes[heads], 0.0),
    )
    return Merger(problem, components, merged, groups, np.where(pairs < rows.n_pairs, pairs, -1))


def _joined_errors(problem: Problem, staying: Floats | None, leaders: Ints) -> Floats | None:
    if problem.reward_errors is None and staying is None:
        return None
    errors = np.zeros(problem.rows.n_pairs + len(leaders) + 1)
    if problem.reward_errors is not None:
        errors[: problem.rows.n_pairs] = problem.reward_errors
    if staying is not None:
        errors[problem.rows.n_pairs : -1] = staying[leaders]
    return errors
