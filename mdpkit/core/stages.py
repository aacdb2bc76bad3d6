"""Stages: the factors of a transition matrix, each of which acts on a few axes of a tensor.

Between two stages of a step, all that matters is an element of a frame. A stage replaces some of
its axes by others, at random, and the rest ride along. This is variable elimination in a dynamic
Bayesian network.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mdpkit.core.frames import Axis, Frame, project, projection, size_of, without
from mdpkit.core.grouping import factorize, number_rows
from mdpkit.core.products import dense_times
from mdpkit.core.rows import EPSILON, LEAST_PROBABILITY, members, offsets_of, sizes_of
from mdpkit.core.types import Csr, Floats, Ints
from mdpkit.core.workers import gather

STOPPED = -1
"""The element that stands for the end of play, in any frame."""

FAULT = "#fault"
"""An amount that is 1 where a fault is possible, however unlikely, and 0 elsewhere."""

DENSE_TERMS = 64
"""Terms of a dense product that take as long as one of a product of sparse matrices."""

_SHORT_ROW = 8
"""Any stored row of k entries sums to within 2k epsilons of 1. For short ones that will do."""

_SCALE = LEAST_PROBABILITY**-0.5
"""Times this, no product of two probabilities underflows and no sum of such products overflows."""


@dataclass(frozen=True, eq=False)
class Stage:
    """A stochastic kernel from the frame `inputs` to the frame `outputs`.

    An axis that is in both keeps its value.

    Attributes:
        matrix: A row for each input and a column for each output, and a last column for the end
            of play. A row that has a fault is empty.
        rounding: A bound on the relative error of the entries of `matrix` and of `amounts`.
        amounts: By name, the expected amount of each row. A name that is missing stands for 0.
        earned: If rewards are itemized, that of each entry. A row may then repeat a column.
    """

    inputs: Frame
    outputs: Frame
    matrix: Csr
    rounding: float = 0.0
    amounts: Mapping[str, Floats] = field(default_factory=dict)
    earned: Floats | None = None

    @property
    def n_inputs(self) -> int:
        return int(self.matrix.shape[0])

    @property
    def n_outputs(self) -> int:
        return int(self.matrix.shape[1]) - 1

    def with_axis_split(self, axis: Axis, parts: Frame, elements: Ints) -> Stage:
        """Return the stage with the frame `parts` for the output `axis`, which has `elements`."""
        place = self.outputs.index(axis)
        before, after = self.outputs[:place], self.outputs[place + 1 :]
        outputs = before + parts + after
        outer = np.add.outer(
            projection(before, outputs), elements.astype(np.int32) * size_of(after)
        )
        columns = np.append(
            np.add.outer(outer, projection(after, outputs)), np.int32(size_of(outputs))
        )
        data, indices, indptr = self.matrix.data, self.matrix.indices, self.matrix.indptr
        matrix = csr(data, gather(columns, indices), indptr, size_of(outputs) + 1)
        return replace(self, outputs=outputs, matrix=matrix)

    def copied(self, inputs: Frame, rows: Ints, riders: Frame, codes: Ints) -> Stage:
        """Return a stage with the given one of its `rows` for each element of `inputs`.

        The outputs begin with `riders`, of which each element keeps the one that `codes` gives.
        """
        chosen, stop = self.matrix[rows], size_of(riders) * self.n_outputs
        columns = (codes * self.n_outputs).astype(np.int32).repeat(np.diff(chosen.indptr))
        columns += chosen.indices
        if self.can_stop:
            columns[chosen.indices == self.n_outputs] = stop
        amounts = {name: by_row.take(rows) for name, by_row in self.amounts.items()}
        earned = None if self.earned is None else self.earned[members(self.matrix.indptr, rows)]
        matrix = csr(chosen.data, columns, chosen.indptr, stop + 1)
        return Stage(inputs, riders + self.outputs, matrix, self.rounding, amounts, earned)

    @cached_property
    def longest_row(self) -> int:
        return int(np.diff(self.matrix.indptr).max())

    @cached_property
    def is_identity(self) -> bool:
        """Whether it only renames its axes, as a draw does in a case that switches it off."""
        matrix, size = self.matrix, self.n_inputs
        if self.amounts or not size == self.n_outputs == matrix.nnz or self.longest_row > 1:
            return False
        return np.array_equal(matrix.indices, np.arange(size)) and bool((matrix.data == 1).all())

    @cached_property
    def can_stop(self) -> bool:
        return bool(self.matrix.indices.max(initial=-1) == size_of(self.outputs))


class Distributions(NamedTuple):
    """Sparse distributions over a frame, with the expected amounts on the way there.

    Column `j` of `matrix` stands for `elements[j]` and, if rewards are itemized, for `earned[j]`.
    """

    frame: Frame
    elements: Ints
    matrix: Csr
    amounts: Mapping[str, Floats]
    earned: Floats | None = None

    @classmethod
    def certain(cls, frame: Frame, elements: Ints) -> Distributions:
        """Return one distribution for each of `elements`, with all its mass there."""
        size = len(elements)
        return cls(
            frame, elements, csr(np.ones(size), np.arange(size), np.arange(size + 1), size), {}
        )

    def after(self, stages: Sequence[Stage]) -> Distributions:
        """Return the distributions after these stages. What is possible never underflows to 0."""
        distributions = self
        for stage in stages:
            distributions = distributions._advance(stage)
        return distributions

    def on(self, frame: Frame) -> Csr:
        """Return the marginals on `frame`, in the form of a stage's matrix."""
        size, matrix = size_of(frame), self.matrix
        columns = np.where(self.elements == STOPPED, size, self._project(frame))
        entries = matrix.data.copy(), columns.take(matrix.indices), matrix.indptr.copy()
        marginals = csr(*entries, size + 1)
        if frame != self.frame:
            marginals.sum_duplicates()
        return marginals

    def _project(self, frame: Frame) -> Ints:
        return project(np.maximum(self.elements, 0), self.frame, frame)

    def _advance(self, stage: Stage) -> Distributions:
        riders, width = without(self.frame, stage.inputs), size_of(stage.outputs)
        rows, goes_on = self._project(stage.inputs), self.elements != STOPPED
        amounts = dict(self.amounts)
        for name, by_row in stage.amounts.items():
            total = amounts.get(name, 0.0) + self.matrix @ (by_row.take(rows) * goes_on)
            amounts[name] = np.sign(total) if name == FAULT else total

        # The stage's rows for the elements in use, in which what has stopped stays so.
        kernel, rows, stopped = stage.matrix, rows[goes_on], np.flatnonzero(~goes_on)
        entries, lengths = members(kernel.indptr, rows), sizes_of(kernel.indptr, rows)
        columns = kernel.indices.take(entries)
        targets = np.repeat(self._project(riders)[goes_on].astype(np.int64) * width, lengths)
        targets += columns
        if stage.can_stop:
            targets[columns == width] = STOPPED
        probabilities = kernel.data.take(entries)
        gains = None if stage.earned is None else stage.earned.take(entries)
        if len(stopped):
            # Elements are sorted, so those that have stopped come first.
            lengths = np.append(np.ones_like(stopped), lengths)
            targets = np.append(np.full_like(stopped, STOPPED), targets)
            probabilities = np.append(np.ones(len(stopped)), probabilities)
            gains = None if gains is None else np.append(np.zeros(len(stopped)), gains)

        if self.earned is not None:
            gains = np.repeat(self.earned, lengths) + (0.0 if gains is None else gains)
        if gains is None:
            elements, numbers = factorize(targets)
        else:
            firsts, numbers = number_rows([targets, gains], len(targets))
            elements, gains = targets.take(firsts), gains.take(firsts)
        step = csr(probabilities, numbers, offsets_of(lengths), len(elements))
        product = _times(self.matrix, step)
        return Distributions(riders + stage.outputs, elements, product, amounts, gains)


