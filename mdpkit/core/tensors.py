"""The steps of a contraction. Each takes a tensor over the frame `after` to one over `before`.

A step reads that tensor with its axes in the order `operand`. The caller transposes it, so that the
original can be freed before the result is made.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from mdpkit.core.conditioning import Conditioned
from mdpkit.core.frames import Frame, size_of, without
from mdpkit.core.fusion import MOVE, product_cost
from mdpkit.core.products import dense_times, highest_in_rows, sparse_times, transposed
from mdpkit.core.stages import Stage, csr
from mdpkit.core.types import Floats, Ints
from mdpkit.core.workers import in_parallel, thread_count


class Product:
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
        self._times: Callable[..., Floats] = dense_times if self._is_dense else sparse_times
        if stage.is_identity:
            self.cost, self._is_dense, self._times = 0.0, False, _unchanged

    @cached_property
    def _matrix(self) -> Any:
        """The stage's matrix without its column for the end of play."""
        whole = self.stage.matrix
        if self.stage.can_stop:
            matrix = whole[:, :-1]
        else:
            matrix = csr(whole.data, whole.indices, whole.indptr, whole.shape[1] - 1)
        return matrix.toarray() if self._is_dense else matrix

    @cached_property
    def _transpose(self) -> Any:
        # With riders, the kernel for rows soon repays the copy.
        return self._matrix.T if self._is_dense or self.width == 1 else self._matrix.T.tocsr()

    def pull(
        self, values: Floats, stopped: float, amount: str, possible: bool, out: Floats | None = None
    ) -> Floats:
        """Do for this stage what `Contraction.pull` does for all."""
        out = None if out is None else self._shaped(out)
        values = self._times(self._matrix, self._shaped(values), out)
        if stopped and self.stage.can_stop:
            values += stopped * self._stopping[:, None]
        if amount in self.stage.amounts:
            values += self.stage.amounts[amount][:, None]
        return np.ceil(values, out=values) if possible and not self.stage.is_identity else values

    def highest(self, values: Floats, stopped: float) -> Floats:
        return highest_in_rows(self.stage.matrix, self._shaped(values), stopped)

    def push(self, masses: Floats, possible: bool) -> tuple[Floats, float]:
        masses, stopped = self._shaped(masses), 0.0
        if self.stage.can_stop:
            stopped = float(self._stopping @ masses.sum(axis=(0, 2)))
        masses = self._times(self._transpose, masses)
        if possible and not self.stage.is_identity:
            np.ceil(masses, out=masses)
        return masses, stopped

    def _shaped(self, tensor: Floats) -> Floats:
        return tensor.reshape(self.layers, -1, self.width)

    @cached_property
    def _stopping(self) -> Floats:
        return self.stage.matrix[:, [-1]].toarray().ravel()  # type: ignore[no-any-return]


class Cases:
    """Conditioned stages, as a list of products for each code of their axis.

    That axis stays in front, and one case's tensors stay in the cache from stage to stage. The
    other axes of `before` keep the `order` that is given, as far as they are in it.
    """

    def __init__(self, run: Conditioned, after: Frame, order: Frame) -> None:
        self.after, self._kept = after, run.axes[len(run.stages) :]
        self._rest = without(after, self._kept)
        self.operand = self._kept + self._rest
        self._cases = {k: _products(run.given(k), self._rest) for k in range(run.axes[0].size)}
        inner = self._cases[0][-1].before
        self.before = run.axes[:1] + tuple(sorted(inner, key=(*order, *inner).index))

    @property
    def cost(self) -> float:
        moved = size_of(self.after) * (self.operand != self.after)
        return 2 * MOVE * moved + sum(p.cost for products in self._cases.values() for p in products)

    def only(self, codes: Ints) -> Cases:
        """Return just these cases. What the others would give must not be read."""
        some = copy(self)
        some._cases = {code: self._cases[code] for code in codes.tolist()}
        return some

    def pull(
        self, values: Floats, stopped: float, amount: str, possible: bool, out: Floats | None = None
    ) -> Floats:
        return self._backwards(values, lambda p, v: p.pull(v, stopped, amount, possible), out)

    def highest(self, values: Floats, stopped: float) -> Floats:
        return self._backwards(values, lambda product, part: product.highest(part, stopped))

    def push(self, masses: Floats, possible: bool) -> tuple[Floats, float]:
        arrived = np.zeros((size_of(self._kept), size_of(self._rest)))
        for code, products in self._cases.items():
            part = masses.reshape(self.before[0].size, -1)[code]
            part = transposed(part, self.before[1:], products[-1].before)
            for product in reversed(products):
                part = transposed(product.push(part, possible)[0], product.operand, product.after)
            arrived[code % len(arrived)] += part
        return arrived, 0.0

    def _backwards(
        self, values: Floats, apply: Callable[[Product, Floats], Floats], out: Floats | None = None
    ) -> Floats:
        parts = values.reshape(size_of(self._kept), -1)
        out = np.empty(size_of(self.before)) if out is None else out
        results, count = out.reshape(self.before[0].size, -1), len(self._cases)

        def run(code: int) -> None:
            part = parts[code % len(parts)]
            for product in self._cases[code]:
                part = apply(product, transposed(part, product.after, product.operand))
            results[code] = transposed(part, product.before, self.before[1:])

        # Too few cases to share evenly leave the threads to their products.
        in_parallel(run, list(self._cases), 4 * (-count % thread_count()) < count)
        return results


def _unchanged(_: Any, tensor: Floats, result: Floats | None = None) -> Floats:
    """Multiply by an identity matrix."""
    if result is None:
        return tensor
    np.copyto(result, tensor)
    return result


def _products(stages: Sequence[Stage], after: Frame) -> list[Product]:
    products: list[Product] = []
    for stage in reversed(stages):
        products.append(Product(stage, products[-1].before if products else after))
    return products
