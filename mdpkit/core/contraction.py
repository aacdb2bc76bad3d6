"""Products with a sequence of stages, each as a matrix times a tensor."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from mdpkit.core.frames import Axis, Frame, project, projection, rearrange, size_of, without
from mdpkit.core.fusion import FUSION, MOVE, SPARSE, fused, product_cost, sliced
from mdpkit.core.products import dense_times, highest_in_rows, sparse_times, transposed
from mdpkit.core.rows import sizes_of
from mdpkit.core.stages import FAULT, Stage, csr
from mdpkit.core.types import Csr, Floats, Ints

_RESTRICTED_USES = 20
"""The products that are taken with one policy's rows."""

_SAMPLED_ROWS = 256


class Contraction:
    """The expectation, through `stages`, of a tensor over the frame `exit`, plus their `amounts`.

    Stages and axes that do not bear on it are left out, and stages are fused where that pays over
    so many `uses`. The axes of `exit`, and those of `entry` if it is given, keep their order unless
    another one is quicker.

    Attributes:
        entry: The frame of the result.
        exit: The axes that were given, in the order that suits the stages.
        cost: The rough time of one product, in nanoseconds.
        widest: The number of elements of the largest frame.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        exit: Frame,
        uses: float,
        amounts: Collection[str] = (),
        entry: Frame = (),
    ) -> None:
        self.stages = stages = fused(sliced(stages, exit, amounts), exit, uses)
        # With the axes that are needed first in front, the others move in long runs.
        drawn = tuple({a: None for stage in stages[::-1] for a in stage.outputs if a in exit})
        riders = tuple(sorted(without(exit, drawn), key=(*entry, *exit).index))

        def cost_of(frames: list[Frame], products: list[_Product]) -> float:
            ends = (frames[0], exit), (frames[-1], tuple(a for a in entry if a in frames[-1]))
            moved = sum(size_of(frame) for frame, wanted in ends if frame != wanted)
            return 2 * MOVE * moved + sum(product.cost for product in products)

        plans = (_planned(stages, order) for order in dict.fromkeys([drawn + riders, exit]))
        frames, self._products = min(plans, key=lambda plan: cost_of(*plan))
        self.exit, self.entry, self.widest = frames[0], frames[-1], max(map(size_of, frames))

    @property
    def cost(self) -> float:
        return sum(product.cost for product in self._products)

    @property
    def rough_outcomes(self) -> float:
        """About how many outcomes an element of `entry` has, going by the mean rows."""
        drawn = tuple(a for a in self.exit if any(a in stage.outputs for stage in self.stages))
        lengths = sum(np.log1p(stage.matrix.nnz / stage.n_inputs - 0.99) for stage in self.stages)
        return float(np.exp(min(lengths, np.log(size_of(drawn)))))

    def restrict(self, elements: Ints) -> Contraction | None:
        """Return the contraction of just some `elements` of `entry`, if that is quicker.

        It has their rows of the first stage written out, riders and all.
        """
        if not self.stages:
            return None
        first, size = self._products[-1], len(elements)
        stage, frame, stop = first.stage, first.after, size_of(first.after)
        per_entry = 2 * SPARSE + FUSION / _RESTRICTED_USES
        sample = project(elements[:: size // _SAMPLED_ROWS + 1], self.entry, stage.inputs)
        if size * (sizes_of(stage.matrix.indptr, sample).mean() + 2) * per_entry > first.cost:
            return None
        chosen = stage.matrix[project(elements, self.entry, stage.inputs)]
        columns = np.append(projection(stage.outputs, frame), np.int32(stop)).take(chosen.indices)
        if riders := without(frame, stage.outputs):
            shifts = projection(riders, frame).take(project(elements, self.entry, riders))
            columns += shifts.repeat(np.diff(chosen.indptr))
        matrix = csr(chosen.data, np.minimum(columns, stop, out=columns), chosen.indptr, stop + 1)
        restricted = copy(self)
        restricted.stages = [Stage((Axis(size),), frame, matrix, stage.rounding), *self.stages[1:]]
        restricted._products = [*self._products[:-1], _Product(restricted.stages[0], frame)]
        restricted.entry = restricted.stages[0].inputs
        return restricted

    def pull(
        self,
        values: Floats,
        stopped: float = 0.0,
        amount: str = "",
        possible: bool = False,
        out: Floats | None = None,
    ) -> Floats:
        """Return, over `entry`, the expectation of `values` over `exit`, plus that of an `amount`.

        The end of play is worth `stopped`. If only the `possible` is asked for, all numbers are 0
        or 1, and no probability is too small to count. The result goes to `out` if that is given.
        """
        out = np.empty(size_of(self.entry)) if out is None else out
        if not self._products:
            out[:] = values
        for product in self._products:
            # One step at a time, so that no more than two tensors are in memory.
            stage, values = product.stage, product.arranged(values)
            result = (
                out.reshape(product.layers, -1, product.width)
                if product is self._products[-1]
                else None
            )
            values = product.times(product.matrix, values, result)
            if stopped and stage.can_stop:
                values += stopped * product.stopping[:, None]
            if amount in stage.amounts:
                values += stage.amounts[amount][:, None]
            if possible or amount == FAULT:
                np.sign(values, out=values)
        return out

    def highest(self, values: Floats, stopped: float) -> Floats:
        """Return, over `entry`, the highest of `values` that can follow, or of `stopped`."""
        for product in self._products:
            values = highest_in_rows(product.stage.matrix, product.arranged(values), stopped)
        return values.ravel()

    def push(self, masses: Floats, possible: bool = False) -> tuple[Floats, float]:
        """Return the mass that arrives over `exit` from `masses` over `entry`, and what stops."""
        stopped = 0.0
        for product in reversed(self._products):
            masses = masses.reshape(product.layers, -1, product.width)
            if product.stage.can_stop:
                stopped += float(product.stopping @ masses.sum(axis=(0, 2)))
            masses = product.times(product.transpose, masses)
            if possible:
                np.sign(masses, out=masses)
            masses = transposed(masses, product.operand, product.after)
        return masses.ravel(), stopped

    def count_outcomes(self, elements: Ints) -> Floats:
        """Return a bound on the number of outcomes of each of some `elements` of `entry`."""
        counts = np.ones(1)
        frame: Frame = ()
        random: Frame = ()
        for stage in reversed(self.stages):
            riders = without(frame, stage.outputs)
            counts = rearrange(counts, frame, stage.outputs + riders)
            counts = counts.reshape(size_of(stage.outputs), size_of(riders))
            if (counts == counts[0]).all():
                counts = np.diff(stage.matrix.indptr)[:, None] * counts[0]
            else:
                counts = _pattern(stage.matrix) @ np.pad(counts, ((0, 1), (0, 0)))
            random += without(tuple(a for a in stage.outputs if a in self.exit), random)
            np.minimum(counts, size_of(random), out=counts)
            frame = stage.inputs + riders
        can_stop = any(stage.can_stop for stage in self.stages)
        return counts.take(project(elements, self.entry, frame)) + can_stop


def _pattern(matrix: Csr) -> Csr:
    return csr(np.ones(matrix.nnz), matrix.indices, matrix.indptr, matrix.shape[1])


class _Product:
    """A stage between the frames `before` and `after`, as a matrix times a tensor over `operand`.

    That tensor has the shape (`layers`, outputs, `width`). The outputs stay where they are in
    `after`, unless it pays to move them to the front.
    """

    def __init__(self, stage: Stage, after: Frame) -> None:
        self.stage, self.after = stage, after
        inputs, outputs, riders = stage.inputs, stage.outputs, without(after, stage.outputs)
        options = []
        for place in dict.fromkeys([0, after.index(outputs[0]) if outputs else len(after)]):
            outer, inner = riders[:place], riders[place:]
            shape = size_of(outer), size_of(inner)
            cost, is_dense = product_cost(stage.n_inputs, stage.n_outputs, stage.matrix.nnz, *shape)
            cost += 2 * MOVE * size_of(after) * (outer + outputs + inner != after)
            options.append((cost, is_dense, shape, outer + outputs + inner, outer + inputs + inner))
        best = min(options, key=lambda option: option[0])
        self.cost, self._is_dense, (self.layers, self.width), self.operand, self.before = best
        self.times = dense_times if self._is_dense else sparse_times

    @cached_property
    def matrix(self) -> Any:
        """The stage's matrix without its column for the end of play."""
        whole = self.stage.matrix
        if self.stage.can_stop:
            matrix = whole[:, :-1]
        else:
            matrix = csr(whole.data, whole.indices, whole.indptr, whole.shape[1] - 1)
        return matrix.toarray() if self._is_dense else matrix

    @cached_property
    def transpose(self) -> Any:
        # With riders, the kernel for rows soon repays the copy.
        return self.matrix.T if self._is_dense or self.width == 1 else self.matrix.T.tocsr()

    def arranged(self, values: Floats) -> Floats:
        """Return a tensor over `after` as one over `operand`."""
        return transposed(values, self.after, self.operand).reshape(self.layers, -1, self.width)

    @cached_property
    def stopping(self) -> Floats:
        return self.stage.matrix[:, [-1]].toarray().ravel()  # type: ignore[no-any-return]


def _planned(stages: Sequence[Stage], exit: Frame) -> tuple[list[Frame], list[_Product]]:
    """Return the frames and the products, from the `exit` backwards."""
    frames, products = [exit], []
    for stage in reversed(stages):
        products.append(_Product(stage, frames[-1]))
        frames.append(products[-1].before)
    return frames, products
