"""Stages that are block diagonal in one axis, such as a regime or an action's argument.

Given that axis, they are stages of the other axes alone. This is cutset conditioning (Pearl, 1988).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mdpkit.core.frames import Axis, Frame, project, projection, rearrange, size_of, without
from mdpkit.core.fusion import cost_shape, product_time
from mdpkit.core.rows import owners
from mdpkit.core.stages import Stage, csr

_MOST_CASES = 256

_LEAST_CASE = 20_000
"""Elements of the frame in one case, beside whose product the calls in Python take little time."""

_CACHE_GAIN = 2
"""How much quicker than their estimate the cases are, whose tensors stay in the cache."""


class Conditioned(NamedTuple):
    """Consecutive `stages`, each of which reads its entry of `axes` and writes it on as the next.

    The last stage need not write it, and then there is no further entry.
    """

    stages: Sequence[Stage]
    axes: Frame

    @classmethod
    def ending(cls, stages: Sequence[Stage], exit: Frame) -> Conditioned | None:
        """Return the longest such run at the end of `stages`, if one is large enough to pay."""
        last, runs = stages[-1], []
        size = size_of(exit) // last.n_outputs * last.n_inputs
        for axis in last.inputs:
            if 1 < axis.size <= min(_MOST_CASES, size // _LEAST_CASE) and not last.can_stop:
                kept = [each for each in last.outputs if _passes_on(last, axis, each)]
                axes, count = (axis, *kept[:1]), 1
                while count < len(stages) and (source := _source(stages[-count - 1], axes[0])):
                    axes, count = (source, *axes), count + 1
                runs += [cls(stages[-count:], axes)] * (count > 1)
        quick = (run for run in runs if run._is_quick(size_of(exit)))
        return max(quick, key=lambda run: len(run.stages), default=None)

    def _is_quick(self, size: int) -> bool:
        """Return whether the cases cost about as little as the stages, which end at this `size`.

        They do not if each has to read a large tensor that one product would share among them.
        """
        count, kept = self.axes[0].size, len(self.axes) > len(self.stages)
        whole = list(map(cost_shape, self.stages))
        blocks = [(rows // count, columns // count, nnz / count) for rows, columns, nnz in whole]
        if not kept:
            blocks[-1] = blocks[-1][0], whole[-1][1], blocks[-1][2]
        return count * product_time(blocks, size // count**kept) < _CACHE_GAIN * product_time(
            whole, size
        )

    def given(self, code: int) -> list[Stage]:
        """Return the stages of the other axes, where this one has the `code`."""
        *blocks, last = (_block(s, self.axes[k : k + 2], code) for k, s in enumerate(self.stages))
        return [*(each for each in blocks if each.inputs or each.outputs or each.amounts), last]


def _source(stage: Stage, output: Axis) -> Axis | None:
    if stage.can_stop or output not in stage.outputs:
        return None
    return next((axis for axis in stage.inputs if _passes_on(stage, axis, output)), None)


def _passes_on(stage: Stage, input: Axis, output: Axis) -> bool:
    """Return whether the output always has the code of the input. The first rows mostly tell."""
    indptr, indices = stage.matrix.indptr, stage.matrix.indices
    return input.size == output.size and all(
        np.array_equal(
            project(owners(starts), stage.inputs, (input,)),
            project(indices[: starts[-1]], stage.outputs, (output,)),
        )
        for starts in (indptr[:100], indptr)
    )


def _block(stage: Stage, axes: Frame, code: int) -> Stage:
    inputs, outputs = without(stage.inputs, axes[:1]), without(stage.outputs, axes[1:])
    rows = rearrange(np.arange(stage.n_inputs), stage.inputs, (axes[0], *inputs))[code].ravel()
    chosen = stage.matrix[rows]
    columns = projection(stage.outputs, outputs).take(chosen.indices)
    matrix = csr(chosen.data, columns, chosen.indptr, size_of(outputs) + 1)
    amounts = {name: by_row.take(rows) for name, by_row in stage.amounts.items()}
    return Stage(inputs, outputs, matrix, stage.rounding, amounts)
