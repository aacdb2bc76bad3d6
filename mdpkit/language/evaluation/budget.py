"""This module keeps a batch of states small enough for the cache, and a state within limits."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

import numpy as np

from mdpkit import limits
from mdpkit.core.workers import in_parallel
from mdpkit.errors import LimitError
from mdpkit.language.evaluation.faults import EvaluationError

T = TypeVar("T")

FIRST_BATCH = 2048
BATCH_WIDTH = 200_000
"""Rows at a batch's widest: few enough for the cache, and enough to make Python's share small."""

_WIDEST_BATCH = 1 << 20
_LONGEST_BATCH = 1 << 26
_BY_BATCH = limits.ACTIONS, limits.OUTCOMES, limits.ITEMS, limits.OPERATIONS


class TooLarge(EvaluationError):
    """`subject` is past the `limit`; but if it `is_divisible`, a smaller batch may do better.

    `row` is set if a batch of that one row was too large.
    """

    def __init__(self, limit: limits.Limit, subject: str) -> None:
        self.limit = limit
        self.subject = subject
        self.is_divisible = limit in _BY_BATCH
        self.row: int | None = None

    def error(self, *notes: str) -> LimitError:
        return self.limit.error(self.subject, self.at.span if self.at else None, notes)


class Wide(Exception):
    """A step has so many outcomes that it should be compiled into stages.

    It has a `refusal` if the flat form is past a limit.
    """

    def __init__(self, refusal: LimitError | None = None) -> None:
        self.refusal = refusal


class Budget:
    """What one batch has used. Only a batch that is `divisible` is stopped short of the limits."""

    def __init__(self, divisible: bool) -> None:
        self._divisible = divisible
        self._ceilings: dict[str, int] = {}
        self._operations = 0
        self._most_operations = self._ceiling(limits.OPERATIONS, _LONGEST_BATCH)
        self._rounds_left = limits.ROUNDS.value
        self._widest = 1
        self._wide_from = math.inf

    @property
    def width(self) -> int:
        """The most rows at one time; a batch that ran long counts as wide."""
        return max(self._widest, self._operations * _WIDEST_BATCH // _LONGEST_BATCH)

    def claim(self, limit: limits.Limit, count: float, subject: str) -> None:
        """Ask before making `count` rows."""
        self.hold(limit, count, subject)
        self.spend(int(count))

    def hold(self, limit: limits.Limit, count: float, subject: str) -> None:
        """Ask before keeping `count` rows, whose making has been paid for."""
        if count > self._wide_from and limit is limits.OUTCOMES:
            raise Wide
        if count > self._ceiling(limit, _WIDEST_BATCH):
            raise TooLarge(limit, subject)
        self._widest = max(self._widest, int(count))

    @contextmanager
    def wide_from(self, count: float) -> Iterator[None]:
        """Within this, more than `count` outcomes at one time raise `Wide`."""
        self._wide_from = count
        try:
            yield
        finally:
            self._wide_from = math.inf

    def spend(self, operations: int) -> None:
        """Count operations, and stop a step that takes too many."""
        self._operations += operations
        if self._operations > self._most_operations:
            raise TooLarge(limits.OPERATIONS, "one step")

    def count_round(self) -> None:
        """Count a round of a loop, and stop a step that takes too many."""
        self._rounds_left -= 1
        if self._rounds_left < 0:
            raise TooLarge(limits.ROUNDS, "one step")

    def _ceiling(self, limit: limits.Limit, for_batch: int) -> int:
        if limit.variable not in self._ceilings:
            most = min(limit.value, for_batch) if self._divisible else limit.value
            self._ceilings[limit.variable] = most
        return self._ceilings[limit.variable]


_budget: ContextVar[Budget] = ContextVar("budget")

current = _budget.get


@contextmanager
def fresh(divisible: bool = False) -> Iterator[Budget]:
    """Start a batch. Within it NumPy stays silent, since the operators check their own results."""
    token = _budget.set(Budget(divisible))
    try:
        with np.errstate(all="ignore"):
            yield current()
    finally:
        _budget.reset(token)


class Batches:
    """Cuts rows into batches of a good width, going by how wide the last ones grew.

    `width` is the number of rows that each is expected to grow to, if that is known.
    """

    def __init__(self, threads: int = 1, width: float | None = None) -> None:
        self._threads = threads
        self._width = width

    def run(self, size: int, task: Callable[[slice], T]) -> Iterator[T]:
        """Yield the results of `task` on consecutive parts of `size` rows.

        Raises:
            TooLarge: If one row alone is past a limit, or a batch past one that counts no rows.
        """
        first = 0
        while first < size:
            parts = self._next_parts(first, size)
            results = in_parallel(partial(_try, task), parts, self._threads > 1)
            for part, result in zip(parts, results, strict=True):
                count = part.stop - part.start
                if result is None:
                    self._width = 8 * BATCH_WIDTH / count
                    break
                self._width = max(result[1] / count, 4, (self._width or 0) / 2)
                first = part.stop
                yield result[0]

    def _next_parts(self, first: int, stop: int) -> list[slice]:
        """Return a few batches for each thread, unless the work is too little to share."""
        if self._width is None:
            return [slice(first, min(first + FIRST_BATCH, stop))]
        if (stop - first) * self._width < BATCH_WIDTH / 2:
            return [slice(first, stop)]
        size = max(int(BATCH_WIDTH / self._width), 1)
        turns = math.ceil((stop - first) / size / self._threads)
        count = self._threads * min(turns, 4 if size > 1 else 1)
        total = min(count * size, stop - first)
        cuts = sorted({first + total * number // count for number in range(count + 1)})
        return list(map(slice, cuts, cuts[1:]))


def _try(task: Callable[[slice], T], part: slice) -> tuple[T, int] | None:
    """Return the result of a batch with its width, or None if the batch should be smaller."""
    divisible = part.stop - part.start > 1
    try:
        with fresh(divisible) as used:
            return task(part), used.width
    except TooLarge as excess:
        if divisible and excess.is_divisible:
            return None
        excess.row = None if divisible else part.start
        raise