def _times(left: Csr, right: Csr) -> Csr:
    """Return the product of two matrices of probabilities, in which none underflows to 0."""
    (rows, depth), columns = left.shape, right.shape[1]
    dense = rows * depth * columns / DENSE_TERMS + rows * depth + (rows + depth) * columns
    if dense * depth < left.nnz * right.nnz:
        whole = dense_times(left.toarray() * _SCALE, right.toarray()[None] * _SCALE)[0]
        is_kept = whole > 0
        indices = np.broadcast_to(np.arange(columns, dtype=np.int32), whole.shape)[is_kept]
        product = csr(whole[is_kept], indices, offsets_of(is_kept.sum(axis=1)), columns)
    else:
        scaled = (csr(m.data * _SCALE, m.indices, m.indptr, m.shape[1]) for m in (left, right))
        product = next(scaled) @ next(scaled)
    np.maximum(product.data / _SCALE**2, LEAST_PROBABILITY, out=product.data)
    return product


def csr(data: Floats, indices: Ints, indptr: Ints, n_columns: int) -> Csr:
    """Return a `csr_array` with 32-bit indices."""
    narrow = (each.astype(np.int32, copy=False) for each in (indices, indptr))
    return sp.csr_array((data, *narrow), shape=(len(indptr) - 1, n_columns))


def rounding_of(stages: Sequence[Stage]) -> float:
    """Return a bound on the relative error of any expectation that is taken through `stages`."""
    # A sum of k products loses k half epsilons, and the last factor covers errors of errors.
    return sum(stage.rounding + (stage.longest_row + 2) * EPSILON / 2 for stage in stages) * 1.001


def deviation_from_one(data: Floats, indptr: Ints) -> float:
    """Return a bound on how far from 1 the rows sum, other than empty ones."""
    lengths = np.diff(indptr)
    if (longest := int(lengths.max())) <= _SHORT_ROW:
        return 2 * EPSILON * longest
    # Multiples of 2**-30 add up exactly, and what is left of each entry is too small to round much.
    starts, coarse = indptr[:-1][lengths > 0], data + 2.0**22
    coarse -= 2.0**22
    deviations = np.add.reduceat(coarse, starts) - 1
    deviations += np.add.reduceat(np.subtract(data, coarse, out=coarse), starts)
    return float(abs(deviations).max() + EPSILON * 2.0**-30 * longest**2) * 1.001
