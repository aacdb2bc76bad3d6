"""This module checks a Dask cluster before a job, and waits for it only as long as it is there."""

from __future__ import annotations

import asyncio
import math
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Executor, Future, wait
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from mdpkit.core.arguments import import_extra
from mdpkit.core.workers import check_time
from mdpkit.errors import Diagnostic, MdpError, listed

T = TypeVar("T")

PATIENCE = 10.0
"""The seconds to wait for a scheduler, or for a worker where there is none."""

_POLL = 0.5

_PAUSE = 60.0
"""The seconds that a worker gets to free some memory. Dask pauses it near its limit, for ever."""

_IDLE = 60.0
"""The seconds after which a task is due, as a scheduler without any may shut down as idle."""

Calls: TypeAlias = Sequence[Sequence[Any]]
"""The arguments of each of some calls."""


class ClusterError(MdpError):
    """The cluster cannot take the job, or was lost before it had finished."""


class Cluster:
    """The cluster of a `distributed.Client`. It has a worker, and this release in every process."""

    def __init__(self, client: Any) -> None:
        self._distributed = import_extra("distributed")
        if not isinstance(client, self._distributed.Client) or client.asynchronous:
            raise MdpError(f"client must be a synchronous distributed.Client, not {client!r}")
        self.client, self._last_task, self._stuck_since = client, 0.0, math.inf
        self._check_scheduler()
        self.address = client.scheduler.address
        self.workers()
        self._check_releases()

    def submit(self, function: Callable[..., Any], *arguments: Any, near: str | None = None) -> Any:
        """Return the Dask future of a call, which runs on the worker `near` while that is alive."""
        self._check_scheduler()
        self._last_task = time.monotonic()
        place = {"workers": [near], "allow_other_workers": True} if near else {}
        with warnings.catch_warnings():
            # Dask advises to scatter large arguments, but it could not recompute those.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(function, *arguments, pure=False, **place)

    def submit_each(
        self,
        function: Callable[..., Any],
        calls: Calls,
        homes: Sequence[Any],
        workers: Sequence[str | None] = (),
    ) -> list[Any]:
        """Submit each call to its entry of `workers`, or else to where its future in `homes` is.

        An array that all the calls share is sent once.
        """
        if not workers:
            holders = self._call(self.client.who_has, list(homes))
            workers = [min(holders.get(home.key) or [None]) for home in homes]
        shared = {
            id(first): self.submit(np.asarray, first)
            for first, *others in zip(*calls, strict=True)
            if isinstance(first, np.ndarray) and others and others[-1] is first
        }
        return [
            self.submit(function, *(shared.get(id(each), each) for each in call), near=worker)
            for call, worker in zip(calls, workers, strict=True)
        ]

    def run_each(self, function: Callable[..., T], calls: Calls, homes: Sequence[Any]) -> list[T]:
        """Return the results of calls whose arguments include futures, as `submit_each` would.

        A task for each would take longer than a backup does. So one broadcast has each worker make
        the calls whose futures it holds, and only those that none could make become tasks.
        """
        futures = [x for call in calls for x in call if isinstance(x, self._distributed.Future)]
        results: dict[int, T] = {}
        self._call(_all_done, futures)
        if time.monotonic() < self._last_task + _IDLE:
            keys = {id(future): _Key(future.key) for future in futures}
            named = [[keys.get(id(each), each) for each in call] for call in calls]
            run = partial(self.client.run, _run_on_held, function, named, on_error="ignore")
            for found in self._call(run).values():
                results |= found
        if left := [k for k in range(len(calls)) if k not in results]:
            tasks = self.submit_each(function, [calls[k] for k in left], [homes[k] for k in left])
            results.update(zip(left, self.gather(tasks), strict=True))
        return [results[k] for k in range(len(calls))]

    def gather(self, futures: Sequence[Any]) -> list[Any]:
        """Return the results of Dask futures."""
        self._call(_all_done, futures)
        results: list[Any] = self._call(self.client.gather, list(futures))
        return results

    def workers(self) -> dict[str, dict[str, Any]]:
        """Return what the scheduler knows of each worker, by address."""
        while not (workers := self._poll_workers()):
            self._check_scheduler()
            time.sleep(_POLL / 5)
        return workers

    def result(self, future: Future[T]) -> T:
        """Wait for a future. Dask alone would wait for ever for a lost scheduler or last worker."""
        try:
            while not future.done():
                self._check_scheduler()
                if self._stuck_since < math.inf:
                    self._poll_workers()
                if not wait([future], _POLL).done:
                    check_time()
                    self._poll_workers()
            return future.result()
        except self._distributed.KilledWorker:
            hint = "look at the workers' logs; most often they have run out of memory"
            raise self._error("lost each worker that tried one of the tasks", help=hint) from None
        except (CancelledError, self._distributed.comm.CommClosedError):
            self._check_scheduler()
            raise self._error("has dropped the job") from None

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        async def call() -> Any:
            return await method(*arguments)

        self._check_scheduler()
        future = asyncio.run_coroutine_threadsafe(call(), self.client.loop.asyncio_loop)
        try:
            return self.result(future)
        finally:
            future.cancel()

    def _check_scheduler(self) -> None:
        if self.client.status != "running":
            raise ClusterError("the connection to the Dask scheduler is lost")

    def _poll_workers(self) -> dict[str, dict[str, Any]]:
        """Return the workers. Raise `ClusterError` if for too long none has been able to work."""
        try:
            found = self.client.sync(self.client.scheduler.identity, callback_timeout=2)
        except OSError:
            # A scheduler that is slow to answer is busy, or is about to be found lost.
            return {}
        workers: dict[str, dict[str, Any]] = found["workers"]
        paused = [name for name, each in workers.items() if each["status"] == "paused"]
        counts = (each["metrics"].get("task_counts", {}) for each in workers.values())
        is_stuck = not workers or (paused and not any(each.get("executing") for each in counts))
        self._stuck_since = min(self._stuck_since, time.monotonic()) if is_stuck else math.inf
        if not workers and time.monotonic() > self._stuck_since + PATIENCE:
            raise self._error("has no worker", help=f"start one with `dask worker {self.address}`")
        if time.monotonic() > self._stuck_since + _PAUSE:
            note, hint = f"the worker {paused[0]} stays paused", "add workers, or raise their limit"
            raise self._error("is out of memory", notes=(note,), help=hint)
        return workers

    def _check_releases(self) -> None:
        found = self._call(lambda: self.client.get_versions(packages=["mdpkit"]))
        processes = {"the scheduler": found["scheduler"]}
        processes |= {f"the worker {name}": each for name, each in found["workers"].items()}
        ours = found["client"]["packages"]["mdpkit"]
        others = [
            f"{name} has {each['packages']['mdpkit'] or 'none'}"
            for name, each in processes.items()
            if each["packages"]["mdpkit"] != ours
        ]
        if others:
            hint = "install this release for the scheduler and for every worker"
            raise self._error(f"lacks mdpkit {ours}", notes=(listed(others, 3),), help=hint)

    def _error(self, fault: str, **details: Any) -> ClusterError:
        return ClusterError(Diagnostic(f"the cluster at `{self.address}` {fault}", **details))


