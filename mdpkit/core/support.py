"""The support of a distribution after some stages, in time proportional to the entries visited.

A search with a small frontier is far quicker this way than by a product with whole tensors.
"""

from collections.abc import Sequence

import numpy as np

from mdpkit.core.frames import Frame, project, size_of, without
from mdpkit.core.loops import run_loop
from mdpkit.core.products import repays_kernel
from mdpkit.core.rows import sizes_of
from mdpkit.core.stages import Stage
from mdpkit.core.types import Ints, Mask, read_only

# Rough costs in nanoseconds: of an element, and of an entry in numba and in Python.
_ELEMENT, _COMPILED, _INTERPRETED = 20, 0.6, 60


def support_after(
    stages: Sequence[Stage], entry: Frame, elements: Ints, exit: Frame, patience: float
) -> tuple[Ints, bool] | None:
    """Return the elements of `exit` that can follow those of `entry`, and whether play can stop.

    The result is None if that would take more than `patience` nanoseconds.
    """
    frame, stops, is_compiled = entry, False, repays_kernel(int(patience))
    for stage in stages:
        if (patience := patience - _ELEMENT * len(elements)) < 0:
            return None
        matrix, riders = stage.matrix, without(frame, stage.inputs)
        rows, places = (project(elements, frame, axes) for axes in (stage.inputs, riders))
        entries = int(sizes_of(matrix.indptr, rows).sum())
        if (patience := patience - entries * (_COMPILED if is_compiled else _INTERPRETED)) < 0:
            return None
        marks = np.zeros(size_of(frame := riders + stage.outputs), bool)
        arrays = (read_only(each.astype(np.int32, copy=False)) for each in (rows, places))
        pattern = read_only(matrix.indptr), read_only(matrix.indices)
        stops |= run_loop(_mark, is_compiled, pattern, stage.n_outputs, *arrays, marks)
        elements = np.flatnonzero(marks)
    return project(elements, frame, exit), stops


def _mark(pattern: tuple[Ints, Ints], width: int, rows: Ints, places: Ints, marks: Mask) -> bool:
    """Mark the columns of each row in its block of `width` marks. The column `width` is a stop."""
    (indptr, indices), stops = pattern, False
    for number in range(len(rows)):
        block = marks[places[number] * width :]
        for entry in range(indptr[rows[number]], indptr[rows[number] + 1]):
            if indices[entry] == width:
                stops = True
            else:
                block[indices[entry]] = True
    return stops
