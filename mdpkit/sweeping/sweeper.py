"""This module holds `sweep`, which solves each point of a grid, here or on an executor."""

from __future__ import annotations

import math
import os
import pickle
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from mdpkit import limits, loading
from mdpkit.core import progress
from mdpkit.core.arguments import check_executor
from mdpkit.core.cluster import ClusterError, Watched
from mdpkit.core.loops import repeated
from mdpkit.core.results import Evaluation, broken_constraints, named_totals
from mdpkit.errors import LimitError, MdpError, ModelError, SolveError
from mdpkit.language import Model
from mdpkit.language.parameters import check_parameter
from mdpkit.solvers import evaluate, solve
from mdpkit.sweeping.changes import BestActions, PolicyChanges
from mdpkit.sweeping.results import Point, Sweep

_MAX_PENDING = 256
"""An executor is given this many points at a time, as each result waits in memory for its turn."""

PointResult: TypeAlias = tuple[Point, BestActions | None]


def sweep(
    model: str | os.PathLike[str] | Model,
    over: Mapping[str, Iterable[Any]],
    *,
    params: Mapping[str, Any] | None = None,
    objective: str | None = None,
    policy: Any = None,
    method: str = "auto",
    tol: float = 1e-6,
    executor: Executor | None = None,
) -> Sweep:
    """Solve a model, or evaluate a policy, for each combination of some parameters.

    A point that fails has its error in its row. Ctrl-C ends the sweep, and gives back the finished
    points. Neighbouring points that differ only in their rewards share their transitions.

    Args:
        model: The path of a `.mdp` file, or the name of a bundled model.
        over: By parameter, the values to try. The last parameter moves fastest.
        params: Values for other parameters.
        objective: Text such as "maximize average", which replaces the file's objective.
        policy: A policy to evaluate in place of the optimal one, in any form that `evaluate`
            takes. One that the file names follows the parameters.
        method: As for `solve`.
        tol: As for `solve`.
        executor: Where to run. It changes nothing but the time taken, and its workers need none of
            the model's files.

    Returns:
        The points, each with its start value, its amounts and the change in its policy.

    Raises:
        MdpError: The model is faulty as it stands, or an argument is bad.
        LimitError: There are too many points.
    """
    model = model if isinstance(model, Model) else loading.read(model)
    model.world(params)
    model.objective(objective)
    check_executor(executor)
    grid = _grid(model, over, params or {})
    solver = _PointSolver(
        model, dict(params or {}), objective, policy, {"method": method, "tol": tol}
    )
    shape = tuple(map(len, grid.values()))
    points = (
        Point(index, {name: grid[name][i] for name, i in zip(grid, index, strict=True)})
        for index in np.ndindex(shape)
    )
    changes, finished = PolicyChanges(len(grid)), []
    pending: deque[tuple[Point, Future[PointResult]]] = deque()
    watched = Watched(executor) if executor else None
    results = _in_order(watched, solver, points, pending) if watched else map(solver, points)
    try:
        for solved in results:
            finished.append(changes.mark(*solved))
            progress.report("sweeping", len(finished) / math.prod(shape))
    except KeyboardInterrupt:
        for _, future in pending:
            if future.done() and not future.cancelled() and not future.exception():
                finished.append(changes.mark(*future.result()))
        return Sweep(grid, tuple(finished), interrupted=True)
    finally:
        for _, future in pending:
            future.cancel()
    return Sweep(grid, tuple(finished))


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
class _PointSolver:
    """A function that solves a point. It pickles with all that a worker needs."""

    model: Model
    params: Mapping[str, Any]
    objective: str | None
    policy: Any
    options: Mapping[str, Any]

    def __call__(self, point: Point) -> PointResult:
        try:
            with progress.listening(None), repeated():
                mdp = self.model.compile({**self.params, **point.params}, self.objective)
                find = solve if self.policy is None else partial(evaluate, policy=self.policy)
                return _with_result(point, find(mdp, **self.options), self.options["tol"])
        except (ModelError, SolveError, LimitError, MemoryError) as error:
            return _with_error(point, error)

    def __reduce__(self) -> tuple[Any, ...]:
        others = self.params, self.objective, self.policy, self.options
        return _restored, (self._pickled_model, *others)

    @cached_property
    def _pickled_model(self) -> bytes:
        return pickle.dumps(self.model)


def _restored(pickled_model: bytes, *others: Any) -> _PointSolver:
    return _PointSolver(_unpickled(pickled_model), *others)


@lru_cache(maxsize=1)
def _unpickled(model: bytes) -> Any:
    """Return the worker's one copy of the model, which remembers its last transitions."""
    return pickle.loads(model)


def _with_result(point: Point, result: Evaluation, tol: float) -> PointResult:
    mdp = result.mdp
    try:
        point = replace(point, start_value=result.start_value, error_bound=result.error_bound)
        point = replace(point, states=mdp.n_states)
        point = replace(point, amounts=named_totals(result))
    except MdpError as error:
        return _with_error(point, error)
    point = replace(point, breaks=tuple(broken_constraints(result, point.amounts, tol)))
    first, *other_starts = np.flatnonzero(mdp.start)[:2].tolist()
    taken = mdp.offsets[first] + np.flatnonzero(result.probabilities[mdp.pairs(first)])
    action = None if other_starts or len(taken) > 1 else mdp.names.label(taken[0])
    is_randomized = bool(np.count_nonzero(result.probabilities) > mdp.n_states)
    return replace(point, start_action=action, is_randomized=is_randomized), BestActions.of(result)


def _with_error(point: Point, error: Exception) -> PointResult:
    if not isinstance(error, MdpError):
        return replace(point, error=f"{type(error).__name__}: {error}".rstrip(": ")), None
    finding = error.diagnostics[0]
    line = f"line {error.line}: " if error.line else ""
    return replace(point, error="; ".join([line + finding.message, *finding.notes[:1]])), None


def _in_order(
    executor: Watched,
    solver: _PointSolver,
    points: Iterator[Point],
    pending: deque[tuple[Point, Future[PointResult]]],
) -> Iterator[PointResult]:
    """Submit the points, and yield their results in order.

    `pending` holds those that were not yet yielded, so that the caller can keep them after Ctrl-C.
    A lost worker or scheduler fails its own points, and no others.
    """
    while True:
        for point in islice(points, _MAX_PENDING - len(pending)):
            try:
                future = executor.submit(solver, point)
            except Exception as refusal:
                (future := Future()).set_exception(refusal)
            pending.append((point, future))
        if not pending:
            return
        point, future = pending[0]
        try:
            solved = executor.result(future)
        except Exception as error:
            if isinstance(error, MdpError) and not isinstance(error, ClusterError):
                raise
            solved = _with_error(replace(point, is_lost=True), error)
        pending.popleft()
        yield solved
