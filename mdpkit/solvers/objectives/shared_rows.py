"""Backups that read each distinct row once. Orders that fill to the same stock share theirs."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mdpkit.core.types import Csr, Floats, Ints
from mdpkit.solvers.bellman.rows import Sweep
from mdpkit.solvers.problem import Problem

Backup = Callable[[Floats, Floats, Ints], Sweep]

_SAMPLE = 2_000


def repeated_backup(problem: Problem, times: int) -> Backup:
    """`problem.backup`, or a faster equal if it is needed many `times` and long rows repeat."""
    rows = problem.rows
    if times < 30 or rows.size < 16 * rows.n_pairs or rows.n_pairs < _SAMPLE:
        return problem.backup
    rng = np.random.default_rng(0)
    probe, sample = rng.random(rows.n_states), rng.choice(rows.n_pairs, _SAMPLE, replace=False)
    if len(np.unique(rows.matrix[sample] @ probe)) > 0.9 * _SAMPLE:
        return problem.backup
    _, firsts, kinds = np.unique(rows.matrix @ probe, return_index=True, return_inverse=True)
    copies = problem.rows_of(firsts[kinds], rows.offsets)
    if not all(map(np.array_equal, copies.unsigned, rows.unsigned)):
        return problem.backup
    return partial(_shared_backup, problem, rows.matrix[firsts], kinds)


def _shared_backup(
    problem: Problem,
    distinct: Csr,
    kinds: Ints,
    values: Floats,
    out: Floats,
    policy: Ints,
) -> Sweep:
    q = (problem.discount * (distinct @ values)).take(kinds)
    q += problem.rewards
    best, policy[:] = problem.arithmetic.best(q, problem.rows.offsets)
    out[:] = np.where(problem.fixed, values, best)
    return Sweep.between(values, out)
