"""Which stages a product needs, and which of those to multiply out first."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from heapq import heappop, heappush
from itertools import count
from typing import Any

import numpy as np
import scipy.sparse as sp

from mdpkit import limits
from mdpkit.core.frames import Frame, project, rearrange, size_of, without
from mdpkit.core.rows import offsets_of
from mdpkit.core.stages import DENSE_TERMS, Distributions, Stage, csr, rounding_of
from mdpkit.core.types import Csr, Floats
from mdpkit.core.workers import in_parallel

# Rough costs in nanoseconds. They choose among equal ways to compute, and never change a result.
_CALL = 15_000
MOVE = 0.4
"""For each element of a frame that a stage reads or writes. A transposition does both."""
SPARSE, _SPARSE_RIDER = 0.4, 0.06
"""For each nonzero: once, and for each element that rides along."""
_DENSE, _DENSE_RIDER, _BLAS_CALL = 0.22, 0.035, 50
_FUSION_CALL, FUSION, _TERM = 300_000, 12, 3
"""For a product of two stages: once, for each entry that it reads or writes, and for each term."""

_SECOND_PLAN = 300_000_000
"""The time of all uses from which it pays to try another order of fusions."""

_REACH = 4
"""How many places apart two stages may be, to be moved together and fused."""

_LARGEST_FUSION = 20_000_000
"""Nonzeros. A larger kernel is not worth its memory, unless it replaces a still larger frame."""

_ENTRIES_AT_ONCE = 500_000
_TERMS_IN_A_SAMPLE = 20_000


def product_cost(
    rows: int, columns: int, nonzeros: float, layers: int, width: int
) -> tuple[float, bool]:
    """Return the time of a product with such a stage, and whether a dense matrix is best."""
    sparse = layers * (nonzeros + rows) * (SPARSE + _SPARSE_RIDER * width)
    # With no width, BLAS takes the layers in one call.
    calls, riders = (layers, width) if width > 1 else (1, layers)
    dense = calls * (_BLAS_CALL + rows * columns * (_DENSE + _DENSE_RIDER * riders))
    is_dense = dense < sparse and rows * columns < _LARGEST_FUSION + 2 * nonzeros
    moved = MOVE * (rows + columns) * layers * width
    return _CALL + moved + (dense if is_dense else sparse), is_dense


def sliced(stages: Sequence[Stage], needed: Frame, amounts: Collection[str]) -> list[Stage]:
    """Return the part of `stages` that bears on the axes `needed` at the end, or on `amounts`."""
    kept: list[Stage] = []
    for stage in reversed(stages):
        stage = replace(stage, amounts={n: a for n, a in stage.amounts.items() if n in amounts})
        outputs = tuple(axis for axis in stage.outputs if axis in needed)
        if stage.inputs == stage.outputs and not (stage.amounts or stage.can_stop):
            continue
        if outputs or stage.amounts or (stage.can_stop and (kept or not amounts)):
            stage = _without_idle_inputs(_marginal(stage, outputs))
            kept.append(stage)
            needed = stage.inputs + without(needed, outputs)
    return kept[::-1]


def _marginal(stage: Stage, outputs: Frame) -> Stage:
    if outputs == stage.outputs:
        return stage
    if not outputs and not stage.can_stop:
        size = len(rows := np.flatnonzero(goes_on := np.diff(stage.matrix.indptr) > 0))
        return replace(
            stage, outputs=(), matrix=csr(np.ones(size), 0 * rows, offsets_of(goes_on), 2)
        )
    elements = np.append(np.arange(size_of(stage.outputs)), -1)
    matrix = Distributions(stage.outputs, elements, stage.matrix, {}).on(outputs)
    # A sure step is exactly 1, so that rows which differed in what is summed out are now equal.
    matrix.data[matrix.indptr[:-1][np.diff(matrix.indptr) == 1]] = 1.0
    return replace(stage, outputs=outputs, matrix=matrix, rounding=rounding_of([stage]))


def _without_idle_inputs(stage: Stage) -> Stage:
    """Drop each input along which all the rows are the same."""
    frame = stage.inputs
    digests = rearrange(sum(stage.amounts.values(), _digests(stage.matrix)), frame, frame)
    for position, axis in enumerate(frame):
        if (digests != digests.take([0], position)).any():
            continue
        rows, inputs = np.arange(size_of(stage.inputs)), without(stage.inputs, (axis,))
        firsts = rearrange(rows, stage.inputs, (axis, *inputs))[0].ravel()
        amounts = {name: by_row.take(firsts) for name, by_row in stage.amounts.items()}
        matrix, copies = stage.matrix[firsts], project(rows, stage.inputs, inputs)
        if not (matrix[copies] != stage.matrix).nnz and all(
            np.array_equal(amounts[name].take(copies), stage.amounts[name]) for name in amounts
        ):
            stage = replace(stage, inputs=inputs, matrix=matrix, amounts=amounts)
    return stage


def _digests(matrix: Csr) -> Floats:
    """Return a number for each row, from its length and its middle entry. Equal rows agree."""
    digests: Floats = np.diff(matrix.indptr).astype(float)
    middles = (matrix.indptr[:-1] + digests // 2).astype(np.intp)[is_used := digests > 0]
    digests[is_used] += matrix.data[middles] + np.pi * matrix.indices[middles]
    return digests


def reordered(stages: Sequence[Stage]) -> list[Stage]:
    """Put off each stage that does not shrink the frame until after those that do, if it can wait.

    So what does not read an argument is applied once, and not for each of the argument's values.
    """
    order: list[Stage] = []
    for stage in reversed(stages):
        place, most, shrinking = 0, 2.0, 1.0
        for passed, other in enumerate(order if stage.n_inputs <= stage.n_outputs else (), 1):
            if feeds(stage, other) or stage.can_stop or other.can_stop:
                break
            if (shrinking := shrinking * other.n_inputs / other.n_outputs) > most:
                place, most = passed, shrinking
        order.insert(place, stage)
    return order


def fused(stages: Sequence[Stage], exit: Frame, uses: float) -> list[Stage]:
    """Replace two stages by their product wherever that saves time.

    A greedy choice can tie the draws that a later stage joins into one large kernel. So if much
    time is at stake, a second plan is tried in which such joins come last.
    """

    def time_of(plan: Sequence[Stage]) -> float:
        return product_time(map(cost_shape, plan), size_of(exit))

    products: dict[tuple[Stage, Stage], Stage] = {}
    plans = [_greedy(stages, exit, uses, products, defers_joins=False)]
    has_join = any(_is_join(stages, place) for place in range(len(stages)))
    if has_join and time_of(plans[0]) * uses > _SECOND_PLAN:
        plans.append(_greedy(stages, exit, uses, products, defers_joins=True))
    return min(plans, key=time_of)


def _is_join(stages: Sequence[Stage], place: int) -> bool:
    return sum(feeds(each, stages[place]) for each in stages[:place]) > 1


def _greedy(
    stages: Sequence[Stage],
    exit: Frame,
    uses: float,
    products: dict[tuple[Stage, Stage], Stage],
    *,
    defers_joins: bool,
) -> list[Stage]:
    """Fuse pairs of stages, the best return first. `products` has those that were computed."""
    stages = list(stages)
    queue: list[tuple[bool, float, int, Stage, Stage]] = []
    serial = count()

    def offer(pairs: Iterable[tuple[int, int]]) -> None:
        for k, other in pairs:
            if k >= 0 and other < len(stages) and (fusion := _Fusion.of(stages, k, other, exit)):
                waits = defers_joins and _is_join(stages, other)
                heappush(queue, (waits, -fusion.promise, next(serial), stages[k], stages[other]))

    steps = range(1, _REACH + 1)
    offer((k, k + step) for k in range(len(stages)) for step in steps)
    while queue:
        *_, first, second = heappop(queue)
        if first in stages and second in stages:
            start, last = sorted([stages.index(first), stages.index(second)])
            fusion = _Fusion.of(stages, start, last, exit)
            if fusion and fusion.pays(uses):
                pair = stages[start], stages[last]
                products[pair] = products.get(pair) or fusion.product()
                stages[start : last + 1] = *fusion.early, products[pair], *fusion.late
                k = start + len(fusion.early)
                offer(pair for step in steps for pair in ((k - step, k), (k, k + step)))
    return stages


class _Fusion:
    """The product of the two ends of a `run` of stages, after which the frame has this `size`.

    The stages in between go `early`, before the product, unless they must come `late`.
    """

    def __init__(self, run: Sequence[Stage], size: int) -> None:
        self._pair = first, second = run[0], run[-1]
        self.late: list[Stage] = []
        for stage in run[1:-1]:
            self.late += [stage] * any(feeds(each, stage) for each in (first, *self.late))
        self.early = [stage for stage in run[1:-1] if stage not in self.late]
        others, riders = (
            without(second.inputs, first.outputs),
            without(first.outputs, second.inputs),
        )
        self._inputs, self._outputs = first.inputs + others, riders + second.outputs
        self._size, self._apart = size, product_time(map(cost_shape, run), size)
        rows, columns = size_of(self._inputs), size_of(self._outputs)
        left = first.matrix.nnz * size_of(others)
        self._terms = left * second.matrix.nnz / size_of(second.inputs)
        self._read = left + min(second.matrix.nnz * size_of(riders), self._terms)
        self._most = min(self._terms, rows * columns)
        dense = rows * columns * size_of(riders + second.inputs)
        self._arithmetic = _TERM * min(self._terms, dense / DENSE_TERMS)

    @classmethod
    def of(cls, stages: Sequence[Stage], first: int, second: int, exit: Frame) -> _Fusion | None:
        """Return the fusion of the stages at two places, if they can be made neighbours."""
        run, size = stages[first : second + 1], size_of(exit)
        if len(run) > 2 and (not feeds(run[0], run[-1]) or any(each.can_stop for each in run)):
            return None
        for stage in stages[:second:-1]:
            size = size // stage.n_outputs * stage.n_inputs
        fusion = cls(run, size)
        return None if any(feeds(stage, run[-1]) for stage in fusion.late) else fusion

    @property
    def promise(self) -> float:
        """The share of its price that each use saves, if no outcomes merge."""
        return self._return(self._most)

    def pays(self, uses: float) -> bool:
        def repays(nonzeros: float) -> bool:
            return nonzeros <= largest and self._return(nonzeros) * uses > 1

        rows, second = size_of(self._inputs), self._pair[1]
        between = self._size // second.n_outputs * second.n_inputs
        largest = min(max(_LARGEST_FUSION, between // 4), limits.TRANSITIONS.value)
        if max(rows, size_of(self._outputs)) > largest or not repays(rows):
            return False
        if (is_sure := repays(self._most)) or not feeds(*self._pair):
            return is_sure
        # Only outcomes that merge could make it pay, and a sample of the rows tells how many do.
        size = int(np.clip(_TERMS_IN_A_SAMPLE * rows / (self._terms + 1), 2, 256))
        sample = np.random.default_rng(0).integers(rows, size=size)
        return repays(self._rows(sample).matrix.nnz * rows / size)

    def product(self) -> Stage:
        rows = np.arange(size_of(self._inputs))
        batches = np.array_split(
            rows, min(int(self._most + self._read) // _ENTRIES_AT_ONCE + 1, len(rows))
        )

        def multiply(elements: Any) -> tuple[Any, Any]:
            product = self._rows(elements)
            return product.on(self._outputs), product.amounts

        parts = in_parallel(multiply, batches)
        matrix = sp.vstack([each for each, _ in parts], "csr") if len(parts) > 1 else parts[0][0]
        amounts = {name: np.concatenate([each[name] for _, each in parts]) for name in parts[0][1]}
        return Stage(self._inputs, self._outputs, matrix, rounding_of(self._pair), amounts)

    def _rows(self, elements: Any) -> Distributions:
        return Distributions.certain(self._inputs, elements).after(self._pair)

    def _return(self, nonzeros: float) -> float:
        own = size_of(self._inputs), size_of(self._outputs), nonzeros
        together = product_time(
            [*map(cost_shape, self.early), own, *map(cost_shape, self.late)], self._size
        )
        price = _FUSION_CALL + FUSION * (self._read + nonzeros) + self._arithmetic
        return float((self._apart - together) / price)


def feeds(first: Stage, second: Stage) -> bool:
    """Return whether the second stage reads what the first writes."""
    return any(axis in second.inputs for axis in first.outputs)


def cost_shape(stage: Stage) -> tuple[int, int, float]:
    """Return the rows, the columns and the nonzeros of a stage."""
    return stage.n_inputs, stage.n_outputs, stage.matrix.nnz


def product_time(shapes: Iterable[tuple[int, int, float]], size: int) -> float:
    """Return the time of a product with such stages, after which the frame has this `size`."""
    total = 0.0
    for rows, columns, nonzeros in reversed(list(shapes)):
        total += product_cost(rows, columns, nonzeros, 1, size // columns)[0]
        size = size // columns * rows
    return total