class _Key(NamedTuple):
    """The key of a future, which stands for that future in a broadcast."""

    key: str


async def _all_done(futures: Sequence[Any]) -> None:
    while not all(future.done() for future in futures):
        await asyncio.sleep(0.002)


async def _run_on_held(function: Callable[..., T], calls: Calls, dask_worker: Any) -> dict[int, T]:
    """Make the calls whose futures a worker holds, on its own threads, and number the results."""
    held, results, waiting = dask_worker.data, {}, enumerate(calls)

    async def work() -> None:
        for number, call in waiting:
            if all(each.key in held for each in call if isinstance(each, _Key)):
                arguments = [held[each.key] if isinstance(each, _Key) else each for each in call]
                future = dask_worker.executor.submit(function, *arguments)
                results[number] = await asyncio.wrap_future(future)

    await asyncio.gather(*(work() for _ in range(dask_worker.state.nthreads)))
    return results


class Watched:
    """A wrapper of any executor. If that is Dask's, it notices when the cluster is lost."""

    def __init__(self, executor: Executor) -> None:
        dask = sys.modules.get("distributed.cfexecutor")
        is_dask = dask and isinstance(executor, dask.ClientExecutor)
        self._executor = executor
        self._cluster = Cluster(vars(executor)["_client"]) if is_dask else None

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        if self._cluster:
            self._cluster._check_scheduler()
        return self._executor.submit(function, *arguments)

    def result(self, future: Future[T]) -> T:
        """Return the result of a call, or raise `ClusterError` if none is going to come."""
        return self._cluster.result(future) if self._cluster else future.result()
