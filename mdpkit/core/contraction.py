"""Products with a sequence of stages, each as a matrix times a tensor."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from copy import copy

import numpy as np

from mdpkit.core.conditioning import Conditioned
from mdpkit.core.frames import Axis, Frame, project, projection, rearrange, size_of, without
from mdpkit.core.fusion import FUSION, MOVE, SPARSE, fused, reordered, sliced
from mdpkit.core.grouping import distinct
from mdpkit.core.products import transposed
from mdpkit.core.rows import sizes_of
from mdpkit.core.stages import FAULT, Stage, csr
from mdpkit.core.support import support_after
from mdpkit.core.tensors import Cases, Product
from mdpkit.core.types import Csr, Floats, Ints, Mask

_CONDITIONED_USES = 10
"""The products that repay cutting stages into their cases."""

_RESTRICTED_USES = 20
"""The products that are taken with one policy's rows."""

_SAMPLED_ROWS = 256


class Contraction:
    """The expectation, through `stages`, of a tensor over the frame `exit`, plus their `amounts`.

    Stages and axes that do not bear on it are left out, and stages are fused where that pays over
    so many `uses`. The axes of `exit`, and those of `entry` if it is given, keep their order unless
    another one is quicker. A `tail` comes after the stages, and `exit` is then its entry.

    Attributes:
        entry: The frame of the result.
        exit: The axes that were given, in the order that suits the stages.
        cost: The rough time of one product without the tail's, in nanoseconds.
        widest: The number of elements of the largest frame.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        exit: Frame,
        uses: float,
        amounts: Collection[str] = (),
        entry: Frame = (),
        tail: Contraction | None = None,
    ) -> None:
        steps = _steps(reordered(sliced(stages, exit, amounts)), exit, uses)
        runs = ([step] if isinstance(step, Stage) else step.stages for step in steps)
        self.stages = stages = [stage for run in runs for stage in run]
        # With the axes that are needed first in front, the others move in long runs.
        drawn = tuple({a: None for stage in stages[::-1] for a in stage.outputs if a in exit})
        riders = tuple(sorted(without(exit, drawn), key=(*entry, *exit).index))

        def cost_of(frames: list[Frame], products: list[Product | Cases]) -> float:
            ends = (frames[0], exit), (frames[-1], tuple(a for a in entry if a in frames[-1]))
            moved = sum(size_of(frame) for frame, wanted in ends if frame != wanted)
            return 2 * MOVE * moved + sum(product.cost for product in products)

        orders = [exit] if tail else dict.fromkeys([drawn + riders, exit])
        plans = (_planned(steps, order, entry) for order in orders)
        frames, self._products = min(plans, key=lambda plan: cost_of(*plan))
        self.exit, self.entry, self.widest = frames[0], frames[-1], max(map(size_of, frames))
        self.tail: Contraction | None = tail
        if tail:
            self.stages, self.exit = [*stages, *tail.stages], tail.exit
            self.widest = max(self.widest, tail.widest)

    @property
    def cost(self) -> float:
        return sum(product.cost for product in self._products)

    @property
    def rough_outcomes(self) -> float:
        """About how many outcomes an element of `entry` has, going by the mean rows."""
        drawn = tuple(a for a in self.exit if any(a in stage.outputs for stage in self.stages))
        lengths = sum(np.log1p(stage.matrix.nnz / stage.n_inputs - 0.99) for stage in self.stages)
        return float(np.exp(min(lengths, np.log(size_of(drawn)))))

    def cost_of_some(self, count: int) -> float:
        """Return the rough `cost` once it is restricted to so many elements."""
        if not (self._products and isinstance(first := self._products[-1], Product)):
            return self.cost
        own = _restricted_cost(count, first.stage.matrix.nnz / first.stage.n_inputs)
        return self.cost - max(first.cost - own, 0)

    def restrict(self, elements: Ints) -> tuple[Contraction, Ints]:
        """Return a contraction for just some `elements` of `entry`, and their numbers in it.

        It leaves out the cases that they do not need, or has their rows of the first stage written
        out, riders and all, if that is quicker.
        """
        if not self._products:
            return self, elements
        restricted, first = copy(self), self._products[-1]
        if isinstance(first, Cases):
            codes = distinct(elements // size_of(self.entry[1:]))
            restricted._products = [*self._products[:-1], first.only(codes)]
            return restricted, elements
        stage, frame, stop, size = first.stage, first.after, size_of(first.after), len(elements)
        sample = project(elements[:: size // _SAMPLED_ROWS + 1], self.entry, stage.inputs)
        if _restricted_cost(size, sizes_of(stage.matrix.indptr, sample).mean()) > first.cost:
            return self, elements
        chosen = stage.matrix[project(elements, self.entry, stage.inputs)]
        columns = np.append(projection(stage.outputs, frame), np.int32(stop)).take(chosen.indices)
        if riders := without(frame, stage.outputs):
            shifts = projection(riders, frame).take(project(elements, self.entry, riders))
            columns += shifts.repeat(np.diff(chosen.indptr))
        matrix = csr(chosen.data, np.minimum(columns, stop, out=columns), chosen.indptr, stop + 1)
        restricted.stages = [Stage((Axis(size),), frame, matrix, stage.rounding), *self.stages[1:]]
        restricted._products = [*self._products[:-1], Product(restricted.stages[0], frame)]
        restricted.entry = restricted.stages[0].inputs
        return restricted, np.arange(size)

    def pull(
        self,
        values: Floats,
        stopped: float = 0.0,
        amount: str = "",
        possible: bool = False,
        out: Floats | None = None,
    ) -> Floats:
        """Return, over `entry`, the expectation of `values` over `exit`, plus that of an `amount`.

        The end of play is worth `stopped`. If only the `possible` is asked for, numbers are rounded
        up to whole ones, so that no probability is too small to count. The result goes to `out` if
        that is given. If there is a tail, `values` must be what that has pulled, which is shared.
        """
        out = np.empty(size_of(self.entry)) if out is None else out
        if not self._products:
            out[:] = values
        for product in self._products:
            result = out if product is self._products[-1] else None
            values = transposed(values, product.after, product.operand)
            values = product.pull(values, stopped, amount, possible or amount == FAULT, result)
        return out

    def highest(self, values: Floats, stopped: float) -> Floats:
        """Return, over `entry`, the highest of `values` that can follow, or of `stopped`."""
        values = self.tail.highest(values, stopped) if self.tail else values
        for product in self._products:
            values = product.highest(transposed(values, product.after, product.operand), stopped)
        return values.ravel()

    def push(self, masses: Floats, possible: bool = False) -> tuple[Floats, float]:
        """Return the mass that arrives over `exit` from `masses` over `entry`, and what stops."""
        stopped = 0.0
        for product in reversed(self._products):
            masses, ending = product.push(masses, possible)
            masses = transposed(masses, product.operand, product.after)
            stopped += ending
        masses, ending = self.tail.push(masses, possible) if self.tail else (masses.ravel(), 0.0)
        return masses, stopped + ending

    def successors(self, sources: Mask) -> tuple[Ints, bool]:
        """Return the elements of `exit` that can follow some of `entry`, and if play can stop."""
        cost = self.cost + (self.tail.cost if self.tail else 0)
        if found := support_after(
            self.stages, self.entry, np.flatnonzero(sources), self.exit, cost
        ):
            return found
        arrived, stopped = self.push(sources.astype(float), possible=True)
        return np.flatnonzero(arrived > 0), stopped > 0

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


def _restricted_cost(count: int, length: float) -> float:
    return count * (length + 2) * (2 * SPARSE + FUSION / _RESTRICTED_USES)


def _pattern(matrix: Csr) -> Csr:
    return csr(np.ones(matrix.nnz), matrix.indices, matrix.indptr, matrix.shape[1])


def _steps(stages: Sequence[Stage], exit: Frame, uses: float) -> list[Stage | Conditioned]:
    """Return the runs of `stages` that are taken case by case, and the others fused."""
    after = exit
    for stop in range(len(stages) if uses >= _CONDITIONED_USES else 0, 0, -1):
        run = Conditioned.ending(stages[:stop], after)
        for stage in reversed(run.stages if run else stages[stop - 1 : stop]):
            after = stage.inputs + without(after, stage.outputs)
        if run:
            earlier = _steps(stages[: stop - len(run.stages)], after, uses)
            return [*earlier, run, *fused(stages[stop:], exit, uses)]
    return [*fused(stages, exit, uses)]


def _planned(
    steps: Sequence[Stage | Conditioned], exit: Frame, entry: Frame
) -> tuple[list[Frame], list[Product | Cases]]:
    """Return the frames and the products, from the `exit` backwards."""
    frames, products = [exit], list[Product | Cases]()
    for step in reversed(steps):
        if isinstance(step, Stage):
            products.append(Product(step, frames[-1]))
        else:
            products.append(Cases(step, frames[-1], entry if step is steps[0] else ()))
        frames.append(products[-1].before)
    return frames, products
