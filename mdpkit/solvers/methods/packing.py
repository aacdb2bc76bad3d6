"""A copy of a problem's free states, laid out in the order in which they are swept."""

from functools import partial

import numpy as np

from mdpkit.core.rows import offsets_of
from mdpkit.core.types import Ints
from mdpkit.solvers.bellman.rows import Rows
from mdpkit.solvers.methods import sweep_loops
from mdpkit.solvers.methods.sweep_loops import Lanes, Packed
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.running import needs_compiling, run_loop
from mdpkit.solvers.workers import in_parts

_WIDEST = 4


def lanes_for(rows: Rows) -> Lanes:
    """Pad all rows to one length, if that is short and at most doubles them."""
    width = max(rows.longest, 2)
    fits = width <= _WIDEST and width * rows.n_pairs <= min(2 * rows.size, 2**31 - 1)
    return (0,) * width if fits else ()


def empty(offsets: Ints, n_rows: int, size: int) -> Packed:
    indptr = np.zeros(n_rows + 1, np.int32)
    return offsets, indptr, np.empty(size, np.int32), np.empty(size), np.empty(n_rows)


def pack(problem: Problem, order: Ints, lanes: Lanes) -> tuple[Packed, Ints]:
    """The copy, and by place in `order` the furthest place that a state can lead to."""
    rows, n = problem.rows, len(order)
    places, reaches = np.full(problem.n_states, n, np.int32), np.empty(n, np.int32)
    places[order] = np.arange(n, dtype=np.int32)
    offsets = offsets_of(np.diff(rows.offsets).take(order))
    if lanes:
        packed = empty(offsets, offsets[-1], offsets[-1] * len(lanes))
    else:
        starts = offsets_of(np.diff(rows.indptr.take(rows.offsets)).take(order))
        packed = empty(offsets, offsets[-1], starts[-1])
        packed[1][offsets] = starts
    model = *rows.arrays, problem.rewards
    arguments = model, problem.discount, problem.prizes, places, lanes, packed, reaches
    task = partial(run_loop, sweep_loops.pack, needs_compiling(rows), *arguments)
    in_parts(task, problem.n_states, rows.work, rows.work_before)
    return packed, reaches
