"""`sweep`: solve each point, here or on an executor, and compare it with the one before."""

from __future__ import annotations

import math
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from mdpkit import limits, loading
from mdpkit.core import progress
from mdpkit.core.arguments import check_executor
from mdpkit.errors import LimitError, MdpError, ModelError, SolveError
from mdpkit.language import Model
from mdpkit.language.parameters import check_parameter
from mdpkit.solvers import solve
from mdpkit.sweeping.choices import Choices
from mdpkit.sweeping.results import Point, Sweep

_AHEAD = 256
"""Points that an executor is given at a time. Each waits here, with its policy, for its turn."""

Solved: TypeAlias = tuple[Point, Choices | None]


def sweep(
    model: str | os.PathLike[str] | Model,
    over: Mapping[str, Iterable[Any]],
    *,
    params: Mapping[str, Any] | None = None,
    objective: str | None = None,
    method: str = "auto",
    tol: float = 1e-6,
    executor: Executor | None = None,
) -> Sweep:
    """Solve `model` for each combination of the values that `over` lists by parameter.

    `params` fixes other parameters. A point that fails has its error in its row. Ctrl-C ends the
    sweep, and gives back the finished points. An `executor` changes nothing but the time taken,
    and its workers need none of the model's files.
    """
    model = model if isinstance(model, Model) else loading.read(model)
    model.world(params)
    model.objective(objective)
    check_executor(executor)
    grid = _grid(model, over, params or {})
    solver = _Solver(model, dict(params or {}), objective, method, tol)
    shape = tuple(map(len, grid.values()))
    points = (
        Point(index, {name: grid[name][i] for name, i in zip(grid, index, strict=True)})
        for index in np.ndindex(shape)
    )
    log, pending = _Log(len(grid)), deque[tuple[Point, Future[Solved]]]()
    results = _in_order(executor, solver, points, pending) if executor else map(solver, points)
    try:
        for solved in results:
            log.add(*solved)
            progress.report("sweeping", len(log.points) / math.prod(shape))
    except KeyboardInterrupt:
        for _, future in pending:
            if future.done() and not future.cancelled() and not future.exception():
                log.add(*future.result())
        return Sweep(grid, tuple(log.points), interrupted=True)
    finally:
        for _, future in pending:
            future.cancel()
    return Sweep(grid, tuple(log.points))


def _grid(model: Model, over: Any, fixed: Mapping[str, Any]) -> dict[str, tuple[Any, ...]]:
    if not isinstance(over, Mapping) or not over:
        raise MdpError('say what to sweep, as in {"rate": [1, 2, 3]}')
    grid = {}
    for name, values in over.items():
        check_parameter(model.program, name)
        if name in fixed:
            raise MdpError(f"`{name}` is both set and swept")
        listed = () if isinstance(values, str) or not np.iterable(values) else values
        grid[name] = tuple(map(_plain, islice(listed, limits.POINTS.value + 1)))
        if not grid[name]:
            raise MdpError(f"`{name}` needs a list of values to sweep, not {values!r}")
    limits.POINTS.check(math.prod(map(len, grid.values())), "this sweep")
    return grid


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


@dataclass(frozen=True)
class _Solver:
    """All that a worker needs to solve a point."""

    model: Model
    params: Mapping[str, Any]
    objective: str | None
    method: str
    tol: float

    def __call__(self, point: Point) -> Solved:
        try:
            with progress.listening(None):
                mdp = self.model.compile({**self.params, **point.params}, self.objective)
                solution = solve(mdp, method=self.method, tol=self.tol)
        except (ModelError, SolveError, LimitError, MemoryError) as error:
            return _failed(point, error)
        try:
            point = replace(point, start_value=solution.start_value)
        except MdpError as error:
            return _failed(point, error)
        first, *other_starts = np.flatnonzero(mdp.start)[:2].tolist()
        action = None if other_starts else solution.action(first)
        point = replace(point, error_bound=solution.error_bound, states=mdp.n_states)
        return replace(point, start_action=action), Choices.of(solution)


def _failed(point: Point, error: Exception) -> Solved:
    if not isinstance(error, MdpError):
        return replace(point, error=f"{type(error).__name__}: {error}".rstrip(": ")), None
    finding = error.diagnostics[0]
    line = f"line {error.line}: " if error.line else ""
    return replace(point, error="; ".join([line + finding.message, *finding.notes[:1]])), None


def _in_order(
    executor: Executor,
    solver: _Solver,
    points: Iterator[Point],
    pending: deque[tuple[Point, Future[Solved]]],
) -> Iterator[Solved]:
    """`pending` holds what was submitted and not yet given back, for the caller to rescue."""
    while True:
        for point in islice(points, _AHEAD - len(pending)):
            pending.append((point, _submit(executor, solver, point)))
        if not pending:
            return
        solved = _outcome(*pending[0])
        pending.popleft()
        yield solved


def _submit(executor: Executor, solver: _Solver, point: Point) -> Future[Solved]:
    try:
        return executor.submit(solver, point)
    except Exception as error:
        refusal: Future[Solved] = Future()
        refusal.set_exception(error)
        return refusal


def _outcome(point: Point, future: Future[Solved]) -> Solved:
    """A lost worker or scheduler fails its points, and no others."""
    try:
        return future.result()
    except MdpError:
        raise
    except Exception as error:
        return _failed(point, error)


class _Log:
    """The points so far. Each is compared with the one before it along the last axis that moved."""

    def __init__(self, axes: int) -> None:
        self.points: list[Point] = []
        self._before: list[Choices | None] = [None] * axes

    def add(self, point: Point, choices: Choices | None) -> None:
        axis = max(np.flatnonzero(point.index), default=0)
        before = self._before[axis]
        if choices and before:
            choices, changed, change = choices.after(before)
            point = replace(point, changed=changed, change=change)
        self._before[axis:] = [choices or before] * (len(self._before) - axis)
        self.points.append(point)
